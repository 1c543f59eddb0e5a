//! Jobs with GPUs of several types, of which Slurm tells a prolog of one only.

use super::health::GATED;
use super::settings::{self, CLIENT, assert_no_daemon};
use super::spank::{WITH_PLUGIN, with_helpers};
use super::*;

const TYPES: Setup = Setup {
    gres: "gpu:a:2,gpu:b:2",
    gres_conf: "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]",
    ..WITH_PLUGIN
};
const WITHOUT_PLUGIN: Setup = Setup { gres: TYPES.gres, gres_conf: TYPES.gres_conf, ..USUAL };
const BOTH: &str = "--gres=gpu:a:1,gpu:b:1";

fn start(setup: Setup, config: &str) -> Cluster {
    with_helpers(settings::start(setup, config))
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_command_has_all_of_its_gpu_types_prepared() {
    let cluster = start(TYPES, "");
    let sbatch = format!("sbatch -Q -W -o out {BOTH} --comment=gpu_mode=shared");
    for (command, expected) in [
        (format!("{sbatch} --wrap ./modes && cat out"), "sese\n"),
        (format!("{sbatch} -N2 --wrap 'srun ./modes' && cat out"), "sese\nsese\n"),
        (format!("srun -Q -N2 {BOTH} --gpu_cmode=shared ./modes"), "sese\nsese\n"),
        ("srun -Q --gres=gpu:3 --gpu_cmode=shared ./modes | tr -d e".to_owned(), "sss\n"),
        (format!("{sbatch} --exclusive --wrap ./modes && cat out"), "ssss\n"),
        (format!("salloc -Q {BOTH} --gpu_cmode=shared srun --gres=gpu:a:1 ./modes"), "sese\n"),
        (
            format!("salloc -Q {BOTH} sh -c 'srun --gpu_cmode=prohibited ./modes; srun ./modes'"),
            "pepe\neeee\n",
        ),
    ] {
        let ran = cluster.user(&command).exits(0);
        assert_eq!(ran.stdout, expected, "{command}");
        assert!(!ran.stderr.contains("gpumode"), "{command}: {}", ran.stderr);
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_the_plugin_every_type_is_capped_and_counted() {
    for prolog_flags in ["Alloc", ""] {
        let setup = Setup { prolog_flags, ..WITHOUT_PLUGIN };
        let cluster = settings::start(setup, "policy.max_power = 300");
        let job = cluster.start(&format!("-w n1 {BOTH}"), "srun true");
        // Slurm's GPUs 0 and 2 are NVML's 2 and 0.
        assert_eq!((cluster.n1.watts(), job.output()), (vec![300, 700, 300, 700], String::new()));
        cluster.n1.edit(|node| {
            let energy = &mut node["gpus"][2]["energy_millijoules"];
            *energy = json!(energy.as_u64().unwrap_or(0) + 5_000_000);
        });
        job.finish();
        cluster.assert_settles();
        assert_eq!(cluster.n1.watts(), [700; 4]);

        let usage = cluster.shell("n1", &format!("gpumode usage --job {} --json", job.id));
        let gpus = usage.exits(0).json()["gpus"].as_array().unwrap().clone();
        let joules = |minor: u32| {
            gpus.iter().find(|gpu| gpu["minor"] == minor).unwrap()["energy_joules"].as_f64()
        };
        assert_eq!((gpus.len(), joules(0), joules(2)), (2, Some(5000.0), Some(0.0)));
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn without_the_plugin_no_job_starts_on_a_sick_card_of_its_first_type() {
    let cluster = Setup { gres: TYPES.gres, gres_conf: TYPES.gres_conf, ..GATED }.start();
    cluster.n1.set(2, "health", json!({"remap_failure": true}));
    let job = cluster.start(&format!("{BOTH} --comment=gpu_mode=shared"), "");
    assert_eq!((cluster.n1.minors_in(S), cluster.n2.minors_in(S)), (vec![], vec![0, 2]));
    job.finish();
    let reasons = cluster.root("sinfo -hR -o '%N %E'").exits(0).stdout;
    assert!(reasons.starts_with("n1 gpumode: GPU-a0b2c3d4"), "{reasons}");
}

#[test]
#[ignore = "needs root and Slurm"]
fn job_maps_name_every_type_by_nvmls_index_though_the_job_asks_for_nothing() {
    let cluster = start(TYPES, "");
    let folder = cluster.n1.folder.join("dcgm");
    write(&cluster.n1.folder.join("config.toml"), format!("usage.dcgm_exporter_dir = {folder:?}"));
    let job = cluster.start(&format!("-w n1 {BOTH}"), "");
    // Slurm's GPUs 0 and 2 are NVML's 2 and 0.
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    assert_eq!([read("0"), read("2")], [0, 2].map(|_| format!("{}\n", job.id)));
    assert_eq!(job.output(), "");
    job.finish();
    cluster.assert_settles();
    wait_until("the maps are empty", || read("0").is_empty() && read("2").is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn array_tasks_and_components_on_one_node_each_get_their_own() {
    let cluster = start(TYPES, "");
    write(&cluster.path("home/task.sh"), "#!/bin/sh\n./wait $SLURM_ARRAY_TASK_ID\n");
    cluster.user(&format!("sbatch -a 0-1 -w n1 {BOTH} --gpu_cmode=shared task.sh")).exits(0);
    ["0", "1"].into_iter().for_each(|task| cluster.await_start(task));
    assert_eq!(cluster.n1.modes(), [S; 4]);
    ["0", "1"].into_iter().for_each(|task| cluster.let_finish(task));
    cluster.assert_settles();

    let both = format!("-w n1 {BOTH} --gpu_cmode=shared : -w n2 {BOTH} --gpu_cmode=prohibited");
    write(&cluster.path("home/het.sh"), "#!/bin/sh\n./modes; srun --het-group=1 ./modes\n");
    let ran = cluster.user(&format!("sbatch -Q -W -o out {both} het.sh && cat out"));
    assert_eq!(ran.exits(0).stdout, "sese\npepe\n");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_cap_that_one_type_cannot_take_stops_the_job_and_a_default_fits_itself() {
    let policy = "policy.power_watts = [100, 700]\npolicy.partition.debug.default_power = 600";
    let cluster = start(TYPES, policy);
    // NVML's card 2 is /dev/nvidia0.
    cluster.n1.set(2, "power", json!({"limit": 400, "default": 400, "least": 100, "most": 400}));
    for (options, watts) in
        [("--gpu-power=50%", [350, 700, 200, 700]), ("-p debug", [600, 700, 400, 700])]
    {
        let job = cluster.start(&format!("-w n1 {BOTH} {options}"), "");
        assert_eq!((cluster.n1.watts(), job.output()), (watts.into(), String::new()));
        job.finish();
    }
    let job = cluster.submit(&format!("-w n1 {BOTH} --gpu-power=500"), "");
    assert_eq!(job.await_end(), "FAILED");
    assert!(job.output().contains("100 to 400 W"), "{}", job.output());
    cluster.assert_settles();
    assert_eq!(cluster.n1.watts(), [700, 700, 400, 700]);
}

fn one_daemon_serves_every_type(setup: Setup) {
    let cluster = start(setup, "");
    let job =
        cluster.start(&format!("-w n1 {BOTH} --gpu-mps"), &format!("{CLIENT}; srun {CLIENT}"));
    assert_eq!(job.output(), format!("{}\n{}\n", uuid(0), uuid(2)).repeat(2));
    assert_eq!(cluster.root("pgrep -c -f 'mps-control [s]erve'").stdout, "1\n");
    job.finish();
    for (step, minors) in [("srun", &[0, 2][..]), ("srun --gres=gpu:a:1", &[0])] {
        let ran = cluster.user(&format!("salloc -Q -w n1 {BOTH} --gpu-mps {step} {CLIENT}"));
        let uuids: String = minors.iter().map(|minor| uuid(*minor) + "\n").collect();
        assert_eq!(ran.exits(0).stdout, uuids, "{step}");
        cluster.assert_settles();
    }
    assert_no_daemon(&cluster);
}

#[test]
#[ignore = "needs root and Slurm"]
fn mps_spans_the_types() {
    one_daemon_serves_every_type(TYPES);
}

#[test]
#[ignore = "needs root, Slurm and cgroup v1"]
fn mps_spans_the_types_under_cgroups_since_24_05() {
    let setup = Setup { prolog_flags: "RunInJob", constrain_devices: true, ..TYPES };
    one_daemon_serves_every_type(setup);
}

#[test]
#[ignore = "needs root and Slurm"]
fn nothing_that_a_user_writes_adds_a_gpu_to_the_job() {
    let cluster = start(TYPES, "");
    let forged = "SLURM_JOB_GPUS=0,1,2,3 SLURM_STEP_GPUS=0,1,2,3";
    let steps = format!("{forged} srun --gres=none ./modes; {forged} srun ./modes");
    let sbatch = "sbatch -Q -W -o out -w n1 --gpu_cmode=shared";
    let ran = cluster.user(&format!("{forged} {sbatch} {BOTH} --wrap '{steps}' && cat out"));
    assert_eq!(ran.exits(0).stdout, "sese\nsese\n");
    cluster.assert_settles();

    // As if a user's list had got past slurmstepd.
    let job = cluster.start("-w n1 --gres=gpu:b:1 --gpu_cmode=shared", "");
    let step = format!("../gpumode step start --job {} --step 0 --gpus 0,1,2,3", job.id);
    cluster.on_n1(&step).says_nothing();
    assert_eq!(cluster.n1.minors_in(S), [2]);
    job.finish();

    let line = "\n     Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:a:2(IDX:0-1),gpu:b:2(IDX:2-3)\n";
    let job = cluster.start(&format!("-w n1 {BOTH} --gpu_cmode=shared -J 'name{line}'"), "");
    assert_eq!(cluster.n1.minors_in(S), [2]);
    assert!(job.output().contains("the mode of GPU 0 was not set"), "{}", job.output());
    assert!(cluster.syslog.lines().iter().any(|line| line.contains("does not show one list")));
    job.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_first_type_is_taken_over_unless_the_controller_is_spared() {
    let cluster = start(TYPES, "");
    let run = || cluster.user(&format!("srun -w n1 {BOTH} --gpu_cmode=shared ./modes")).exits(0);
    // A job that the controller does not know has missed its epilog, and is in nobody's way.
    let variables =
        "SLURMD_NODENAME=n1 SLURM_JOB_ID=901 SLURM_JOB_GPUS=0 SPANK_GPU_CMODE=prohibited";
    cluster.on_n1(&format!("{variables} ../gpumode prolog --scheduler slurm")).exits(0);
    assert_eq!(run().stdout, "sese\n");
    cluster.on_n1(&format!("{variables} ../gpumode epilog --scheduler slurm")).exits(0);
    cluster.assert_settles();

    write(&cluster.n1.folder.join("config.toml"), "slurm.spare_controller = true");
    run().says("the mode of GPU 0 was not set").says("eese\n");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_other_type_is_the_right_card_on_a_slurmd_that_cannot_detect() {
    let gres_conf = "AutoDetect=nvml\n\
                     Name=gpu Type=a File=/dev/nvidia[1,0]\nName=gpu Type=b File=/dev/nvidia[3,2]";
    let cluster = start(Setup { gres_conf, ..TYPES }, "");
    let ran = cluster.user(&format!("srun -w n1 {BOTH} --gpu_cmode=shared ./modes"));
    assert_eq!(ran.exits(0).stdout, "eses\n");
    cluster.assert_settles();
}
