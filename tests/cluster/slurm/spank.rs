//! The plugin, built as a site builds it, for jobs and for their steps.

use std::process::Command;

use super::*;

pub const WITH_PLUGIN: Setup = Setup { prepare: install_plugin, ..USUAL };
/// Prints the modes of /dev/nvidia0 to 3, by their first letters.
const MODES: &str =
    "gpumode status | grep /dev/ | sort -k2 | awk '{printf \"%.1s\", $6} END {print \"\"}'";

pub fn install_plugin(folder: &Path) {
    let mut setup = Command::new(folder.join("gpumode"));
    Ran::from(setup.args(["setup", "slurm", "--dir"]).arg(folder.join("plugin")).output().unwrap())
        .exits(0);
    let mut make = Command::new("make");
    make.arg("-C").arg(folder.join("plugin/slurm/spank")).args(["install", "CFLAGS=-Werror"]);
    Ran::from(make.arg(format!("PLUGIN_DIR={}", folder.display())).output().unwrap()).exits(0);
    let conf = fs::read_to_string(folder.join("plugin/slurm/spank/plugstack.conf")).unwrap();
    write(
        &folder.join("etc/plugstack.conf"),
        conf.replace("/usr/local/lib/slurm", folder.to_str().unwrap()),
    );
}

fn start(setup: Setup) -> Cluster {
    with_helpers(setup.start())
}

/// Puts the scripts `modes` and `wait` into the user's home.
pub fn with_helpers(cluster: Cluster) -> Cluster {
    write(&cluster.path("home/modes"), format!("#!/bin/sh\n{MODES}\n"));
    // A task that waits to be let go. Jobs wait on the same files, so its name must not be the id
    // of a job that does.
    write(
        &cluster.path("home/wait"),
        "#!/bin/sh\n: >started-$1\nuntil [ -e finish-$1 ]; do sleep 0.1; done\n",
    );
    cluster.root("chmod 755 modes wait").exits(0);
    cluster
}

fn every_command_reaches_every_node(setup: Setup) {
    let cluster = start(setup);
    write(&cluster.path("home/lines.sh"), "#!/bin/sh\n#SBATCH --gpu_cmode=shared\nsrun ./modes\n");
    for command in [
        "srun -N2 --gres=gpu:2 --gpu_cmode=shared ./modes",
        "srun -N2 --gres=gpu:2 --gpu-mode Default ./modes",
        "salloc -N2 --gres=gpu:2 --gpu_cmode=shared srun ./modes",
        "sbatch -Q -W -o out -N2 --gres=gpu:2 --gpu-mode=shared --wrap 'srun ./modes' && cat out",
        "sbatch -Q -W -o out -N2 --gres=gpu:2 lines.sh && cat out",
    ] {
        assert_eq!(cluster.user(command).exits(0).stdout, "ssee\nssee\n", "{command}");
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_command_reaches_every_node_with_alloc() {
    every_command_reaches_every_node(WITH_PLUGIN);
}

#[test]
#[ignore = "needs root and Slurm"]
fn every_command_reaches_every_node_without_alloc() {
    every_command_reaches_every_node(Setup { prolog_flags: "", ..WITH_PLUGIN });
}

#[test]
#[ignore = "needs root and Slurm"]
fn help_shows_the_options_and_a_bad_value_fails_at_once_without_the_binary() {
    let cluster = WITH_PLUGIN.start();
    fs::remove_file(cluster.path("gpumode")).unwrap();
    for (command, job) in [("srun", "true"), ("sbatch", "--wrap true"), ("salloc", "true")] {
        let help = cluster
            .user(&format!("{command} --help"))
            .says("--gpu_cmode=MODE")
            .says("--gpu-mode=MODE");
        help.says("--gpu-power=CAP").says("--gpu-mps");
        for (option, complaint) in [
            (
                "--gpu_cmode=sharde",
                "\"sharde\" is not a GPU mode; use shared, exclusive or prohibited",
            ),
            ("--gpu-mode=", "use shared, exclusive or prohibited"),
            ("--gpu-power=%n", "not a power cap such as 300, 300W or 80%"),
            ("--gpu-mps=maybe", "neither yes nor no"),
        ] {
            assert_ne!(
                cluster.user(&format!("{command} {option} {job}")).says(complaint).status,
                Some(0)
            );
        }
    }
    assert_eq!(cluster.root("squeue -h -t all").stdout, "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_plugin_takes_every_word_that_the_binary_takes() {
    let cluster = WITH_PLUGIN.start();
    let modes =
        "shared Default normal 0 exclusive EXCLUSIVE-PROCESS 3 exclusive_thread 1 prohibited 2";
    let each = |option, words| {
        format!(
            "for word in {words}; do sbatch --test-only {option}=$word --wrap true || exit; done"
        )
    };
    cluster.user(&each("--gpu_cmode", modes)).exits(0);
    cluster.user(&each("--gpu-power", "300 300W 300w 80%")).exits(0);
    cluster.user(&each("--gpu-mps", "yes On true 1 no off false 0")).exits(0);
}

#[test]
#[ignore = "needs root and Slurm"]
fn eight_ranks_start_nvml_twice_and_the_first_to_exit_changes_nothing() {
    let cluster = start(WITH_PLUGIN);
    cluster.n1.set(0, "mode", P);
    let ranks = "[ $SLURM_PROCID = 0 ] && echo $$ >first || ./wait $SLURM_PROCID";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            cluster
                .user(&format!("srun -w n1 -n8 --gres=gpu:4 --gpu_cmode=shared sh -c '{ranks}'"))
                .exits(0)
        });
        (1..8).for_each(|rank| cluster.await_start(&rank.to_string()));
        wait_until("the first rank is gone", || {
            cluster.root("[ -s first ] && ! [ -e /proc/$(cat first) ]").status == Some(0)
        });
        assert_eq!(cluster.n1.modes(), [S; 4]);
        (1..8).for_each(|rank| cluster.let_finish(&rank.to_string()));
    });
    cluster.job("1").await_end();
    // Each has its own earlier mode back, and not a constant.
    assert_eq!(cluster.n1.modes(), [P, E, E, E]);
    assert_eq!((cluster.n1.calls(INIT), cluster.n1.calls(SET)), (2, 8));
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_option_does_not_fail_a_job_or_a_step_without_gpus() {
    let cluster = WITH_PLUGIN.start();
    cluster.user("srun --gpu_cmode=shared --gpu-power=300 --gpu-mps true").says_nothing();
    cluster.user("salloc -Q srun --gpu_cmode=shared true").says_nothing();
    assert_eq!(cluster.n1.calls("") + cluster.n2.calls(""), 0);
    cluster.user("salloc -Q --gres=gpu:1 srun --gres=none --gpu_cmode=shared true").says_nothing();
    assert_eq!(cluster.n1.calls(SET) + cluster.n2.calls(SET), 0);
    cluster.assert_settles();
}

