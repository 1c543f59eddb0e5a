//! A job is told of a state that it has not asked for, and an operator's order reaches every card that can take it.

use serde_json::json;

use crate::node::*;

#[test]
fn a_job_on_a_prohibited_gpu_is_told_why() {
    type Cause = fn(&Node);
    let causes: [(Cause, &str); 4] = [
        (
            |node| drop(node.run("set --gpus 0 --mode prohibited").exits(0)),
            "an operator has pinned",
        ),
        (|node| node.configure("idle_mode = 'prohibited'"), "the site's mode for idle GPUs"),
        (|node| node.configure("policy.default_mode = 'prohibited'"), "the site's default"),
        (|node| node.set(0, "mode", P), "it was so before this job"),
    ];
    for (cause, why) in causes {
        let node = Node::new();
        cause(&node);
        let job = node.slurm_job(1, "0");
        job.prolog().exits(0);
        job.task_prolog().exits(0).says("no program can use").says(why);
        job.epilog().exits(0);
        node.prolog(2, "0", P).says_nothing();
        node.epilog(2).says_nothing();
        node.prolog(3, "0", E).says_nothing();
    }
}

#[test]
fn a_limit_that_a_job_left_low_is_told_until_it_is_raised_or_accepted() {
    type Remedy = fn(&Node);
    let remedies: [Remedy; 2] = [
        |node| node.set(0, "power", json!({"limit": 700})),
        |node| drop(node.run("set --gpus GPU-a0b2c3d4 --power none").exits(0)),
    ];
    for remedy in remedies {
        let node = Node::new();
        node.prolog(1, "0", S).says_nothing();
        node.set(0, "power", json!({"limit": 300}));
        node.epilog(1).exits(0).says("went down to 300 W");
        for id in [2, 3] {
            let job = node.slurm_job(id, "0");
            job.prolog().exits(0);
            job.task_prolog().says("lowered from 700 W to 300 W under an earlier job");
            job.epilog().says_nothing();
        }
        node.run("check").exits(1).says("set --gpus GPU-a0b2c3d4 --power none");
        remedy(&node);
        node.run("check").exits(0);
        node.prolog(4, "0", S).says_nothing();
    }
}

#[test]
fn a_limit_that_the_site_set_between_jobs_is_no_finding() {
    let node = Node::new();
    for (job, limit) in [(1, 500), (2, 300)] {
        node.set(0, "power", json!({"limit": limit}));
        node.prolog(job, "0", S).says_nothing();
        node.epilog(job).says_nothing();
        node.run("check").exits(0);
    }
}

#[test]
fn a_job_hears_that_an_operator_capped_it_though_the_cap_is_gone_again() {
    let node = Node::new();
    node.prolog(1, "0", S).says_nothing();
    node.run("set --gpus all --power 250 --now").exits(0);
    node.run("set --gpus all --clear --now").exits(0);
    node.epilog(1)
        .exits(0)
        .says(&format!("an operator capped {} at 250 W during this job", uuid(0)));
    node.run("usage --job 1").says("GPU-a0b2c3d4 got a cap of 250 W from an operator");
    node.assert_pristine();
}

#[test]
fn an_emergency_ceiling_reaches_every_card_that_answers() {
    let node = Node::new();
    node.prolog(1, "0", S).exits(0);
    node.set(1, "state", "lost");
    node.set(2, "mig", ["3g.20gb"]);
    node.configure("polcy.max_power = 1");
    node.run("set --gpus all --power 250 --now")
        .exits(1)
        .says("GPU 1: the GPU is lost")
        .says("polcy");
    assert_eq!(node.watts(), [250, 700, 250, 250]);
    node.run("set --gpus all --clear --now").exits(1).says("GPU 1: the GPU is lost");
    assert_eq!(node.watts(), [700; 4]);
    node.run("set --gpus 0,3,9 --power 300 --now").exits(1).says("9");
    assert_eq!(node.watts(), [300, 700, 700, 300]);
}

#[test]
fn a_card_that_hangs_keeps_no_other_from_its_ceiling() {
    let node = Node::new();
    node.configure("timeout_seconds = 3");
    node.quirk("nvmlDeviceSetPowerManagementLimit", Some(1), "hang");
    node.run("set --gpus all --power 250 --now").exits(1);
    assert_eq!(node.watts(), [250, 700, 250, 250]);
}

#[test]
fn none_removes_one_pin_and_leaves_the_other() {
    let node = Node::new();
    for (option, left) in [("--power none", (P, 700)), ("--mode None", (E, 250))] {
        node.run("set --gpus 0 --mode prohibited --power 250").exits(0);
        node.run(&format!("set --gpus 0 {option}")).exits(0);
        assert_eq!((node.modes()[0].as_str(), node.watts()[0]), left);
    }
    node.run("set --gpus 0 --power none").exits(0);
    node.assert_pristine();
}

#[test]
fn uninstalling_under_running_jobs_leaves_nothing_changed() {
    let node = Node::new();
    node.configure("usage.accounting = true\npolicy.default_power = 300");
    node.prolog(1, "0,1", P).exits(0);
    node.run("set --gpus 1,2 --mode shared --power 250").exits(0);
    node.run("recover --uninstall").exits(0);
    node.assert_pristine();
    assert_eq!(node.accounting(), [false; 4]);

    node.configure("idle_mode = 'prohibited'");
    node.run("recover").exits(0);
    node.prolog(2, "0", E).exits(0);
    node.run("recover --uninstall").exits(0);
    assert_eq!(node.modes(), [S; 4]);
}

#[test]
fn accounting_that_cannot_be_turned_off_is_only_a_warning() {
    let node = Node::new();
    node.configure("usage.accounting = true");
    node.prolog(1, "0", S).exits(0);
    node.quirk("nvmlDeviceSetAccountingMode", None, json!({"fail": "unknown"}));
    node.epilog(1).exits(0).says("accounting mode is left as it is");
    node.assert_pristine();
    node.run("check").exits(0);
}

#[test]
fn a_request_that_is_joined_to_other_text_is_told_of() {
    let node = Node::new();
    for joined in ["proj=x|", "a&", "run/", "(", "note:", "opts="] {
        let job =
            node.slurm_job(1, "0").with("SLURM_JOB_COMMENT", format!("{joined}gpu_mode=shared"));
        job.prolog().exits(0);
        job.task_prolog().says("was ignored; a request looks like gpu_mode=shared");
        job.epilog().exits(0);
    }
}
