//! Replays the environments that Slurm gave its hooks, in tests/captures/slurm.

use std::fs;

use crate::node::*;

const NOTHING: &str = "nothing";
const REFUSED: &str = "refused";

/// Each scenario with a prolog: the minor numbers of the job's GPUs, and what it asked for.
const SCENARIOS: &[(&str, &[u32], &str)] = &[
    ("24.11-autodetect-nvidia", &[1], S),
    ("24.11-autodetect-nvidia-shard", &[1], S),
    ("24.11-extra", &[0, 1], S),
    ("24.11-private-shm", &[0], S),
    ("24.11-requeue", &[0], S),
    ("24.11-requeue-run2", &[0], P),
    ("24.11-runinjob", &[1], S),
    ("24.11-runinjob-two-types-files", &[2], S),
    ("26.05-autodetect-full", &[1], S),
    ("26.05-autodetect-full-shard", &[1], REFUSED),
    ("26.05-autodetect-nvidia", &[1], S),
    ("26.05-autodetect-nvidia-shard", &[1], S),
    ("26.05-dynamic", &[1], S),
    ("26.05-dynamic-shard", &[1], REFUSED),
    ("26.05-extra", &[0, 1], S),
    ("26.05-private-shm", &[0], S),
    ("26.05-requeue", &[0], S),
    ("26.05-requeue-run2", &[0], P),
    ("26.05-runinjob", &[1], S),
    ("26.05-runinjob-two-types-files", &[2], S),
    ("api-spank-unvalidated", &[0], REFUSED),
    ("cgroup-sbatch-1gpu-index2", &[2], NOTHING),
    ("gres-file2to3-1gpu", &[2], NOTHING),
    ("gres-file2to3-2gpu", &[2, 3], NOTHING),
    ("gres-no-gpu-env", &[0, 1], NOTHING),
    ("gres-unordered-1gpu", &[5], NOTHING),
    ("gres-unordered-type-a", &[5], NOTHING),
    ("gres-unordered-type-b", &[1], NOTHING),
    ("gres-unordered-type-c", &[3], NOTHING),
    ("noalloc-salloc-srun", &[0, 1], S),
    ("noalloc-sbatch-2gpu", &[0, 1], S),
    ("noalloc-sbatch-2node-nostep-n1", &[0], S),
    ("noalloc-sbatch-2node-srun-n1", &[0, 1, 2, 3], S),
    ("noalloc-sbatch-2node-srun-n2", &[0], S),
    ("noalloc-sbatch-prolog-failed", &[0], NOTHING),
    ("noalloc-sbatch-requeue-run2", &[0], S),
    ("noalloc-sbatch-requeue", &[0], S),
    ("noalloc-sbatch-scancel-in-prolog", &[0], NOTHING),
    ("noalloc-spank-first-step", &[0], S),
    ("noalloc-spank-salloc-srun", &[0], S),
    ("noalloc-spank-sbatch", &[0], S),
    ("noalloc-srun-1gpu", &[0], S),
    ("salloc-nostep", &[0], S),
    ("salloc-srun", &[0, 1], S),
    ("sbatch-2gpu", &[0, 1], S),
    ("sbatch-2node-nostep-n1", &[0], S),
    ("sbatch-2node-nostep-n2", &[0], S),
    ("sbatch-2node-srun-n1", &[0, 1, 2, 3], S),
    ("sbatch-2node-srun-n2", &[0], S),
    ("sbatch-array-job11", &[1], S),
    ("sbatch-array-job12", &[0], S),
    ("sbatch-comment-changed", &[0], S),
    ("sbatch-comment-text", &[0], S),
    ("sbatch-constraint-and", &[0], S),
    ("sbatch-constraint-comma", &[0], S),
    ("sbatch-constraint-count-n1", &[0], S),
    ("sbatch-constraint-count-n2", &[0], S),
    ("sbatch-constraint-or", &[0], REFUSED),
    ("sbatch-exclusive-1gpu", &[0, 1, 2, 3], NOTHING),
    ("sbatch-exclusive-nogres", &[0, 1, 2, 3], NOTHING),
    ("sbatch-export-license", &[0], NOTHING),
    ("sbatch-gpus-per-task", &[0, 1], NOTHING),
    ("sbatch-gpus3", &[0, 1, 2], NOTHING),
    ("sbatch-node-down", &[0], S),
    ("sbatch-nogpu", &[], NOTHING),
    ("sbatch-prefer", &[0], S),
    ("sbatch-prolog-failed", &[0], NOTHING),
    ("sbatch-requeue-run2", &[0], S),
    ("sbatch-requeue", &[0], S),
    ("sbatch-scancel-in-prolog", &[0], NOTHING),
    ("sbatch-scancel-running", &[0, 1], S),
    ("sbatch-shard-job2", &[3], NOTHING),
    ("sbatch-shard-job3", &[2], NOTHING),
    ("sbatch-shard-job4", &[2], NOTHING),
    ("spank-array-job12", &[1], S),
    ("spank-array-job13", &[0], S),
    ("spank-het-job8-n1", &[0], S),
    ("spank-het-job9-n2", &[0, 1], S),
    ("spank-het-sbatch-job10-n1", &[0], S),
    ("spank-het-sbatch-job11-n2", &[0, 1], E),
    ("spank-minimal-salloc", &[0], S),
    ("spank-minimal-sbatch", &[0], S),
    ("spank-minimal-srun", &[0], S),
    ("spank-option-only-sbatch", &[0], NOTHING),
    ("spank-salloc", &[0], P),
    ("spank-sbatch-directive", &[0], E),
    ("spank-sbatch", &[0], S),
    ("spank-srun-2node-n1", &[0], S),
    ("spank-srun-2node-n2", &[0], S),
    ("spank-step-only", &[2, 3], NOTHING),
    ("srun-1gpu-index2", &[2], NOTHING),
    ("srun-1gpu", &[0], S),
    ("srun-custom-gres", &[0], NOTHING),
    ("srun-het-job13-n1", &[0], S),
    ("srun-het-job14-n2", &[0, 1], S),
    // It asks for nothing, but no default may keep a client of Slurm's MPS from computing.
    ("srun-mps", &[0], E),
];

