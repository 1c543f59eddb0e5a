//! How `gpumode setup` wires gpumode into Torque.

use crate::scheduler::setup::{Installation, Setup, Steps, embed};

pub const SETUP: Setup = Setup {
    files: embed![
        0o500 "torque/prologue",
        0o500 "torque/epilogue",
        0o500 "torque/prologue.parallel",
        0o500 "torque/epilogue.parallel",
        0o500 "torque/node-check",
        0o755 "torque/submit-filter",
    ],
    programs: &[],
    wrapper: None,
    command_in: |_, here| here.command(),
    needed_steps,
    optional_steps,
};

fn needed_steps(steps: &mut Steps, here: &Installation) {
    let scripts = ["prologue", "epilogue", "prologue.parallel", "epilogue.parallel"];
    let copy = |name| format!("cp -n {}/torque/{name} /var/spool/torque/mom_priv/", here.hooks);
    steps.needed(
        "On every node, as root (to a script that exists, add the line from ours instead: last in\n\
         a prologue, and first, without exec, in an epilogue)",
        &scripts.map(copy),
    );
    let script = format!("{}/torque/node-check", here.hooks);
    steps.needed(
        "The node check takes a sick node out of service, and brings it back.\n\
         See that every GPU node has",
        std::slice::from_ref(&script),
    );
    steps.needed(
        "Add to mom_priv/config there, and restart pbs_mom (if you have a $node_check_script,\n\
         such as NHC, keep it, and have it run ours last)",
        &[
            format!("$node_check_script {script}"),
            // Without jobstart, one job can be requeued a hundred times before the next status update.
            "$node_check_interval 1,jobstart".to_owned(),
            "$down_on_error true".to_owned(),
        ],
    );
}

fn optional_steps(steps: &mut Steps, here: &Installation) {
    let filter = format!("{}/torque/submit-filter", here.hooks);
    steps.optional(
        "to refuse bad requests at submission, see that every submit host has",
        &[here.needed_files(), vec![filter.clone()]].concat(),
    );
    steps.add(
        "Then add to torque.cfg there (this replaces a filter of your own):".to_owned(),
        &[format!("SUBMITFILTER {filter}")],
    );
}
