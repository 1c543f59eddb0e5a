//! Jobs with GPUs of several types, for which the prolog asks stand-ins for squeue and scontrol.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::mig_jobs::instance;
use crate::node::*;

const FILES: &str = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
const BOTH: &str = "gpu:a:1(IDX:0),gpu:b:1(IDX:2)";
const LEFT_OUT: &str = "the mode of GPU 0 was not set";

/// The controller gives job 7 the GPUs 0 and 2.
fn two_types(config: &str) -> Node {
    let node = Node::new();
    node.slurm_files("NodeName=n1 Gres=gpu:a:2,gpu:b:2", FILES);
    let folder = node.folder.display();
    let [squeue, scontrol] = ["squeue", "scontrol"].map(|name| {
        node.script(name, &format!("echo {name} \"$@\" >>{folder}/asked; cat {folder}/{name}.out"))
    });
    node.configure(&format!(
        "slurm.squeue = {squeue:?}\nfeatures.scontrol = {scontrol:?}\n{config}"
    ));
    write(&node.path("squeue.out"), "7 7\n");
    show(&node, description(BOTH));
    node
}

fn description(gres: &str) -> String {
    format!(
        "JobId=7 JobName=train\n   JobState=RUNNING Reason=Prolog Dependency=(null)\n   \
         StartTime=100 EndTime=Unknown Deadline=N/A\n   ReqNodeList=n9 ExcNodeList=(null)\n   \
         NodeList=n[1-2]\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES={gres}\n     \
         Nodes=n2 CPU_IDs=0 Mem=0 GRES=gpu:a:1(IDX:1),gpu:b:1(IDX:3)\n   WorkDir=/home\n"
    )
}

fn show(node: &Node, description: String) {
    write(&node.path("scontrol.out"), description);
}

/// Returns the command lines since the last call.
fn questions(node: &Node) -> Vec<String> {
    let asked = fs::read_to_string(node.path("asked")).unwrap_or_default();
    write(&node.path("asked"), "");
    asked.lines().map(str::to_owned).collect()
}

/// Job 7 as its hooks see it, with the GPUs of its last type.
fn job<'n>(node: &'n Node, gpus: &str) -> SlurmJob<'n> {
    node.slurm_job(7, gpus).with("SLURM_JOB_START_TIME", "100")
}

/// Only GPU 2 must be set, the log must have the cause, and the job must hear of GPU 0.
#[track_caller]
fn assert_goes_on_with_one_type(node: &Node, cause: &str) {
    job(node, "2").asking(S).prolog().exits(0).says(cause);
    assert_eq!(node.minors_in(S), [2]);
    job(node, "0,2").task_prolog().exits(0).says(LEFT_OUT);
    job(node, "2").epilog().exits(0);
    node.assert_pristine();
}

#[test]
fn every_type_is_capped_counted_and_restored_for_one_question_to_each_program() {
    let node = two_types("policy.max_power = 300");
    job(&node, "2").prolog().says_nothing();
    assert_eq!(node.watts(), [300, 700, 300, 700]);
    let asked =
        ["squeue --noheader --all --format=%A %i --jobs=7", "scontrol --all --details show job 7"];
    assert_eq!(questions(&node), asked);

    job(&node, "0,2").task_prolog().says_nothing();
    node.run("step start --job 7 --step 0 --gpus 0,1 --mode shared").says_nothing();
    assert_eq!(node.minors_in(S), [0]);
    job(&node, "2").epilog().says_nothing();
    node.assert_pristine();
    assert!(questions(&node).is_empty());
    let is_counted = |entry: &serde_json::Value| entry["usage"].is_object();
    assert_eq!(node.history().into_iter().filter(is_counted).count(), 2);
}

#[test]
fn a_sick_or_lost_card_of_the_first_type_fails_the_prolog() {
    for (field, value) in [("health", json!({"remap_failure": true})), ("state", json!("lost"))] {
        let node = two_types("health.gate = 'fail'");
        node.set(0, field, value);
        job(&node, "2").asking(S).prolog().exits(1);
        assert_eq!(node.calls(SET), 0);
    }
}

#[test]
fn a_refused_job_is_held_to_its_ceiling_on_every_type() {
    let node = two_types("policy.max_power = 300");
    job(&node, "2").asking("typo").prolog().exits(0);
    assert_eq!(node.watts(), [300, 700, 300, 700]);
}

#[test]
fn a_task_of_an_array_and_a_component_are_asked_for_by_their_own_names() {
    let node = two_types("");
    for name in ["7_3", "6+1"] {
        write(&node.path("squeue.out"), format!("77 7_1\n7 {name}\n8 7_2\n"));
        assert_eq!(job(&node, "2").cards(), [0, 2]);
        assert!(questions(&node)[1].ends_with(&format!("show job {name}")));
    }
}

#[test]
fn nothing_is_asked_where_no_answer_is_needed_or_allowed() {
    let node = two_types("");
    job(&node, "").prolog().says_nothing();
    assert_eq!(job(&node, "2").with("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50").cards(), [2]);

    // `check` repeats the look-up that was in doubt.
    node.slurm_files("", FILES);
    job(&node, "2").prolog().exits(0).says("no Gres=");
    node.slurm_files("NodeName=n1 Gres=gpu:a:2,gpu:b:2", FILES);
    node.run("check").exits(0);

    node.reconfigure("slurm.squeue", "slurm.spare_controller = true\nslurm.squeue");
    assert_goes_on_with_one_type(&node, "");
    node.reconfigure("slurm.spare_controller = true", "");

    node.slurm_files("NodeName=n1 Gres=gpu:a:4", "Name=gpu Type=a File=/dev/nvidia[0-3]");
    assert_eq!(job(&node, "2").cards(), [2]);
    assert!(questions(&node).is_empty());
}

