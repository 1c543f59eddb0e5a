//! Real jobs on a made-up sysfs tree of Instinct cards, which slurmd's rsmi plugin reads too.

use super::health::reasons;
use super::*;
use crate::support::instinct::{IN_ORDER, Model, SHUFFLED, Tree};

const IDLE: [u64; 4] = [750, 740, 730, 720];
const OPENABLE: &str =
    "for n in 128 136 144 152; do if [ -r /dev/dri/renderD$n ]; then echo $n; fi; done";

const RSMI: Setup = Setup {
    gres_conf: "AutoDetect=rsmi",
    credential_seconds: 10,
    prepare: |folder| add_cards(folder, &SHUFFLED[..4]),
    ..USUAL
};

/// Both nodes see the same cards, and the jobs go to n1.
fn add_cards(folder: &Path, buses: &[u8]) {
    Tree::create(&folder.join("amd"), Model::Mi300x, buses);
    for node in ["n1", "n2"] {
        let config = "policy.power_watts = [100, 750]\nhealth.kernel_log = ''";
        write(&folder.join(node).join("config.toml"), config);
    }
}

fn tree(cluster: &Cluster, buses: &[u8]) -> Tree {
    Tree { root: cluster.path("amd"), model: Model::Mi300x, buses: buses.to_vec() }
}

/// The minor numbers of the render nodes, in the order in which slurmd lists them.
fn slurmds_list(cluster: &Cluster) -> Vec<usize> {
    let printed = cluster.on_n1("slurmd -G -N n1 2>&1").stdout;
    let files = |line: &'_ str| {
        Some(line.split_once(" File=/dev/dri/renderD")?.1.split(' ').next()?.to_owned())
    };
    let lists = printed.lines().filter(|line| line.contains("Gres Name=gpu")).filter_map(files);
    // Files that share a line in gres.conf share one here too.
    let minors = Vec::from_iter(lists).join(",").replace(['[', ']'], "");
    minors.split(',').map(|minor| minor.parse().unwrap()).collect()
}

/// Fills n1 with jobs that each ask for their own cap. Returns what each job has printed.
fn assert_each_job_caps_its_card(
    cluster: &Cluster,
    tree: &Tree,
    minors: [usize; 4],
) -> Vec<String> {
    assert_eq!(slurmds_list(cluster), minors);
    let (mut expected, mut printed) = (IDLE, Vec::new());
    for watts in [300, 310, 320, 330] {
        let options = format!("-w n1 --gres=gpu:1 --comment=gpu_power={watts}");
        let job = cluster.start(&options, &format!("echo $SLURM_JOB_GPUS; {OPENABLE}"));
        let number: usize = job.output().lines().next().unwrap().parse().unwrap();
        expected[(minors[number] - 128) / 8] = watts;
        assert_eq!(tree.watts(), expected);
        printed.push(job.output());
    }
    cluster.user("scancel -u alice").exits(0);
    cluster.assert_settles();
    assert_eq!(tree.watts(), IDLE);
    cluster.shell("n1", "gpumode doctor --node n1").exits(0).says("has 4 GPUs, numbered as below");
    printed
}

fn assert_sick_and_missing_cards_fail_their_node(cluster: &Cluster, tree: &Tree) {
    let job = cluster.start("-w n1 --gres=gpu:4", "");
    tree.set_errors(1, 2, 0);
    job.finish();
    let reason =
        format!("gpumode: GPU-1a5c0000 ({}) has 2 new uncorrected errors", tree.address(1));
    wait_until("n1 is drained with the reason", || {
        cluster.node_states()[0] == "drain" && reasons(cluster).contains(&reason)
    });
    fs::remove_file(tree.root.join("sys/bus/pci/devices").join(tree.address(0))).unwrap();
    let check = cluster.on_n1("SLURMD_NODENAME=n1 gpumode check").exits(2);
    check.says("3 of 4 GPUs that slurm's files give this node");
}

#[test]
#[ignore = "needs root and Slurm"]
fn since_24_11_files_in_rocms_order_give_each_job_its_card() {
    let cluster =
        Setup { gres_conf: "Name=gpu File=/dev/dri/renderD[128,136,144,152]", ..RSMI }.start();
    let tree = tree(&cluster, &SHUFFLED[..4]);
    assert_each_job_caps_its_card(&cluster, &tree, [128, 136, 144, 152]);
    assert_sick_and_missing_cards_fail_their_node(&cluster, &tree);
}

#[test]
#[ignore = "needs root, and Slurm with its rsmi plugin"]
fn since_24_11_rsmi_gives_each_job_its_card_where_the_orders_agree() {
    let cluster = Setup { prepare: |folder| add_cards(folder, &IN_ORDER), ..RSMI }.start();
    let tree = tree(&cluster, &IN_ORDER);
    assert_each_job_caps_its_card(&cluster, &tree, [128, 136, 144, 152]);
    assert_sick_and_missing_cards_fail_their_node(&cluster, &tree);
}

#[test]
#[ignore = "needs root, cgroup v1, and Slurm with its rsmi plugin"]
fn since_24_11_rsmi_gives_each_job_the_card_that_cgroups_allow() {
    let cluster = Setup { constrain_devices: true, ..RSMI }.start();
    let tree = tree(&cluster, &SHUFFLED[..4]);
    let printed = assert_each_job_caps_its_card(&cluster, &tree, [144, 152, 136, 128]);
    assert_eq!(printed, ["0\n144\n", "1\n152\n", "2\n136\n", "3\n128\n"]);
    assert_sick_and_missing_cards_fail_their_node(&cluster, &tree);
}

#[test]
#[ignore = "needs root, cgroup v1, and Slurm with its rsmi plugin"]
fn since_26_05_hooks_inside_the_jobs_cgroups_find_the_card_too() {
    let cluster = Setup { constrain_devices: true, prolog_flags: "RunInJob", ..RSMI }.start();
    assert_each_job_caps_its_card(&cluster, &tree(&cluster, &SHUFFLED[..4]), [144, 152, 136, 128]);
}

#[test]
#[ignore = "needs root, and Slurm with its rsmi plugin"]
fn since_24_11_rsmi_is_in_doubt_where_the_orders_differ_and_nothing_confines_the_job() {
    let cluster = RSMI.start();
    let asking = cluster.submit("-w n1 --gres=gpu:1 --comment=gpu_power=300", "");
    assert!(!asking.await_start_or_end());
    assert!(asking.output().contains("may run on another card"), "{}", asking.output());
    cluster.start("-w n1 --gres=gpu:1", "").finish();
    assert_eq!(tree(&cluster, &SHUFFLED[..4]).watts(), IDLE);
    assert_eq!(cluster.node_states(), ["idle", "idle"]);
    cluster.shell("n1", "gpumode doctor --node n1").exits(1).says("set ConstrainDevices=yes");
}
