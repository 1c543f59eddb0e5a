//! How `gpumode setup` wires gpumode into Slurm.

use crate::scheduler::setup::{File, Installation, Setup, Steps, embed};

pub const SETUP: Setup = Setup {
    files: embed![
        0o644 "slurm/slurm.conf",
        0o755 "slurm/prolog.sh",
        0o755 "slurm/epilog.sh",
        0o755 "slurm/task-prolog.sh",
        0o755 "slurm/health-check.sh",
        0o644 "slurm/gpumode.lua",
        0o644 "slurm/job_submit.lua",
        0o644 "slurm/spank/Makefile",
        0o644 "slurm/spank/gpu_cmode.c",
        0o644 "slurm/spank/step.c",
        0o644 "slurm/spank/step.h",
        0o644 "slurm/spank/plugstack.conf",
    ],
    programs: &[],
    wrapper: Some(WITH_CONFIG),
    command_in,
    needed_steps,
    optional_steps,
};

const WITH_CONFIG: File = File {
    name: "slurm/with-config.sh",
    mode: 0o755,
    text: "#!/bin/sh\n\
           # For slurm.conf, which takes a path but no arguments.\n\
           exec /usr/bin/gpumode \"$@\"\n",
};

fn command_in(file: &str, here: &Installation) -> String {
    match (file, &here.config) {
        ("slurm/slurm.conf", Some(_)) => format!("{}/{}", here.hooks, WITH_CONFIG.name),
        ("slurm/spank/plugstack.conf", Some(path)) => format!("{} config={path}", here.binary),
        _ if file.starts_with("slurm/spank/") => here.binary.clone(),
        _ => here.command(),
    }
}

fn needed_steps(steps: &mut Steps, here: &Installation) {
    let what = "Add to slurm.conf (to keep hooks or a health check of your own, see below)";
    steps.needed(what, &SETUP.settings("slurm/slurm.conf", here));
    steps.needed("Have Slurm read it", &["scontrol reconfigure".to_owned()]);
}

fn optional_steps(steps: &mut Steps, here: &Installation) {
    let slurm = format!("{}/slurm", here.hooks);
    steps.optional(
        "to keep hooks of your own, link each on every node as /etc/slurm/site-prolog,\n\
         site-epilog or site-task-prolog (the first two may be folders, such as epilog.d). Do not\n\
         put gpumode into such a folder: Slurm stops at the first script that fails. In slurm.conf,\n\
         name these instead",
        &[("Prolog", "prolog"), ("Epilog", "epilog"), ("TaskProlog", "task-prolog")]
            .map(|(key, script)| format!("{key}={slurm}/{script}.sh")),
    );
    steps.optional(
        "Slurm runs only one HealthCheckProgram. To keep your own, leave out that line above, and\n\
         have yours run the first line below. For NHC, copy gpumode.nhc as further down, and add the\n\
         second line to nhc.conf",
        &[format!("{} check --apply", here.command()), "* || check_gpumode --apply".to_owned()],
    );
    steps.optional(
        "to have a node rebooted when that would mend its GPU, set RebootProgram in slurm.conf,\n\
         and say in gpumode's configuration how many nodes may be rebooting at once",
        &["slurm.reboots_at_once = 2".to_owned()],
    );
    steps.optional(
        "for MPS where jobs have cgroups, add this flag to your own in slurm.conf (from 24.05)",
        &["PrologFlags=RunInJob".to_owned()],
    );
    steps.optional(
        "for --gpu_cmode, build the plugin, and again for each release of Slurm",
        &[format!("make -C {slurm}/spank install")],
    );
    steps.add(
        "Do that on every node and login node, and add to plugstack.conf:".to_owned(),
        &SETUP.settings("slurm/spank/plugstack.conf", here),
    );
    steps.optional(
        "to refuse bad requests at submission, see that the controller has",
        &here.needed_files(),
    );
    steps.add(
        "Run these there (if it has a job_submit.lua, add the calls from ours to that), add lua\n\
         to JobSubmitPlugins in slurm.conf, and restart slurmctld:"
            .to_owned(),
        &[
            format!("install -m 644 {slurm}/gpumode.lua /etc/slurm/"),
            format!("cp -n {slurm}/job_submit.lua /etc/slurm/"),
        ],
    );
    steps.optional(
        "to keep each node's GPU features true, see that every node has",
        &[format!("{slurm}/health-check.sh")],
    );
    steps.add(
        format!(
            "Then name it in slurm.conf (this replaces a HealthCheckProgram of your own, such as NHC:\n\
             to keep that, have it run {} features --apply too):",
            here.command()
        ),
        &[format!("HealthCheckProgram={slurm}/health-check.sh")],
    );
}
