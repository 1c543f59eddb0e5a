//! Holding and releasing, with hooks that are missed, repeated, late, concurrent or killed.

use crate::node::*;

#[test]
fn a_job_gets_its_mode_and_each_gpu_gets_its_own_back() {
    let node = Node::new();
    node.set(2, "mode", P);
    node.prolog(1, "1,2", S).says_nothing();
    assert_eq!(node.modes(), [E, S, S, E]);
    node.epilog(1).says_nothing();
    assert_eq!(node.modes(), [E, E, P, E]);
    assert!(node.files_in("spool").is_empty());
}

#[test]
fn nvml_starts_once_a_run_and_nothing_right_is_set() {
    let node = Node::new();
    node.set(0, "mode", S);
    node.prolog(1, "all", S).exits(0);
    assert_eq!((node.calls(INIT), node.calls(SET)), (1, 3));
    node.epilog(1).exits(0);
    assert_eq!((node.calls(INIT), node.calls(SET), node.calls("nvmlShutdown")), (2, 6, 2));
}

#[test]
fn repeated_hooks_keep_the_first_baseline() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.prolog(1, "0", S).says_nothing();
    assert_eq!(node.record(0)["holders"].as_array().unwrap().len(), 1);
    node.epilog(1).says_nothing();
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn an_epilog_without_a_prolog_does_not_even_load_nvml() {
    let node = Node::new();
    node.configure("idle_mode = 'prohibited'");
    node.epilog(1).says_nothing();
    assert_eq!(node.calls(""), 0);
}

#[test]
fn a_newcomer_inherits_the_baseline_and_the_late_epilog_leaves_it_alone() {
    let node = Node::new();
    node.prolog(1, "0,1", S).exits(0);
    node.prolog(2, "1", P).exits(0).says("an earlier job still held");
    node.epilog(1).exits(0);
    assert_eq!(node.modes(), [E, P, E, E]);
    node.epilog(2).exits(0);
    node.assert_pristine();
}

#[test]
fn a_job_that_asks_for_nothing_does_not_inherit_a_missed_restore() {
    let node = Node::new();
    node.prolog(1, "0", P).exits(0);
    node.prolog(2, "0", "").exits(0);
    assert_eq!(node.modes(), [E; 4]);
    assert_eq!(node.record(0)["holders"][0]["job"], "2");
}

#[test]
fn a_mode_changed_under_a_job_is_put_back_too() {
    let node = Node::new();
    node.prolog(1, "0", "").exits(0);
    node.set(0, "mode", P);
    node.epilog(1).exits(0);
    node.assert_pristine();
}

#[test]
fn idle_mode_replaces_the_baseline() {
    let node = Node::new();
    node.configure("idle_mode = 'prohibited'");
    node.prolog(1, "0", S).exits(0);
    node.prolog(2, "1", "").exits(0);
    assert_eq!(node.modes(), [S, P, E, E]);
    node.epilog(1).exits(0);
    assert_eq!(node.modes(), [P, P, E, E]);
}

#[test]
fn on_a_shared_gpu_the_most_permissive_request_is_in_force() {
    let node = Node::new();
    node.configure("shared_gpus = true");
    node.prolog(1, "0", P).says_nothing();
    node.prolog(2, "0", S).says_nothing();
    node.prolog(3, "0", E).exits(0).says("is in shared mode, not exclusive");
    for (leaver, mode) in [(2, E), (3, P), (1, E)] {
        node.epilog(leaver).says_nothing();
        assert_eq!(node.modes()[0], mode);
    }
    node.assert_pristine();
}

#[test]
fn two_schedulers_jobs_with_one_id_are_two_jobs() {
    let node = Node::new();
    node.slurm_job(7, "0").asking(S).prolog().exits(0);
    node.prolog(7, "1", S).exits(0);
    node.epilog(7).exits(0);
    assert_eq!(node.modes(), [S, E, E, E]);
}