fn a_step_has_its_own_mode_on_its_own_gpus(setup: Setup) {
    let cluster = start(setup);
    let steps = "srun --gres=gpu:1 --gpu-mode=prohibited ./modes; srun ./modes; \
                 srun --export=NONE --gpu_cmode=exclusive /bin/sh -c \"PATH=$PATH ./modes\"; srun ./modes";
    let ran =
        cluster.user(&format!("salloc -w n1 --gres=gpu:2 --gpu_cmode=shared sh -c '{steps}'"));
    assert_eq!(ran.exits(0).stdout, "psee\nssee\neeee\nssee\n");
    cluster.assert_settles();
    // Without Alloc the first step runs the Prolog, which must not take its mode for the job's.
    let ran = cluster
        .user("salloc -N2 --gres=gpu:1 sh -c 'srun --gpu_cmode=shared ./modes; srun ./modes'");
    assert_eq!(ran.exits(0).stdout, "seee\nseee\neeee\neeee\n");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_step_has_its_own_mode_with_alloc() {
    a_step_has_its_own_mode_on_its_own_gpus(WITH_PLUGIN);
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_step_has_its_own_mode_without_alloc() {
    a_step_has_its_own_mode_on_its_own_gpus(Setup { prolog_flags: "", ..WITH_PLUGIN });
}

#[test]
#[ignore = "needs root and Slurm"]
fn of_overlapping_steps_the_most_permissive_is_in_force() {
    let cluster = start(WITH_PLUGIN);
    let step = |name, option| {
        format!(
            "(until [ -e go-{name} ]; do sleep 0.1; done; srun --overlap {option} ./wait {name}) &"
        )
    };
    let steps = [
        step("a", "--gpu_cmode=prohibited"),
        step("b", "--gpu_cmode=shared"),
        step("c", ""),
        step("d", "--gpu_cmode=prohibited"),
    ];
    let job = cluster.start("-w n1 --gres=gpu:1", &steps.join("\n"));
    let mode = || cluster.n1.modes()[2].clone();
    for (name, expected) in [("a", P), ("c", E), ("b", S), ("d", S)] {
        write(&cluster.path(&format!("home/go-{name}")), "");
        cluster.await_start(name);
        assert_eq!(mode(), expected, "once {name} has begun");
    }
    wait_until("the last step is told", || {
        job.output().contains("is in shared mode, not prohibited: another step")
    });
    for (names, expected) in [(&["a", "b"][..], E), (&["c"], P), (&["d"], E)] {
        names.iter().for_each(|name| cluster.let_finish(name));
        wait_until("the step's end has had its effect", || mode() == expected);
    }
    job.finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_refused_or_failed_step_stops_alone_and_drains_nothing() {
    let cluster = start(WITH_PLUGIN);
    write(
        &cluster.n1.folder.join("config.toml"),
        "policy.allowed_modes = ['shared', 'exclusive']\npolicy.partition.debug.allowed_modes = ['prohibited']",
    );
    let in_job = |step: &str| {
        cluster
            .user(&format!("salloc -w n1 --gres=gpu:1 sh -c '{step} echo ran; srun ./modes'"))
            .exits(0)
    };
    let refused = in_job("SLURM_JOB_PARTITION=debug srun --gpu_cmode=prohibited")
        .says("gpu_mode may be shared or exclusive");
    assert_eq!(refused.stdout, "eeee\n");
    assert_eq!(in_job("srun --gpu-power=300").says("belongs to the whole job").stdout, "eeee\n");
    cluster.n1.quirk(SET, None, json!({"fail": "unknown"}));
    assert_eq!(in_job("srun --gpu_cmode=shared").says("cannot set").stdout, "eeee\n");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_step_cannot_reach_another_jobs_gpu_and_a_cancelled_one_is_undone() {
    let cluster = start(WITH_PLUGIN);
    let neighbour = cluster.start("-w n1 --gres=gpu:1 --gpu_cmode=prohibited", "");
    let forged = "SLURM_STEP_GPUS=0 SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=0 srun --gpu_cmode=shared ./wait step &";
    let job = cluster.start("-w n1 --gres=gpu:1", forged);
    cluster.await_start("step");
    assert_eq!((cluster.n1.minors_in(P), cluster.n1.minors_in(S)), (vec![0], vec![1]));
    cluster.user(&format!("scancel {}.0", job.id)).exits(0);
    wait_until("the job's own mode is back", || cluster.n1.minors_in(S).is_empty());
    let from_outside = cluster.user(&format!("srun --jobid={} --gpu_cmode=shared ./modes", job.id));
    assert_eq!(from_outside.exits(0).stdout, "psee\n");
    [neighbour, job].iter().for_each(Job::finish);
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_job_submitted_from_a_job_may_use_the_other_spelling() {
    let cluster = start(WITH_PLUGIN);
    write(&cluster.path("home/inner.sh"), "#!/bin/sh\nsrun ./modes\n");
    let inner = "sbatch -Q -W -o out -w n2 --gres=gpu:1 --gpu_cmode=prohibited inner.sh";
    cluster.user(&format!("salloc -w n1 --gres=gpu:1 --gpu-mode=shared {inner}")).exits(0);
    assert_eq!(cluster.user("cat out").stdout, "peee\n");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn each_component_of_a_heterogeneous_job_keeps_its_own_mode() {
    let cluster = start(WITH_PLUGIN);
    write(
        &cluster.path("home/both.sh"),
        "#!/bin/sh\nsrun --het-group=0 ./modes\nsrun --het-group=1 ./modes\n",
    );
    for (first, second, expected) in [
        ("--gpu_cmode=shared", "--gpu-mode=prohibited", "seee\npeee\n"),
        ("", "--gpu_cmode=shared", "eeee\nseee\n"),
    ] {
        let submit = format!(
            "sbatch -Q -W -o out -w n1 --gres=gpu:1 {first} : -w n2 --gres=gpu:1 {second} both.sh"
        );
        assert_eq!(cluster.user(&format!("{submit} && cat out")).exits(0).stdout, expected);
        cluster.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_steps_hook_that_is_killed_or_stopped_with_the_step_is_run_again() {
    let cluster = start(WITH_PLUGIN);
    write(&cluster.n1.folder.join("config.toml"), "timeout_seconds = 600");
    let job = cluster.start(
        "-w n1 --gres=gpu:1",
        "for step in killed stopped; do srun --gpu_cmode=shared ./wait $step; done &",
    );
    for (step, signal) in [("killed", "KILL"), ("stopped", "STOP")] {
        cluster.await_start(step);
        let sets = cluster.n1.calls(SET);
        cluster.n1.quirk(SET, None, "hang");
        cluster.let_finish(step);
        wait_until("the step's end hangs", || cluster.n1.calls(SET) > sets);
        cluster.n1.mend();
        cluster.root(&format!("kill -{signal} $(pgrep -o -f 'gpumode [s]tep end')")).exits(0);
        wait_until("it has been run again", || {
            cluster.syslog.lines().iter().any(|line| line.contains("step-end"))
        });
    }
    assert_eq!(cluster.n1.modes(), [E; 4]);
    job.finish();
    cluster.assert_settles();
}
