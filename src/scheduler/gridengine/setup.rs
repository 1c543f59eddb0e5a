//! How `gpumode setup` wires gpumode into Grid Engine.

use super::launcher;
use super::load_values::DRAINED;
use crate::scheduler::setup::{Installation, LAUNCHER, Setup, Steps, embed};

pub const SETUP: Setup = Setup {
    files: embed![
        0o644 "gridengine/complexes",
        0o644 "gridengine/queue",
        0o755 "gridengine/jsv",
        0o644 "sensor/complexes",
        0o755 "sensor/load-sensor",
    ],
    programs: &[(LAUNCHER, launcher::PROGRAM)],
    wrapper: None,
    command_in: |_, here| here.command(),
    needed_steps,
    optional_steps,
};

fn add_complexes(file: &str) -> String {
    format!("{{ qconf -sc; cat {file}; }} >all-complexes && qconf -Mc all-complexes")
}

fn needed_steps(steps: &mut Steps, here: &Installation) {
    let complexes = add_complexes(&format!("{}/gridengine/complexes", here.hooks));
    let what = "As a manager, add the complexes (from the file, drop any that you have)";
    steps.needed(what, &[complexes]);
    let value = |line: &String| match line.split_whitespace().next() {
        Some("gpu") | None => "gpu=COUNT".to_owned(),
        Some(name) => format!("{name}=unset"),
    };
    let values = SETUP.settings("gridengine/complexes", here);
    let values: Vec<String> = values.iter().map(value).collect();
    steps.needed(
        "For each HOST, with the COUNT of its GPUs (it must be a submit or an admin host)",
        &[format!("qconf -mattr exechost complex_values {} HOST", values.join(","))],
    );
    steps.needed(
        "The launcher keeps a job's variables from root's hooks. It is built for this host's\n\
         architecture. See that every host that runs the prolog has",
        &[format!("{}/{LAUNCHER}", here.hooks)],
    );
    let entries = SETUP.settings("gridengine/queue", here);
    let entries = entries.iter().filter_map(|line| line.split_once(' '));
    let commands =
        entries.map(|(name, entry)| format!("qconf -mattr queue {name} '{entry}' QUEUE"));
    steps.needed(
        "For each QUEUE on a GPU host (this replaces its prolog and epilog, and qrsh then needs\n\
         admin_user root)",
        &commands.collect::<Vec<_>>(),
    );
    sensor_steps(steps, &here.hooks);
}

fn sensor_steps(steps: &mut Steps, hooks: &str) {
    let sensor = format!("{hooks}/sensor/load-sensor");
    steps.needed(
        "The load sensor takes a sick host out of service, and brings it back.\n\
         See that every execution host has",
        std::slice::from_ref(&sensor),
    );
    steps.needed(
        "Run the first line, and set the second with qconf -mconf HOST (it replaces a\n\
         load_sensor of your own, also the cell's: to keep that, name both, with a comma between)",
        &[add_complexes(&format!("{hooks}/sensor/complexes")), format!("load_sensor {sensor}")],
    );
    steps.needed(
        &format!(
            "Wait until qhost -F shows {DRAINED} for every host of each QUEUE, with GPUs or\n\
             without (after this line, a host that lacks the value takes no job). Then run"
        ),
        &[format!("qconf -aattr queue load_thresholds {DRAINED}=true QUEUE")],
    );
}

fn optional_steps(steps: &mut Steps, here: &Installation) {
    let jsv = format!("{}/gridengine/jsv", here.hooks);
    steps.optional(
        "to refuse bad requests at submission, see that the qmaster's host and its shadows have",
        &[here.needed_files(), vec![jsv.clone()]].concat(),
    );
    steps.add(
        "Then set with qconf -mconf (a cell has one server JSV, so this replaces your own):".into(),
        &[format!("jsv_url {jsv}")],
    );
    steps.add(
        "With gridengine.slot_limits, give each queue the same limits with qconf -mq QUEUE. They\n\
         hold a job that requests nothing, as after qsub -clear. For example:"
            .to_owned(),
        &["h_vmem INFINITY,[@amd=1G],[@xeon=700M]".to_owned()],
    );
}
