//! With `ConstrainDevices=yes` the kernel knows which card Slurm gave a job. That is the oracle
//! here: the card whose mode changes must be the one that the job may open.

use std::fs;
use std::path::Path;

use super::*;

pub const CONSTRAINED: Setup = Setup { constrain_devices: true, ..USUAL };
pub const OPENABLE: &str =
    r#"for n in 0 1 2 3; do if [ -r /dev/nvidia$n ]; then echo $n; fi; done"#;

/// Fills n1 with one-GPU jobs, and returns their cards in the order in which Slurm gave them out.
pub fn cards_given(cluster: &Cluster, count: usize) -> Vec<u32> {
    let mut cards = Vec::new();
    for _ in 0..count {
        let before = cluster.n1.minors_in(S);
        let job = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mode=shared", OPENABLE);
        let mut changed = cluster.n1.minors_in(S);
        changed.retain(|minor| !before.contains(minor));
        // Slurm bars only the devices that it manages, so the job may open others too.
        assert_eq!(changed.len(), 1, "job {}", job.id);
        cards.push((changed[0], job.output()));
    }
    for (card, _) in &cards {
        let openers = cards.iter().filter(|(_, openable)| openable.contains(&card.to_string()));
        assert_eq!(openers.map(|(own, _)| own).collect::<Vec<_>>(), [card], "{cards:?}");
    }
    cluster.user("scancel -u alice").exits(0);
    cluster.assert_settles();
    cards.into_iter().map(|(card, _)| card).collect()
}

/// Debian's slurmd has no NVML, but takes what it would have detected from this file, and then
/// merges and sorts it as usual.
pub fn detect_gpus(folder: &Path) {
    let line = |(index, minor): (usize, &u32)| {
        let links: Vec<&str> =
            (0..4).map(|other| if other == index { "-1" } else { "0" }).collect();
        format!(
            "nvidia_a100-sxm4-40gb|8|0-7|{}|/dev/nvidia{minor}|(null)|nvidia_gpu_env\n",
            links.join(",")
        )
    };
    write(
        &folder.join("etc/fake_gpus.conf"),
        MINORS.iter().enumerate().map(line).collect::<String>(),
    );
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn files_count_in_the_order_written() {
    let gres_conf =
        "NodeName=n[1-2] Name=gpu File=/dev/nvidia[3,0]\nnodename=n1,n2 NAME=gpu file=/dev/nvidia2";
    assert_eq!(
        cards_given(&Setup { gres: "gpu:3", gres_conf, ..CONSTRAINED }.start(), 3),
        [3, 0, 2]
    );
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn slurm_conf_reorders_and_cuts_gres_conf() {
    let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    assert_eq!(
        cards_given(&Setup { gres: "gpu:b:1,gpu:a:2", gres_conf, ..CONSTRAINED }.start(), 3),
        [2, 0, 1]
    );
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn autodetect_sorts_the_cards_as_nvml_does() {
    let setup = Setup {
        gres: "gpu:a100:4",
        gres_conf: "AutoDetect=nvml",
        prepare: detect_gpus,
        ..CONSTRAINED
    };
    assert_eq!(cards_given(&setup.start(), 4), MINORS);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn autodetect_with_files_sorts_them_only_if_slurmd_can_detect() {
    let setup =
        Setup { gres_conf: "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", ..CONSTRAINED };
    assert_eq!(cards_given(&Setup { prepare: detect_gpus, ..setup }.start(), 4), MINORS);
    assert_eq!(cards_given(&setup.start(), 4), [0, 1, 2, 3]);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn a_mig_instance_is_skipped_and_the_gpu_after_it_is_found() {
    let gres_conf = "Name=gpu Type=mig MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[0-1]\n\
                     Name=gpu Type=mig MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[2-3]\n\
                     Name=gpu Type=whole File=/dev/nvidia[1-3]";
    let prepare = |folder: &Path| {
        (CONSTRAINED.prepare)(folder);
        for node in ["n1", "n2"] {
            Gpus { folder: folder.join(node) }.set(2, "mig", ["3g.20gb"; 2].as_slice());
        }
    };
    let cluster =
        Setup { gres: "gpu:mig:2,gpu:whole:3", gres_conf, prepare, ..CONSTRAINED }.start();
    let on_mig = cluster.start("-w n1 --gres=gpu:mig:2 --comment=gpu_mode=shared", "");
    assert!(on_mig.output().contains("it is a MIG instance"));
    assert_eq!(cards_given(&cluster, 3), [1, 2, 3]);
}

/// Slurm 22.05 has no `PrologFlags=RunInJob`. This has its effect on every release: the hooks join a device
/// cgroup that bars every GPU but the job's.
fn run_hooks_in_a_cgroup(folder: &Path) {
    detect_gpus(folder);
    let gpumode = folder.join("gpumode").display().to_string();
    let script = format!(
        r#"#!/bin/sh -e
        group=/sys/fs/cgroup/devices/slurm_$SLURMD_NODENAME/hook-$SLURM_JOB_ID
        /bin/mkdir -p $group
        position=0
        for minor in 2 3 0 1; do
            [ $position = $SLURM_JOB_GPUS ] || echo "c 60:$minor rwm" >$group/devices.deny
            position=$((position + 1))
        done
        echo $$ >$group/cgroup.procs
        {gpumode} status >>{gpumode}.seen
        exec {gpumode}"#
    );
    write(&folder.join("gpumode.sh"), script);
    chmod(&folder.join("gpumode.sh"), 0o755);
    let mut conf = fs::read_to_string(folder.join("etc/site.conf")).unwrap();
    for hook in ["\nProlog", "\nEpilog"] {
        conf = conf.replace(&format!("{hook}={gpumode}"), &format!("{hook}={gpumode}.sh"));
    }
    write(&folder.join("etc/site.conf"), conf);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn hooks_inside_a_device_cgroup_find_the_card_that_nvml_renumbers() {
    let cluster =
        Setup { gres_conf: "AutoDetect=nvml", prepare: run_hooks_in_a_cgroup, ..CONSTRAINED }
            .start();
    assert_eq!(cards_given(&cluster, 4), MINORS);
    assert!(
        fs::read_to_string(cluster.path("gpumode.seen")).unwrap().contains("\n0    /dev/nvidia1")
    );
}
