//! `gpumode set`, and `recover`'s care of idle GPUs.

use serde_json::json;

use crate::node::*;

#[test]
fn a_pin_beats_idle_mode_and_lasts_through_jobs_until_it_is_cleared() {
    let node = Node::new();
    node.configure("idle_mode = 'exclusive'");
    node.run("set --gpus 1-2 --mode prohibited --dry-run").exits(0).says(&uuid(2));
    node.assert_pristine();
    node.run("set --gpus 1-2 --mode Prohibited").exits(0).says(&uuid(2));
    assert_eq!(node.modes(), [E, P, P, E]);
    assert_eq!(node.run("status --json").json()["gpus"][1]["state"], "pinned");
    node.prolog(1, "1", S).says_nothing();
    node.prolog(2, "2", "").exits(0).says("an operator has pinned");
    assert_eq!(node.modes(), [E, S, P, E]);
    node.epilog(1).says_nothing();
    node.run("recover --all").exits(0);
    assert_eq!(node.modes(), [E, P, P, E]);
    node.run("set --gpus all --clear").exits(0);
    node.assert_pristine();
}

#[test]
fn clearing_brings_back_the_mode_from_before_the_first_pin() {
    let node = Node::new();
    for mode in [S, P] {
        node.run(&format!("set --gpus 0 --mode {mode}")).exits(0);
    }
    node.run("set --gpus 0 --clear").exits(0);
    node.assert_pristine();
    node.run("set --gpus 0 --clear").exits(0).says("Nothing to do");
}

#[test]
fn on_a_held_gpu_it_waits_for_the_job_and_says_so() {
    for (asked, during) in [(S, S), ("", E)] {
        let node = Node::new();
        node.prolog(1, "0", asked).exits(0);
        node.run("set --gpus 0,1 --mode prohibited")
            .exits(0)
            .says("job 1 holds")
            .says("when it ends");
        node.run("recover").exits(0);
        assert_eq!(node.modes(), [during, P, E, E]);
        node.run("check").exits(0);
        node.epilog(1).says_nothing();
        assert_eq!(node.modes(), [P, P, E, E]);
    }
}

#[test]
fn now_changes_it_under_the_job_but_not_under_the_next() {
    let node = Node::new();
    let job = node.slurm_job(1, "0").asking(S);
    job.prolog().exits(0);
    node.run("set --gpus 0 --mode prohibited --now").exits(0);
    assert_eq!(node.modes()[0], P);
    node.run("check").exits(0);
    job.task_prolog().exits(0).says("not shared: an operator has set it");
    node.run("set --gpus 0 --clear --now").exits(0);
    assert_eq!(node.modes()[0], S);

    node.run("set --gpus 0 --mode prohibited --now").exits(0);
    node.prolog(2, "0", S).exits(0);
    assert_eq!(node.modes()[0], S);
}

#[test]
fn a_reboot_ends_a_pin() {
    let node = Node::new();
    node.simulate("set --gpus 0 --mode prohibited").exits(0);
    node.edit(|state| state["boot_id"] = json!("second"));
    node.set(0, "mode", E);
    node.simulate("recover").exits(0);
    node.assert_pristine();
}

#[test]
fn it_sets_every_gpu_or_none() {
    let node = Node::new();
    node.set(3, "mig", ["7g.40gb"].as_slice());
    node.run("set --gpus all --mode shared").exits(1).says("MIG mode");
    node.quirk(SET, Some(2), json!({"fail": "no_permission"}));
    node.run("set --gpus 0-2 --mode shared").exits(1).says(&uuid(2)).says("it takes root");
    node.run("set --gpus 0,9 --mode shared").exits(1).says("no such GPU");
    for words in ["--gpus 0", "--mode shared", "--gpus= --clear", "--gpus 0 --mode shared --clear"]
    {
        node.run(&format!("set {words}")).exits(2);
    }
    node.run("set --gpus 0 --mode sharde").exits(2).says("use shared, exclusive or prohibited");
    node.assert_pristine();
}

#[test]
fn recover_brings_idle_gpus_to_their_idle_state_and_no_others() {
    let node = Node::with_minors(&[0, 1, 2, 3, 4, 5]);
    node.prolog(1, "0", S).exits(0);
    node.run("set --gpus 1 --mode shared").exits(0);
    [0, 1].into_iter().for_each(|index| node.set(index, "mode", E));
    node.set(3, "processes", json!([std::process::id()]));
    node.set(4, "mig", ["7g.40gb"].as_slice());
    node.prolog(2, "5", "").exits(0);
    write(&node.record_path(5), "?");
    node.configure("idle_mode = 'prohibited'");
    node.run("recover --dry-run").says(&uuid(2));
    assert_eq!(node.modes(), [E; 6]);
    node.run("recover")
        .exits(1)
        .says("since a process uses it")
        .says("until its damaged record is deleted");
    assert_eq!(node.modes(), [E, S, P, E, E, E]);
}

#[test]
fn at_boot_recover_needs_no_driver_unless_it_has_work() {
    let node = Node::new();
    node.run("recover").exits(0);
    assert_eq!(node.calls(""), 0);
    let node = Node::with_minors(&[]);
    node.configure("idle_mode = 'exclusive'");
    node.simulate("recover").exits(0);
}
