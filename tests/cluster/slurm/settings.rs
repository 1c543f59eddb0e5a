//! Power caps, MPS, leftover processes and energy, under real jobs.

use super::spank::WITH_PLUGIN;
use super::*;
use crate::leftover;

pub const CLIENT: &str = "nvidia-cuda-mps-control client";

pub fn start(setup: Setup, config: &str) -> Cluster {
    let cluster = setup.start();
    let mps = format!("mps.program = {:?}", install_mps(cluster.folder()));
    write(&cluster.n1.folder.join("config.toml"), format!("{config}\n{mps}"));
    cluster
}

#[track_caller]
pub fn assert_no_daemon(cluster: &Cluster) {
    cluster.assert_settles();
    assert_eq!(cluster.on_n1("ls /dev/shm | grep gpumode; pgrep -r R,S -u alice -a").stdout, "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_power_cap_is_set_and_restored_and_one_out_of_range_stops_only_the_job() {
    let cluster = start(
        WITH_PLUGIN,
        "policy.power_watts = [250, 600]\npolicy.partition.debug.default_power = 400",
    );
    cluster.n1.set(2, "power", json!({"limit": 650}));
    for (options, watts) in
        [("--gpu-power=300W", 300), ("--comment=gpu_power=80%", 560), ("-p debug", 400)]
    {
        let job = cluster.start(&format!("-w n1 --gres=gpu:1 {options}"), "srun true || exit");
        assert_eq!(cluster.n1.watts(), [700, 700, watts, 700]);
        job.finish();
        assert_eq!(cluster.n1.watts(), [700, 700, 650, 700]);
    }
    cluster
        .user("srun -w n1 --gres=gpu:1 --gpu-power=30% echo ran")
        .exits(1)
        .says("gpu_power may be 250 to 600 W");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_site_first_observes_and_then_holds_a_job_that_asks_for_nothing_under_its_ceiling() {
    let policy =
        "policy = { max_power = '70%', default_mode = 'exclusive', power_watts = [200, 700] }";
    let gres_conf = "Name=gpu File=/dev/nvidia2\nName=shard Count=2";
    let setup = Setup { gres: "gpu:1,shard:2", gres_conf, ..WITH_PLUGIN };
    let cluster = start(setup, &format!("observe = true\n{policy}"));
    let observed = cluster.submit("-w n1 --gres=shard:1 --gpu-power=700", "");
    observed.await_start();
    assert!(observed.output().contains("the GPU request has no effect"));
    assert_eq!(cluster.n1.calls("nvmlDeviceSet"), 0);

    write(&cluster.n1.folder.join("config.toml"), policy);
    let bound = cluster.start("-w n1 --gres=shard:1", "srun true || exit");
    assert_eq!((cluster.n1.watts(), cluster.n1.minors_in(S)), (vec![490, 700, 700, 700], vec![2]));
    let step = format!("srun --jobid={} --overlap --gpu_cmode=prohibited echo ran", observed.id);
    cluster.user(&step).exits(0).says("ran").says("only observes");
    observed.finish();
    assert_eq!((cluster.n1.watts()[0], cluster.n1.minors_in(S)), (490, vec![]));
    bound.finish();
    assert_eq!(cluster.n1.watts(), [700; 4]);
    cluster.assert_settles();

    // A refused job keeps its GPU until its tasks are stopped, so its ceiling is set and put back.
    let caps = || cluster.n1.calls("nvmlDeviceSetPowerManagementLimit");
    let before = caps();
    cluster.user("srun -w n1 --gres=gpu:1 --gpu-power=700 echo ran").exits(1).says("max_power");
    cluster.assert_settles();
    assert_eq!((caps() - before, cluster.n1.watts()), (2, vec![700; 4]));
}

#[test]
#[ignore = "needs root and Slurm"]
fn two_jobs_each_get_their_own_mps_daemon_as_their_owner() {
    let cluster = start(WITH_PLUGIN, "");
    let first = cluster.start("-w n1 --gres=gpu:1 --comment=gpu_mps=yes", CLIENT);
    let steps = format!(
        "{CLIENT}; srun -n1 --gres=gpu:1 {CLIENT}; cat $CUDA_MPS_PIPE_DIRECTORY/../log/control.log"
    );
    let second = cluster.start("-w n1 --gres=gpu:2 --gpu-mps", &steps);
    let [zero, one, two] = [0, 1, 2].map(uuid);
    assert_eq!(first.output(), format!("{zero}\n"));
    assert_eq!(
        second.output(),
        format!("{one}\n{two}\n{one}\nuid=61000 groups=61000 61001 gpus={one},{two}\n")
    );
    let daemons = || cluster.root("pgrep -c -f 'mps-control [s]erve'").stdout;
    assert_eq!(daemons(), "2\n");
    first.finish();
    assert_eq!(daemons(), "1\n");
    cluster.user(&format!("scancel {}", second.id)).exits(0);
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root and Slurm"]
fn mps_is_refused_beside_slurms_own() {
    let gres_conf = "Name=gpu File=/dev/nvidia[0-3]\nName=mps Count=400";
    let cluster = start(Setup { gres: "gpu:4,mps:400", gres_conf, ..WITH_PLUGIN }, "");
    cluster.user("srun -w n1 --gres=mps:50 --gpu-mps echo ran").exits(1).says("gres/mps");
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn cgroups_renumber_a_task_and_it_still_gets_its_own_gpu_from_mps_since_24_05() {
    let cluster =
        start(Setup { prolog_flags: "RunInJob", constrain_devices: true, ..WITH_PLUGIN }, "");
    let neighbour = cluster.start("-w n1 --gres=gpu:1", "");
    let ran =
        cluster.user(&format!("srun -w n1 -n2 --gpus-per-task=1 --gpu-mps -l {CLIENT} | sort"));
    assert_eq!(ran.exits(0).stdout, format!("0: {}\n1: {}\n", uuid(1), uuid(2)));
    let ran = cluster.user(
        "salloc -w n1 --gres=gpu:2 srun --gpu_cmode=shared sh -c 'cat /etc/gpumode/node.json'",
    );
    assert_eq!(ran.exits(0).stdout.matches("\"shared\"").count(), 2);
    neighbour.finish();
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_leftover_is_named_to_the_job_or_killed_or_drains_the_node() {
    let cluster = start(USUAL, "");
    let job = || cluster.user("srun -w n1 --gres=gpu:1 true");
    let configure =
        |action| write(&cluster.n1.folder.join("config.toml"), format!("leftovers = '{action}'"));
    let pid = leftover::plant(&cluster, &cluster.n1, 0, 0);
    job().exits(0).says(&format!("process {pid} (\"sleep\") of user alice is left over"));
    cluster.assert_settles();
    configure("kill");
    job().exits(0).says("ended by gpumode");
    assert!(!leftover::is_running(&cluster, &pid));
    cluster.assert_settles();

    let recycled = leftover::plant(&cluster, &cluster.n1, 0, 3);
    job().exits(0).says("does not have the GPU open");
    cluster.assert_settles();
    assert!(leftover::is_running(&cluster, &recycled));

    configure("fail");
    leftover::plant(&cluster, &cluster.n1, 0, 0);
    cluster.submit("-w n1 --gres=gpu:1 --no-requeue", "");
    wait_until("the node is drained", || cluster.node_states()[0].starts_with("dr"));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_user_can_read_their_jobs_energy_in_the_history() {
    let cluster = USUAL.start();
    let job = cluster.start("-w n1 --gres=gpu:1", "");
    cluster.n1.set(2, "energy_millijoules", 4_200_000);
    job.finish();
    cluster.shell("n1", "gpumode history --job 1").exits(0).says("4200 J, a mean of");
    let total = cluster.shell("n1", "gpumode history --totals --json").json();
    assert_eq!([&total["user"], &total["energy_joules"]], [&json!("alice"), &json!(4200.0)]);
}
