//! The spool's format, and records that are void, damaged or too new.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::node::*;

fn with_fixture(name: &str) -> Node {
    let node = Node::new();
    node.edit(|state| state["boot_id"] = json!("fixture"));
    make_folder(&node.path("spool"));
    write(&node.record_path(0), fs::read(repository("tests/fixtures").join(name)).unwrap());
    node
}

#[test]
fn a_stored_record_of_format_1_opens_and_takes_new_settings() {
    let node = with_fixture("record-v1.json");
    node.set(0, "mode", S);
    node.configure("shared_gpus = true\npolicy.default_power = 300");
    assert_eq!(node.simulate("status --json").json()["gpus"][0]["state"], "held");
    node.simulate("prolog --job 43 --gpus 0").exits(0);
    assert_eq!(node.record(0)["version"], 4);
    node.simulate("epilog --job 42").says_nothing();
    assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (E, 300));
    node.simulate("epilog --job 43").says_nothing();
    node.assert_pristine();

    let node = with_fixture("record-v1.json");
    node.set(0, "mode", S);
    node.simulate("epilog --job 42").says_nothing();
    node.assert_pristine();
}

#[test]
fn a_stored_record_of_format_2_opens_whole() {
    let node = with_fixture("record-v2.json");
    let mut stored = node.record(0);
    stored["version"] = json!(4);
    node.simulate("step start --job 42 --step 2 --gpus 0").says_nothing();
    node.simulate("step end --job 42 --step 2").says_nothing();
    assert_eq!(node.record(0), stored);

    node.set(0, "energy_millijoules", 5000);
    node.slurm_job(42, "0")
        .hook("epilog_slurmd", &format!("--simulate {}", node.folder.display()))
        .says_nothing();
    assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (E, 650));
    assert_eq!(node.history()[0]["usage"]["energy_joules"], 4.0);
    node.simulate("set --gpus 0 --clear").exits(0);
    assert_eq!(node.modes()[0], S);
}

#[test]
fn a_stored_record_of_format_3_opens_whole() {
    assert_opens_whole("record-v3.json");
}

#[test]
fn a_stored_record_of_format_4_opens_whole() {
    assert_opens_whole("record-v4.json");
}

fn assert_opens_whole(fixture: &str) {
    let node = with_fixture(fixture);
    node.set(0, "mode", S);
    node.set(0, "power", json!({"limit": 380}));
    node.set(0, "accounting", json!({"on": true}));
    let mut stored = node.record(0);
    stored["version"] = json!(4);
    assert_eq!(node.simulate("status --json").json()["gpus"][0]["state"], "held");
    node.simulate("step start --job 42 --step 2 --gpus 0").says_nothing();
    node.simulate("step end --job 42 --step 2").says_nothing();
    assert_eq!(node.record(0), stored);

    node.simulate("recover --all").exits(0);
    assert_eq!((node.modes()[0].as_str(), node.watts()[0], node.accounting()[0]), (E, 350, false));
    node.simulate("set --gpus 0 --clear").exits(0);
    assert_eq!(node.watts()[0], 380);
}

#[test]
fn a_stored_note_of_format_1_opens() {
    let node = Node::new();
    make_folder(&node.path("spool"));
    make_folder(&node.path("spool/notes"));
    write(
        &node.path("spool/notes/slurm.42.json"),
        fs::read(repository("tests/fixtures/note-v1.json")).unwrap(),
    );
    node.slurm_job(42, "0").task_prolog().exits(1).says("print gpumode: request refused");
}

#[test]
fn records_are_readable_by_the_group_and_locks_by_none_whatever_the_umask() {
    for umask in ["000", "077"] {
        let node = Node::new();
        let script = format!(r#"umask {umask}; exec "$0" --config "$1" prolog --job 1 --gpus 0"#);
        run(std::process::Command::new("/bin/sh")
            .args(["-c", &script, BINARY])
            .arg(node.path("site.toml")))
        .says_nothing();
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        let paths = [
            node.path("spool"),
            node.record_path(0),
            node.path("spool/locks"),
            node.files_in("spool/locks").remove(0),
        ];
        assert_eq!(paths.map(mode), [0o755, 0o640, 0o700, 0o600]);
    }
}

#[test]
fn locking_what_users_can_open_blocks_no_hook() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let files = [node.path("spool"), node.record_path(0)].map(|path| File::open(path).unwrap());
    files.iter().for_each(|file| file.lock().unwrap());
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_lock_that_is_never_given_up_holds_up_only_its_own_gpu() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let lock = File::open(&node.files_in("spool/locks")[0]).unwrap();
    lock.lock().unwrap();
    node.prolog(2, "1", S).says_nothing();
    node.epilog(2).says_nothing();
    node.configure("timeout_seconds = 2");
    node.epilog(1).exits(1).says(&format!("another gpumode, which has locked {}", uuid(0)));
}

#[test]
fn a_record_from_an_earlier_boot_is_void() {
    let node = Node::new();
    node.simulate("prolog --job 1 --gpus 0-2 --request prohibited").exits(0);
    node.edit(|state| state["boot_id"] = json!("second"));
    (0..4).for_each(|index| node.set(index, "mode", S));
    assert_eq!(node.simulate("status --json").json()["gpus"][0]["state"], "idle");

    node.simulate("prolog --job 2 --gpus 0 --request prohibited").says_nothing();
    node.simulate("epilog --job 2").says_nothing();
    node.simulate("recover").exits(0).says("from an earlier boot");
    assert_eq!(node.modes(), [S; 4]);
    assert!(node.files_in("spool").is_empty());
}