/// The captures whose names begin with a release come from tests/cluster.
fn node_of_the_cluster_suite(scenario: &str) -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    let two_types =
        "Name=gpu Type=a100 File=/dev/nvidia[0-1,3]\nName=gpu Type=t4 File=/dev/nvidia2";
    let (gres, gres_conf) = match scenario.split_once('-').unwrap().1 {
        "autodetect-full" => ("gpu:a100:4", "AutoDetect=full"),
        "autodetect-full-shard" => ("gpu:a100:4,shard:8", "AutoDetect=full"),
        "autodetect-nvidia" => ("gpu:a100:4", "AutoDetect=nvidia"),
        "autodetect-nvidia-shard" => ("gpu:a100:4,shard:8", "AutoDetect=nvidia"),
        "runinjob" => ("gpu:4", "Name=gpu File=/dev/nvidia[3,1,0,2]"),
        "runinjob-two-types-files" => ("gpu:a100:3,gpu:t4:1", two_types),
        "dynamic" | "dynamic-shard" => {
            fs::remove_file(node.path("gres.conf")).unwrap();
            return node;
        }
        _ => ("gpu:4", "Name=gpu File=/dev/nvidia[0-3]"),
    };
    node.slurm_files(&format!("NodeName=n[1-2] Gres={gres}"), gres_conf);
    node
}

fn node_for(scenario: &str) -> Node {
    if scenario.starts_with('2') {
        let node = node_of_the_cluster_suite(scenario);
        node.configure(SPARE_CONTROLLER);
        return node;
    }
    let node = Node::with_minors(&[5, 3, 4, 0, 2, 1]);
    node.configure(SPARE_CONTROLLER);
    let (gres, gres_conf) = if scenario.starts_with("gres-file2to3") {
        ("gpu:2", "Name=gpu File=/dev/nvidia[2-3]")
    } else if scenario.starts_with("gres-unordered") {
        let lines = "Name=gpu Type=a File=/dev/nvidia5
                     Name=gpu Type=b File=/dev/nvidia1
                     Name=gpu Type=c File=/dev/nvidia3";
        ("gpu:a:1,gpu:b:1,gpu:c:1", lines)
    } else if scenario.contains("shard") {
        ("gpu:4,shard:8", "Name=gpu File=/dev/nvidia[0-3]\nName=shard Count=8")
    } else {
        ("gpu:4", "Name=gpu File=/dev/nvidia[0-3]")
    };
    node.slurm_files(&format!("NodeName=n[1-2] Gres={gres}"), gres_conf);
    node
}