#[test]
fn a_job_with_one_type_or_with_a_shard_hears_nothing() {
    let node = two_types("");
    node.slurm_files("NodeName=n1 Gres=gpu:a:2,gpu:b:2,shard:8", FILES);
    for gres in ["nic:1,gpu:b:1(IDX:2)", "shard:1(0/2,0/2,1/2,0/2)"] {
        show(&node, description(gres));
        job(&node, "2").asking(S).prolog().says_nothing();
        job(&node, "2").task_prolog().says_nothing();
        assert_eq!(node.minors_in(S), [2]);
        job(&node, "2").epilog().says_nothing();
    }
}

#[test]
fn a_controller_that_fails_or_is_silent_is_no_fault_and_no_doubt() {
    for program in ["squeue", "scontrol"] {
        let node = two_types("on_doubt = 'fail'\ntimeout_seconds = 10");
        node.script(program, "echo no controller >&2; exit 1");
        assert_goes_on_with_one_type(&node, "no controller");
        node.script(program, "exec sleep 60");
        let start = Instant::now();
        assert_goes_on_with_one_type(&node, "did not answer in time");
        assert!(start.elapsed() < Duration::from_secs(8));
        fs::remove_file(node.path(program)).unwrap();
        assert_goes_on_with_one_type(&node, "cannot find");
    }
}

#[test]
fn an_answer_about_other_gpus_or_another_run_adds_nothing() {
    let node = two_types("on_doubt = 'fail'");
    for (from, to, cause) in [
        ("IDX:2", "IDX:3", "does not list the GPUs that the prolog was told of"),
        (BOTH, "", "does not list the GPUs that the prolog was told of"),
        ("IDX:0", "IDX:0,9", "gives this node only 4"),
        ("IDX:0", "IDX:N/A", "does not show one list"),
        ("JobId=7", "JobId=8", "does not show one list"),
        ("StartTime=100", "StartTime=200", "does not show this run"),
        ("RUNNING", "COMPLETING", "does not show this run"),
    ] {
        show(&node, description(BOTH).replace(from, to));
        assert_goes_on_with_one_type(&node, cause);
    }
    write(&node.path("squeue.out"), "");
    assert_goes_on_with_one_type(&node, "does not show this run");
}

#[test]
fn a_jobs_name_adds_no_gpu_even_when_the_job_has_left_the_node() {
    let node = two_types("");
    let line = "\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:a:2(IDX:0-1),gpu:b:2(IDX:2-3)";
    let with_state = format!("\n   JobState=RUNNING\n   NodeList=n1\n   StartTime=100{line}");
    let here = description(BOTH);
    let without_line = here.replace("Nodes=n1", "Nodes=n3");
    let elsewhere = without_line.replace("n[1-2]", "n[2-3]");
    let pending = without_line.replace("RUNNING", "PENDING");
    for truth in [here, elsewhere, pending] {
        for forgery in [line, &with_state] {
            show(&node, truth.replace("train", forgery));
            assert_goes_on_with_one_type(&node, "does not show");
        }
    }
}

#[test]
fn the_list_that_names_the_other_cards_must_agree_with_slurms_uuids() {
    let node = two_types("");
    let named = |minor| job(&node, "2").with("CUDA_VISIBLE_DEVICES", uuid(minor)).cards();
    assert_eq!(named(2), [0, 2]);
    assert_eq!(named(3), [3]);
    assert_eq!(named(0), [0]);
}

#[test]
fn a_device_cgroup_and_the_controller_together_give_every_type() {
    for (gres_conf, name) in [(FILES, "2".to_owned()), ("AutoDetect=nvml", uuid(2))] {
        let node = two_types("");
        node.slurm_files("NodeName=n1 Gres=gpu:a:2,gpu:b:2", gres_conf);
        [1, 3].into_iter().for_each(|index| node.set(index, "state", "hidden"));
        job(&node, "2").with("CUDA_VISIBLE_DEVICES", name).asking(S).simulated_prolog().exits(0);
        assert_eq!(node.minors_in(S), [0, 2], "{gres_conf}");
    }
}

#[test]
fn a_mig_instance_and_a_whole_gpu_are_both_checked_whichever_comes_last() {
    let with_mig = |config: &str| {
        let node = two_types(&format!("health.gate = 'fail'\n{config}"));
        node.slurm_files("NodeName=n1 Gres=gpu:a100:3,gpu:3g.20gb:2", "AutoDetect=nvml");
        node.set(1, "mig", ["3g.20gb"; 2].as_slice());
        show(&node, description("gpu:a100:1(IDX:0),gpu:3g.20gb:1(IDX:3)"));
        node
    };
    for (number, name) in [("0", "0".to_owned()), ("3", instance(1, 0))] {
        let node = with_mig("");
        let job = || job(&node, number).with("CUDA_VISIBLE_DEVICES", &name);
        assert_eq!(job().cards(), [0]);
        node.set(1, "health", json!({"sram_threshold_exceeded": true}));
        job().prolog().exits(1).says("GPU-a1b2c3d4");
    }
    // NVML's card 3 is not Slurm's GPU 3.
    assert_eq!(job(&with_mig("slurm.gpu_order = 'nvml'"), "0").cards(), [0]);
}