#[test]
fn a_damaged_record_is_set_aside_and_reported() {
    let node = Node::new();
    let anothers = fs::read(repository("tests/fixtures/record-v1.json")).unwrap();
    let damages = [&b"{\"version\": 1, \"uu"[..], b"", b"\xff\0", b"{\"version\": 1}", &anothers];
    let commands = [("prolog --job 2 --gpus 1", 0), ("epilog --job 2", 1), ("recover", 1)];
    node.prolog(1, "1", S).exits(0);
    for (damage, (words, status)) in damages.iter().zip(commands.iter().cycle()) {
        write(&node.record_path(1), damage);
        node.run("status").says("is damaged");
        node.run(&format!("{words} --dry-run")).says("is damaged");
        assert_eq!(fs::read(node.record_path(1)).unwrap(), *damage);
        node.run(words).exits(*status).says("was moved to");
    }
    let mut kept = node.files_in("spool/damaged");
    kept.sort();
    assert_eq!(kept.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), damages);
    node.run("status").exits(0).says("a damaged record was set aside");
}

#[test]
fn a_damaged_record_does_not_stop_the_other_restores() {
    let node = Node::new();
    node.prolog(1, "0,1", S).exits(0);
    write(&node.record_path(0), "?");
    node.epilog(1).exits(1);
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn a_record_of_a_newer_format_is_left_untouched() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    let newer = r#"{"version": 99, "holders": "who knows"}"#;
    write(&node.record_path(0), newer);
    for words in
        ["prolog --job 2 --gpus 0,1 --request prohibited", "epilog --job 1", "recover --all"]
    {
        node.run(words).exits(1).says("format version 99");
    }
    assert_eq!(fs::read_to_string(node.record_path(0)).unwrap(), newer);
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn a_record_with_an_unknown_field_is_left_untouched_and_not_restored_in_part() {
    for place in ["", "/holders/0", "/holders/0/wants", "/baseline"] {
        let node = Node::new();
        node.configure("policy.default_power = 300");
        node.prolog(1, "0", S).exits(0);
        let mut record = node.record(0);
        record.pointer_mut(place).unwrap()["clock_mhz"] = json!(1200);
        write(&node.record_path(0), record.to_string());
        for words in
            ["epilog --job 1", "prolog --job 2 --gpus 0 --request prohibited", "recover --all"]
        {
            node.run(words).exits(1).says("written by a later gpumode").says("clock_mhz");
        }
        assert_eq!(fs::read_to_string(node.record_path(0)).unwrap(), record.to_string());
        assert_eq!((node.modes()[0].as_str(), node.watts()[0]), (S, 300), "{place}");
    }
}

#[test]
fn a_spool_that_takes_no_writes_stops_a_change_but_not_a_restore() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    // Unlike permissions, a folder in the draft's place stops root too.
    for minor in [0, 1] {
        make_folder(&node.record_path(minor).with_extension("draft"));
    }
    node.prolog(2, "1", S).exits(1).says("cannot write");
    assert_eq!(node.calls(SET), 1);
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn a_damaged_record_fails_only_its_own_epilog_and_no_job_inherits_its_state_untold() {
    for damage in ["{", r#"{"version": 99}"#] {
        let node = Node::new();
        node.configure("policy.power_watts = [200, 700]");
        let (first, second) = (node.slurm_job(1, "0").asking(S), node.slurm_job(2, "1,2"));
        let second = second.with("SLURM_JOB_COMMENT", "gpu_mode=shared gpu_power=300");
        first.prolog().says_nothing();
        second.prolog().says_nothing();
        write(&node.record_path(1), damage);

        first.epilog().says_nothing();
        node.slurm_job(9, "3").epilog().says_nothing();
        second.epilog().exits(1).says(&uuid(1));
        assert_eq!((node.minors_in(S), node.watts()), (vec![1], vec![700, 300, 700, 700]));
        if damage == "{" {
            for id in [3, 4] {
                let heir = node.slurm_job(id, "1");
                heir.prolog().exits(0);
                heir.task_prolog().exits(0).says("an earlier job's mode (shared) and power cap");
                heir.epilog().says_nothing();
            }
        }
    }
}

#[test]
#[ignore = "needs root, to mount"]
fn check_agrees_with_the_prolog_that_a_full_or_read_only_spool_is_a_fault() {
    for spoil in ["! cat /dev/zero >spool/filler", "mount -o remount,ro spool"] {
        let node = Node::new();
        let script = format!(
            r#"mkdir spool; mount -t tmpfs -o size=64k,mode=755 spool spool
            gpumode() {{ "$0" --config "$PWD/site.toml" "$@" || echo "$1: status $?"; }}
            gpumode check; {spoil}; gpumode prolog --job 1 --gpus 0; gpumode check"#
        );
        let mut shell = std::process::Command::new("unshare");
        run(shell.args(["--mount", "sh", "-ec", &script, BINARY]).current_dir(&node.folder))
            .says("GPUMODE OK")
            .says("prolog: status 1")
            .says("CRITICAL: the spool")
            .says("check: status 2");
    }
}
