//! Jobs that are submitted from inside a job or a step.

use super::settings::{self, CLIENT, assert_no_daemon};
use super::spank::{WITH_PLUGIN, with_helpers};
use super::*;

/// Each way to run the script `inner` as a new job, whose options stand for `{}`.
const SUBMISSIONS: [&str; 3] = [
    "sbatch -Q -W -o out {} inner && cat out",
    "salloc -Q {} srun ./inner",
    "env -u SLURM_JOB_ID -u SLURM_JOBID srun -Q {} ./inner",
];

fn write_script(cluster: &Cluster, name: &str, text: &str) {
    write(&cluster.path(&format!("home/{name}")), format!("#!/bin/sh\n{text}\n"));
    cluster.root(&format!("chmod 755 {name}")).exits(0);
}

/// What each submission printed, from within a job on n1 that `parent` starts.
fn submit_from(cluster: &Cluster, parent: &str, options: &str) -> String {
    let lines = SUBMISSIONS.map(|line| line.replace("{}", options));
    // srun would take its parent's placement for its own.
    let unset = "unset SLURM_JOB_NODELIST SLURM_NODELIST SLURM_CPU_BIND SLURM_CPU_BIND_LIST";
    write_script(cluster, "outer", &format!("{unset}\n{}", lines.join("\n")));
    cluster.user(parent).exits(0).stdout
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_gets_its_own_options_and_none_of_its_parents() {
    let cluster = with_helpers(settings::start(WITH_PLUGIN, "policy.power_watts = [200, 700]"));
    let state = "gpumode status | grep -cE '300 ?W|mps'; ./modes";
    write_script(&cluster, "inner", state);
    let all = "-w n1 --gres=gpu:1 --gpu-mode=exclusive --gpu-power=300 --gpu-mps";
    for parent in [
        format!("sbatch -Q -W -o outer.out {all} outer && cat outer.out"),
        format!("salloc -Q {all} ./outer"),
        format!("srun {all} ./outer"),
    ] {
        let printed =
            submit_from(&cluster, &parent, "-w n2 --gres=gpu:1 --comment=gpu_mode=shared");
        assert_eq!(printed, "0\nseee\n".repeat(3), "{parent}");
    }
    let parent =
        "salloc -Q -w n1 --gres=gpu:1 --gpu_cmode=shared srun --gpu_cmode=prohibited ./outer";
    assert_eq!(submit_from(&cluster, parent, "-w n2 --gres=gpu:1"), "0\neeee\n".repeat(3));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_reaches_its_own_daemon_or_none_and_a_users_own_pipe_stays() {
    // Slurm then leaves an inherited CUDA_VISIBLE_DEVICES as it is.
    let gres_conf = "Name=gpu File=/dev/nvidia[0-3] Flags=no_gpu_env";
    let cluster = settings::start(Setup { gres_conf, ..USUAL }, "");
    let parent = "srun -w n1 --gres=gpu:1 --comment=gpu_mps=yes ./outer";
    write_script(&cluster, "inner", "echo \"[$CUDA_MPS_PIPE_DIRECTORY$CUDA_VISIBLE_DEVICES]\"");
    for options in ["-w n1 --gres=gpu:1", "-w n2 --gres=none"] {
        assert_eq!(submit_from(&cluster, parent, options), "[]\n".repeat(3));
    }
    let own = "CUDA_MPS_PIPE_DIRECTORY=/tmp/mine srun -w n1 --gres=gpu:1 ./outer";
    assert_eq!(submit_from(&cluster, own, "-w n1 --gres=gpu:1"), "[/tmp/mine]\n".repeat(3));

    write_script(&cluster, "inner", CLIENT);
    let printed = submit_from(&cluster, parent, "-w n1 --gres=gpu:3 --comment=gpu_mps=yes");
    assert_eq!(printed, format!("{}\n{}\n{}\n", uuid(1), uuid(2), uuid(3)).repeat(3));
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_batch_job_from_a_step_is_told_of_its_own_gpu_types() {
    let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]";
    let cluster = Setup { gres: "gpu:a:2,gpu:b:2", gres_conf, ..USUAL }.start();
    write(&cluster.n2.folder.join("config.toml"), "slurm.spare_controller = true");
    let from_step = |gres| {
        let inner = format!("-w n2 --gres={gres} --comment=gpu_mode=shared --wrap true");
        cluster.user(&format!("srun -w n1 --gres=gpu:a:2 sbatch -Q -W -o out {inner} && cat out"))
    };
    from_step("gpu:a:1,gpu:b:1").says("the mode of GPU 0 was not set");
    from_step("gpu:b:1").says_nothing();
    cluster.assert_settles();
}
