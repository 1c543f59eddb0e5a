//! slurmd finds the GPUs itself, in the files of NVIDIA's kernel module.

use super::cgroups::{CONSTRAINED, OPENABLE, cards_given};
use super::*;

const NVIDIA: Setup = Setup {
    gres: "gpu:a100:4",
    gres_conf: "AutoDetect=nvidia",
    record_hooks: true,
    prepare: lay_out_kernel_files,
    ..CONSTRAINED
};
const FULL: Setup = Setup { gres_conf: "AutoDetect=full", ..NVIDIA };
const DYNAMIC: Setup = Setup { dynamic_nodes: true, gres: "", gres_conf: "", ..NVIDIA };

/// Describes the simulated cards, whose minor numbers are not in PCI order.
pub fn lay_out_kernel_files(folder: &Path) {
    let node: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("n1/node.json")).unwrap()).unwrap();
    // Slurm rejects CPUs that do not fit the node's made-up sockets, and maps a dynamic node's otherwise.
    let all_cpus = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let cpus = if folder.join("etc/n1.dynamic").exists() { "0\n" } else { &all_cpus };
    for gpu in node["gpus"].as_array().unwrap() {
        let [name, uuid, pci] = ["name", "uuid", "pci"].map(|field| gpu[field].as_str().unwrap());
        // NVML's domain has eight digits, and the kernel's has four.
        let (pci, minor) = (pci[4..].to_lowercase(), &gpu["minor"]);
        let information = format!(
            "Model: \t\t {name}\nIRQ:   \t\t 90\nGPU UUID: \t {uuid}\nBus Type: \t PCIe\n\
             Bus Location: \t {pci}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
        );
        for (file, text) in [
            (format!("proc/driver/nvidia/gpus/{pci}/information"), &*information),
            (format!("sys/bus/pci/drivers/nvidia/{pci}/local_cpulist"), cpus),
            (format!("sys/bus/pci/drivers/nvidia/{pci}/vendor"), "0x10de\n"),
        ] {
            let path = folder.join("kernel").join(file);
            make_folder(path.parent().unwrap());
            write(&path, text);
        }
    }
}

fn cards_go_in_device_file_order(setup: Setup, scenario: &str) -> Cluster {
    let cluster = setup.start();
    assert_eq!(cards_given(&cluster, 4), [0, 1, 2, 3]);
    cluster.job("2").capture(scenario);
    cluster
}

/// A shard has no UUID, so the hooks get only a number. Returns what the job printed: the cards that
/// it may open, or why it was refused.
fn run_a_shard_job(setup: Setup, scenario: &str) -> String {
    let cluster = setup.start();
    let neighbour = cluster.start("-w n1 --gres=gpu:1", "");
    let job = cluster.submit("-w n1 --gres=shard:1 --comment=gpu_mode=shared", OPENABLE);
    let expected = if job.await_start_or_end() { vec![1] } else { vec![] };
    assert_eq!(cluster.n1.minors_in(S), expected, "{}", job.output());
    cluster.let_finish(&job.id);
    job.await_end();
    job.capture(scenario);
    if !setup.dynamic_nodes {
        let said = cluster.shell("n1", "gpumode doctor --node n1").says("Errors: 0.").stdout;
        assert_eq!(said.contains("job gets only a number"), expected.is_empty(), "{said}");
    }
    cluster.user("srun -w n1 --gres=shard:1 true").exits(0);
    neighbour.finish();
    cluster.assert_settles();
    job.output()
}

/// The order depends on whether slurmd has NVML, which no hook is told. The advice must work.
fn a_shard_job_is_refused_until_the_order_is_configured(setup: Setup, scenario: &str) {
    let output = run_a_shard_job(setup, scenario);
    assert!(output.contains("request refused") && output.contains("slurm.gpu_order"), "{output}");
    let prepare = |folder: &Path| {
        lay_out_kernel_files(folder);
        let order = format!("slurm.gpu_order = {:?}", [0, 1, 2, 3].map(uuid));
        write(&folder.join("n1/config.toml"), order);
    };
    assert_eq!(run_a_shard_job(Setup { prepare, ..setup }, scenario), "1\n");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_24_11_autodetect_nvidia_gives_the_cards_that_cgroups_allow() {
    let cluster = cards_go_in_device_file_order(NVIDIA, "autodetect-nvidia");
    let name = if release() < (25, 11) { "1".to_owned() } else { uuid(1) };
    for hook in ["prolog_slurmd", "epilog_slurmd"] {
        assert_eq!(cluster.job("2").variable(hook, "CUDA_VISIBLE_DEVICES"), [&*name]);
    }
    cluster.shell("n1", "gpumode doctor --node n1").exits(0).says("Errors: 0. Warnings: 0.");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_26_05_autodetect_full_gives_the_cards_that_cgroups_allow() {
    let cluster = cards_go_in_device_file_order(FULL, "autodetect-full");
    cluster.shell("n1", "gpumode doctor --node n1").exits(0).says("Errors: 0. Warnings: 0.");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_26_05_a_dynamic_node_without_gres_conf_gives_the_cards_that_cgroups_allow() {
    let cluster = cards_go_in_device_file_order(DYNAMIC, "dynamic");
    let doctor = cluster.shell("n1", "gpumode doctor --node n1").exits(0).says("by UUID");
    doctor.says("taken for a dynamic one").says("Errors: 0. Warnings: 1.");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_24_11_a_dynamic_node_with_gres_conf_gives_the_cards_that_cgroups_allow() {
    let gres_conf = "Name=gpu File=/dev/nvidia[3,1,0,2]";
    let cluster = Setup { gres: "gpu:4", gres_conf, ..DYNAMIC }.start();
    assert_eq!(cards_given(&cluster, 4), [3, 1, 0, 2]);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_24_11_a_shard_under_autodetect_nvidia_is_the_card_that_cgroups_allow() {
    let setup = Setup { gres: "gpu:a100:4,shard:8", ..NVIDIA };
    assert_eq!(run_a_shard_job(setup, "autodetect-nvidia-shard"), "1\n");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_26_05_a_shard_under_autodetect_full_changes_no_card_that_cgroups_bar() {
    let setup = Setup { gres: "gpu:a100:4,shard:8", ..FULL };
    a_shard_job_is_refused_until_the_order_is_configured(setup, "autodetect-full-shard");
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn since_26_05_a_shard_on_a_dynamic_node_changes_no_card_that_cgroups_bar() {
    let setup = Setup { gres: "shard:8", ..DYNAMIC };
    a_shard_job_is_refused_until_the_order_is_configured(setup, "dynamic-shard");
}
