//! How `gpumode setup` wires gpumode into PBS.

use crate::scheduler::setup::{Installation, Setup, Steps, embed};

pub const SETUP: Setup = Setup {
    files: embed![
        0o644 "pbs/install.qmgr",
        0o644 "pbs/gpumode_hook.py",
        0o644 "pbs/gpumode_submit.py",
    ],
    programs: &[],
    wrapper: None,
    command_in,
    needed_steps,
    optional_steps: |_, _| {},
};

/// In Python the path is the one item of a list.
fn command_in(file: &str, here: &Installation) -> String {
    if file.ends_with(".py") { here.command().replace(' ', r#"", ""#) } else { here.command() }
}

fn needed_steps(steps: &mut Steps, here: &Installation) {
    steps.needed(
        "Unless PBS has ngpus, define it, and add it to resources: in sched_config",
        &["qmgr -c 'create resource ngpus type=long, flag=nh'".to_owned()],
    );
    steps.needed(
        "Have PBS name each job's GPUs: give each its own vnode with a gpu_id, or set\n\
         cgroup.devices.enabled in the configuration of the stock hook, and run",
        &["qmgr -c 'set hook pbs_cgroups enabled = true'".to_owned()],
    );
    steps.needed("See that the server has these too", &here.needed_files());
    let import = format!("cd {}/pbs && qmgr < install.qmgr", here.hooks);
    let what = "On the server, import the hooks as root. They also take a sick host's vnodes offline,\n\
        and bring them back";
    steps.needed(what, &[import]);
}
