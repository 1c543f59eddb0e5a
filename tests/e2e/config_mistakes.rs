//! What hooks and commands do while the configuration has a mistake.

use std::fs;
use std::path::Path;

use crate::node::*;

const MISTAKES: [&str; 4] =
    ["shared_gpsu = true", "[policy]\nallowed = []", "idle_mode = ", "exempt_users = [\n'a"];
const POLICY: &str = "policy.default_mode = 'prohibited'\npolicy.allowed_modes = ['shared']";

#[test]
fn jobs_run_under_the_last_good_policy() {
    for mistake in MISTAKES {
        let node = Node::new();
        node.configure(POLICY);
        node.prolog(1, "0", S).says_nothing();
        node.configure(mistake);
        node.prolog(2, "1", "").exits(0).says("the last good configuration applies");
        node.prolog(3, "2", E).exits(3).says("gpu_mode may be shared");
        assert_eq!(node.modes(), [S, P, E, E], "{mistake}");
        [1, 2].into_iter().for_each(|job| drop(node.epilog(job).exits(0).says("site.toml line")));
        node.assert_pristine();

        node.configure("");
        node.prolog(4, "0", "").says_nothing();
        node.configure(mistake);
        node.prolog(5, "1", P).exits(0);
        assert_eq!(node.modes(), [E, P, E, E], "the newer good one applies");
    }
}

#[test]
fn the_last_good_one_is_found_however_the_file_is_spoilt() {
    type Spoil = fn(&Path, Vec<u8>);
    let spoilers: [Spoil; 4] = [
        |file, text| write(file, [b"# Ren\xe9\n", &text[..]].concat()),
        |file, text| write(file, [b"<<<<<<< HEAD\n", &text[..]].concat()),
        |file, text| write(file, [b"exempt_users = [\n", &text[..]].concat()),
        |file, _| chmod(file, 0o666),
    ];
    for spoil in spoilers {
        let (node, file) = (Node::new(), "site.toml");
        node.configure("policy.default_power = 300");
        node.prolog(1, "0", P).says_nothing();
        spoil(&node.path(file), fs::read(node.path(file)).unwrap());
        node.epilog(1).exits(0).says("the last good configuration applies");
        node.assert_pristine();
    }
}

#[test]
fn the_last_good_one_outlasts_a_reboot() {
    let node = Node::new();
    node.configure("policy.max_power = 400");
    node.prolog(1, "0", S).says_nothing();
    node.configure("policy.max_powr = 400");
    fs::remove_dir_all(node.path("spool")).unwrap();
    fs::remove_file(node.path(".site.toml.last-good")).unwrap();
    node.prolog(2, "1", "").exits(0).says("the last good configuration applies");
    assert_eq!(node.watts()[1], 400);
}

#[test]
fn a_key_that_an_upgrade_has_removed_leaves_the_last_good_policy_in_force() {
    let node = Node::new();
    node.configure(POLICY);
    node.prolog(1, "0", S).says_nothing();
    let removed = "energy_summary = true\nhealth.levels.gone = 'warn'\n[node.n9]\nusage.gone = 1";
    node.configure(&format!("{POLICY}\n{removed}"));
    // The release that still knew these keys has kept its copy on the spool.
    node.lose_last_good_configuration();
    make_folder(&node.path("spool/configurations"));
    let name = node.path("site.toml").to_str().unwrap().replace('/', "%");
    fs::copy(node.path("site.toml"), node.path("spool/configurations").join(name)).unwrap();
    node.prolog(2, "1", "").exits(0).says("the last good configuration applies");
    assert_eq!(node.modes(), [S, P, E, E]);
    node.run("check").exits(1).says("unknown key");
}

#[test]
fn without_a_last_good_one_nothing_changes_but_running_jobs_are_restored() {
    for mistake in MISTAKES {
        let node = Node::new();
        node.prolog(1, "0", S).says_nothing();
        node.lose_last_good_configuration();
        node.configure(mistake);
        let (asking, content) = (node.slurm_job(2, "1").asking(S), node.slurm_job(3, "2"));
        asking.prolog().exits(0);
        asking.task_prolog().exits(1).says("request refused").says("site.toml line");
        content.prolog().exits(0);
        content.task_prolog().exits(0).says("without any site default");
        assert_eq!(node.modes(), [S, E, E, E]);
        for ran in [node.epilog(1), asking.epilog(), content.epilog()] {
            ran.exits(0);
        }
        node.assert_pristine();
    }
}

#[test]
fn commands_still_work_and_say_so_and_on_doubt_makes_them_fail() {
    for (on_doubt, status, check) in [("continue", 0, 1), ("fail", 1, 3)] {
        let node = Node::new();
        node.prolog(1, "0", S).says_nothing();
        node.prolog(2, "1", S).says_nothing();
        node.configure(&format!("on_doubt = '{on_doubt}'\nshared_gpsu = true"));
        node.run("status").exits(status).says("shared_gpsu").says("1 (alice)");
        node.run("check").exits(check).says("shared_gpsu");
        node.run("metrics").exits(0).says("shared_gpsu").says("gpumode_up 0").says("job_id=\"1\"");
        let history = node.run("history").exits(status).says("shared_gpsu");
        assert_eq!(history.stdout.contains("prolog"), status == 0);
        node.prolog(3, "2", S).exits(status);
        node.epilog(2).exits(status);
        node.run("recover --all").exits(status).says("shared_gpsu");
        node.assert_pristine();
    }
}

#[test]
fn nothing_fails_on_a_node_without_nvidia_cards() {
    for on_doubt in ["continue", "fail"] {
        for gres_conf in [Some("Name=gpu File=/dev/hl[0-3]"), Some("Name=gpu File=/dev/npu0"), None]
        {
            let node = Node::with_minors(&[]);
            match gres_conf {
                Some(text) => node.slurm_files("", text),
                None => fs::remove_file(node.path("gres.conf")).unwrap(),
            }
            node.configure(&format!("on_doubt = '{on_doubt}'\nshared_gpsu = true"));
            let job = node.slurm_job(1, "0").asking(S);
            for context in ["prolog_slurmd", "prolog_task", "epilog_slurmd"] {
                job.hook(context, &format!("--simulate {}", node.folder.display())).says_nothing();
            }
            assert!(!node.path("spool").exists());
        }
    }
}