fn replay(node: &Node, scenario: &str, hook: &str) -> Ran {
    let variables = captured_environment(&format!("slurm/{scenario}.{hook}.env"));
    run(node.command("").envs(variables).env("SLURM_CONF", node.path("slurm.conf")))
}

fn scenarios_with(hook: &str) -> Vec<String> {
    let files = fs::read_dir(repository("tests/captures/slurm")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut scenarios: Vec<String> =
        names.filter_map(|name| Some(name.strip_suffix(&format!(".{hook}.env"))?.into())).collect();
    scenarios.sort();
    scenarios
}

#[test]
fn every_prolog_sets_its_own_gpus_and_its_epilog_puts_them_back() {
    let mut listed: Vec<&str> = SCENARIOS.iter().map(|(scenario, ..)| *scenario).collect();
    listed.sort_unstable();
    assert_eq!(listed, scenarios_with("prolog"));

    for &(scenario, minors, asked) in SCENARIOS {
        let node = node_for(scenario);
        // Every job must show: so no GPU starts in the mode that it is to get.
        let baseline = if asked == E { S } else { E };
        let cards = node.modes().len();
        (0..cards).for_each(|index| node.set(index, "mode", baseline));
        node.configure(&format!("{SPARE_CONTROLLER}\npolicy.default_mode = 'prohibited'"));
        let (mode, minors) = match asked {
            NOTHING => (P, minors),
            REFUSED => (P, &[][..]),
            mode => (mode, minors),
        };

        let prolog = replay(&node, scenario, "prolog").exits(0);
        assert_eq!(prolog.stderr.contains("refused"), asked == REFUSED, "{scenario}");
        assert_eq!((&*node.minors_in(mode), node.calls(SET)), (minors, minors.len()), "{scenario}");
        replay(&node, scenario, "epilog").says_nothing();
        assert_eq!(node.modes(), vec![baseline; cards], "{scenario}");
        assert!(
            node.files_in("spool").is_empty() && node.files_in("spool/notes").is_empty(),
            "{scenario}"
        );
    }
}

#[test]
fn an_epilog_whose_prolog_never_ran_does_nothing() {
    let with_prolog = scenarios_with("prolog");
    let mut alone = scenarios_with("epilog");
    alone.retain(|scenario| !with_prolog.contains(scenario));
    assert!(!alone.is_empty());
    let node = Node::new();
    alone.iter().for_each(|scenario| replay(&node, scenario, "epilog").says_nothing());
    assert_eq!(node.calls(""), 0);
}

#[test]
fn the_controllers_hooks_and_a_contented_task_prolog_do_nothing() {
    let node = Node::new();
    for hook in ["prologctld", "epilogctld", "taskprolog"] {
        replay(&node, "sbatch-2gpu", hook).says_nothing();
    }
    assert_eq!(node.calls(""), 0);
}

#[test]
fn two_shard_jobs_hold_one_gpu_together() {
    let node = node_for("shard");
    node.configure("policy.default_mode = 'shared'");
    for (job, hook, shared) in
        [(3, "prolog", &[2][..]), (4, "prolog", &[2]), (4, "epilog", &[2]), (3, "epilog", &[])]
    {
        replay(&node, &format!("sbatch-shard-job{job}"), hook).says_nothing();
        assert_eq!(node.minors_in(S), shared);
    }
}

#[test]
fn the_first_epilog_of_a_requeued_job_leaves_its_second_run_alone() {
    for release in ["24.11", "26.05"] {
        let [first, second] = ["requeue", "requeue-run2"].map(|run| format!("{release}-{run}"));
        let node = node_for(&first);
        replay(&node, &first, "prolog").exits(0);
        replay(&node, &second, "prolog").exits(0);
        replay(&node, &first, "epilog").exits(0);
        assert_eq!(node.minors_in(P), [0], "{release}");
        replay(&node, &second, "taskprolog").says_nothing();
        replay(&node, &second, "epilog").says_nothing();
        assert_eq!(node.modes(), [E; 4], "{release}");
    }
}

/// Slurm 26.05 gives a batch script `SLURM_STEP_ID=-5`, where earlier releases give it none.
#[test]
fn a_batch_script_hears_of_the_gpu_type_that_its_prolog_was_not_told_of() {
    for scenario in ["24.11-runinjob-two-types-files", "26.05-runinjob-two-types-files"] {
        let node = node_for(scenario);
        replay(&node, scenario, "prolog").exits(0);
        replay(&node, scenario, "taskprolog").exits(0).says("the mode of GPU 2 was not set");
    }
}