#[test]
fn concurrent_hooks_lose_no_holder_and_do_not_deadlock() {
    let node = Node::new();
    node.configure("shared_gpus = true\ntimeout_seconds = 120");
    let all_at_once = |words: &dyn Fn(usize) -> String| {
        let children: Vec<_> = (0..12).map(|job| node.start(&words(job))).collect();
        children.into_iter().for_each(|child| finish(child).says_nothing());
    };
    all_at_once(&|job| {
        format!("prolog --job {job} --gpus {} --request shared", ["0-3", "3,2,1,0"][job % 2])
    });
    for minor in 0..4 {
        assert_eq!(node.record(minor)["holders"].as_array().unwrap().len(), 12);
    }
    all_at_once(&|job| format!("epilog --job {job}"));
    node.assert_pristine();
    assert_eq!(node.calls(SET), 8);
}

#[test]
fn a_prolog_killed_halfway_is_undone_by_the_epilog() {
    let node = Node::new();
    node.quirk(SET, Some(1), "hang");
    let mut prolog = node.start("prolog --job 1 --gpus 0,1 --request shared");
    wait_until("one GPU is set and the other hangs", || {
        node.modes()[0] == S && node.calls(SET) == 2
    });
    // The baseline was on the spool before the driver was asked.
    assert_eq!(node.record(1)["baseline"]["mode"], E);
    prolog.kill().unwrap();
    finish(prolog);
    node.mend();
    node.epilog(1).says_nothing();
    node.assert_pristine();
}

#[test]
fn an_epilog_killed_halfway_is_finished_by_recover() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.quirk(SET, None, "hang");
    let mut epilog = node.start("epilog --job 1");
    wait_until("the restore hangs", || node.calls(SET) == 2);
    epilog.kill().unwrap();
    finish(epilog);
    node.mend();
    node.run("recover").exits(0).says(&uuid(0));
    node.assert_pristine();
}

#[test]
fn recover_touches_running_jobs_only_when_told_to() {
    let node = Node::new();
    for job in 0..3 {
        node.prolog(job, &job.to_string(), S).exits(0);
    }
    node.run("recover").exits(0).says("Nothing to do");
    node.run("recover --all --dry-run").exits(0).says(&uuid(2));
    assert_eq!(node.modes(), [S, S, S, E]);
    node.run("recover --job 1").exits(0);
    assert_eq!(node.modes(), [S, E, S, E]);
    node.run("recover --all").exits(0);
    node.assert_pristine();
}

#[test]
fn a_dry_run_shows_the_gpus_and_the_change_and_leaves_no_trace() {
    let node = Node::with_minors(&[1, 0]);
    node.set(1, "mode", S);
    let words = "prolog --job 1 --gpus all --request shared";
    let ran = node.run(&format!("{words} --dry-run")).exits(0);
    let rows: Vec<Vec<&str>> =
        ran.stdout.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["/dev/nvidia0", "00000000:1B:00.0", &uuid(0), S, S, "(no", "change)"]);
    assert_eq!(rows[1], ["/dev/nvidia1", "00000000:1A:00.0", &uuid(1), E, S]);
    assert!(!node.path("spool").exists() && node.syslog.lines().is_empty() && node.calls(SET) == 0);

    node.run(words).exits(0);
    let record = node.record(1);
    node.run("epilog --job 1 --dry-run").exits(0).says(&format!("{}  shared  exclusive", uuid(1)));
    assert_eq!((node.modes(), node.record(1)), (vec![S.into(), S.into()], record));
}

#[test]
fn a_sweep_restores_one_schedulers_unlisted_jobs_once_they_are_old_enough() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.prolog(2, "1", S).exits(0);
    node.slurm_job(3, "2").asking(S).prolog().exits(0);
    node.syslog.lines();
    node.run("sweep --scheduler manual").says_nothing();
    assert!(node.modes() == [S, S, S, E] && node.syslog.lines().is_empty());
    node.run("sweep --scheduler manual --grace 0 -- 2").says_nothing();
    assert_eq!(node.modes(), [E, S, S, E]);
    assert!(node.syslog.lines()[0].contains("sweep scheduler=manual outcome=done"));
}
