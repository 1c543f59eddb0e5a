//! SIGKILL at every driver call and every write, and many hooks at once.

use std::fs;
use std::process::Command;

use crate::mps;
use crate::node::*;

const PROLOG: &str = "prolog --job 1 --gpus 0,1 --request gpu_mode=shared,gpu_power=300";
const CAPS: &str = "policy.power_watts = [200, 700]";

/// Runs `before`, the `victim` killed at its first step, and `after`; then the same for its second
/// step, and so on until it ends by itself.
fn at_every_step(node: &Node, before: impl Fn(), victim: impl Fn() -> Command, after: impl Fn()) {
    let calls = std::cell::Cell::new(0);
    let counted_victim = || {
        calls.set(node.calls(""));
        victim()
    };
    let count_calls = || {
        calls.set(node.calls("") - calls.get());
        after();
    };
    let (steps, calls) = (count_steps(node, before, counted_victim, count_calls, 0), calls.get());
    assert!(steps > calls && calls > 0, "{steps} steps cannot cover {calls} calls");
}

/// Does what [`at_every_step`] says for a `victim` that ends by itself with `status`.
pub fn count_steps(
    node: &Node,
    before: impl Fn(),
    victim: impl Fn() -> Command,
    after: impl Fn(),
    status: i32,
) -> usize {
    let (tripwire, tripped) = (node.path("tripwire.so"), node.path("tripped"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&tripwire);
    run(compile.arg(repository("tests/support/tripwire.c")).arg("-ldl")).says_nothing();
    let mut step = 0;
    loop {
        step += 1;
        before();
        let mut victim = victim();
        let preloaded =
            victim.get_envs().filter(|(name, _)| *name == "LD_PRELOAD").flat_map(|(_, it)| it);
        let libraries =
            Vec::from_iter([tripwire.as_os_str()].into_iter().chain(preloaded)).join(" ".as_ref());
        let ran = run(victim
            .env("LD_PRELOAD", libraries)
            .env("TRIPWIRE", step.to_string())
            .env("TRIPPED", &tripped));

        eprintln!("after a kill at step {step}");
        after();
        if node.files_in("spool").iter().any(|path| path.extension().unwrap() == "draft") {
            assert!(
                !node.run("recover").exits(0).stdout.contains("GPU-"),
                "only a draft was to be left"
            );
        }
        node.assert_pristine();
        if fs::remove_file(&tripped).is_err() {
            ran.exits(status);
            return step;
        }
        assert_eq!(ran.status, None);
    }
}

/// A limit that a killed `set` has left behind must not be taken for someone else's.
#[test]
fn a_change_of_a_pinned_ceiling_that_is_killed_strands_no_limit() {
    for words in ["--power 500", "--clear"] {
        let node = node();
        at_every_step(
            &node,
            || drop(node.run("set --gpus 0 --power 300").exits(0)),
            || node.command(&format!("set --gpus 0 {words}")),
            || drop(node.run("set --gpus 0 --clear").exits(0)),
        );
    }
}

fn node() -> Node {
    let node = Node::new();
    node.configure(CAPS);
    node
}

#[test]
fn a_killed_prolog_is_undone_by_its_epilog() {
    let node = node();
    at_every_step(&node, || {}, || node.command(PROLOG), || node.epilog(1).says_nothing());
}

#[test]
fn a_prolog_killed_while_taking_over_is_undone_by_the_next_job() {
    let node = node();
    let missed_epilog = || {
        node.run("prolog --job 0 --gpus 0,1 --request gpu_mode=prohibited,gpu_power=500")
            .says_nothing()
    };
    at_every_step(
        &node,
        missed_epilog,
        || node.command(PROLOG),
        || {
            node.prolog(2, "0,1", "").exits(0);
            assert_eq!((node.modes(), node.watts()), (vec![E.to_owned(); 4], vec![700; 4]));
            node.epilog(2).says_nothing();
        },
    );
}

#[test]
fn a_killed_epilog_is_finished_by_recover() {
    let node = node();
    let recover = || drop(node.run("recover --job 1").exits(0));
    at_every_step(
        &node,
        || node.run(PROLOG).says_nothing(),
        || node.command("epilog --job 1"),
        recover,
    );
}

#[test]
fn a_job_whose_epilog_is_killed_counts_once_for_each_gpu() {
    let (node, job) = (node(), std::cell::Cell::new(0));
    let start = || {
        job.set(job.get() + 1);
        node.prolog(job.get(), "0,1", S).says_nothing();
    };
    let count = || {
        node.run(&format!("recover --job {}", job.get())).exits(0);
        let is_timed = |entry: &&serde_json::Value| entry["usage"]["seconds"].is_number();
        let timed = node.history().iter().filter(is_timed).count() as u32;
        let total = node.run("history --totals --json").json();
        assert_eq!([&total["jobs"], &total["untimed"]], [job.get(), 2 * job.get() - timed]);
    };
    at_every_step(&node, start, || node.command(&format!("epilog --job {}", job.get())), count);
}

#[test]
fn a_killed_step_or_set_loses_nothing() {
    let node = node();
    let job = node.slurm_job(1, "0,1");
    let step = || node.command("step start --job 1 --step 0 --gpus 0,1 --mode shared");
    at_every_step(&node, || job.prolog().says_nothing(), step, || job.epilog().says_nothing());
    let clear = || drop(node.run("set --gpus all --clear").exits(0));
    at_every_step(&node, || {}, || node.command("set --gpus 0,1 --mode shared"), clear);
    let pin = || drop(node.run("set --gpus 0,1 --mode shared").exits(0));
    at_every_step(&node, pin, || node.command("set --gpus 0,1 --clear"), clear);
}

#[test]
fn a_killed_hook_leaves_no_mps_daemon_behind() {
    let node = mps::node("");
    let job = mps::job(&node, 1, "0");
    let hook = |stage: &str| {
        let mut hook = node.command(stage);
        hook.envs(job.variables.clone());
        hook
    };
    let tidy_up = || {
        job.epilog().says_nothing();
        node.run("recover").exits(0);
        let daemon = node.path("nvidia-cuda-mps-control").into_os_string().into_encoded_bytes();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut commands =
            processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
        assert!(
            !commands.any(|command| command.split(|byte| *byte == 0).any(|word| word == daemon))
        );
        assert_eq!(fs::read_dir(node.path("mps")).into_iter().flatten().count(), 0);
    };
    at_every_step(&node, || {}, || hook("prolog"), tidy_up);
    at_every_step(&node, || job.prolog().says_nothing(), || hook("epilog"), tidy_up);
}

#[test]
fn sixty_four_hooks_at_once_on_sixteen_gpus_lose_no_update() {
    let node = Node::with_minors(&Vec::from_iter(0..16));
    node.configure("shared_gpus = true\ntimeout_seconds = 600");
    let mut random = fastrand::Rng::with_seed(16);
    let mut any_job = |_| {
        let mut gpus = random.choose_multiple(0..16, 3);
        random.shuffle(&mut gpus);
        (gpus, random.usize(..3))
    };
    let jobs: Vec<(Vec<u32>, usize)> = (0..96).map(&mut any_job).collect();
    let modes = [P, E, S];
    let prolog = |id: usize| {
        let gpus: Vec<String> = jobs[id].0.iter().map(u32::to_string).collect();
        format!("prolog --job {id} --gpus {} --request {}", gpus.join(","), modes[jobs[id].1])
    };
    let epilog = |id: usize| format!("epilog --job {id}");

    let mixed = (0..32).flat_map(|id| [epilog(id), prolog(id + 64)]);
    let rounds: [(Vec<String>, _); 3] = [
        ((0..64).map(prolog).collect(), 0..64),
        (mixed.collect(), 32..96),
        ((32..96).map(epilog).collect(), 0..0),
    ];
    for (hooks, running) in rounds {
        let children: Vec<_> = hooks.iter().map(|words| node.start(words)).collect();
        children.into_iter().for_each(|child| drop(finish(child).exits(0)));
        let status = node.run("status --json").json();
        for gpu in 0..16 {
            let expected: Vec<usize> =
                running.clone().filter(|id| jobs[*id].0.contains(&gpu)).collect();
            let row = &status["gpus"][gpu as usize];
            let holders = row["holders"].as_array().unwrap().iter();
            let mut holders: Vec<usize> =
                holders.map(|holder| holder["job"].as_str().unwrap().parse().unwrap()).collect();
            holders.sort_unstable();
            assert_eq!(
                row["mode"],
                expected.iter().map(|id| jobs[*id].1).max().map_or(E, |mode| modes[mode])
            );
            assert_eq!(holders, expected);
        }
    }
    node.assert_pristine();
    assert_eq!(node.history().len(), 96 * 3 * 2);
}
