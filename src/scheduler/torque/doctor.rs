//! Torque's scripts, and the settings that depend on how its mom was built.

use std::io;
use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::files;
use crate::scheduler::examine::hook::{Hook, Wiring};
use crate::scheduler::examine::{Context, Findings, SchedulerCheck, rules};
use crate::scheduler::numbering::Numbering;
use crate::scheduler::queues;

const SCRIPTS: [(&str, &str); 4] = [
    ("prologue", "prolog"),
    ("epilogue", "epilog"),
    ("prologue.parallel", "prolog"),
    ("epilogue.parallel", "epilog"),
];
const LARGEST_FILE: u64 = 1024 * 1024;

pub const CHECK: SchedulerCheck =
    SchedulerCheck { title: "Torque", variable: "TORQUE_HOME", locate, examine };

fn locate(_: &Config, environment: &Environment) -> Option<PathBuf> {
    let usual = ["/var/spool/torque", "/var/lib/torque"].map(PathBuf::from);
    environment.path("TORQUE_HOME").or_else(|| usual.into_iter().find(|home| home.exists()))
}

fn examine(context: &Context, home: &Path, findings: &Findings) {
    let mom_priv = home.join("mom_priv");
    for (name, command) in SCRIPTS {
        examine_script(context, &mom_priv.join(name), command, findings);
    }
    let mom_config = files::read_text(&mom_priv.join("config"), LARGEST_FILE).unwrap_or_default();
    let alarm = mom_config.lines().rev().find_map(|line| line.trim().strip_prefix("$prologalarm"));
    if let Some(seconds) = alarm.and_then(|seconds| seconds.trim().parse().ok()) {
        context.check_time_limit("$prologalarm", seconds, findings);
    }

    let settings = context.config.table::<Settings>();
    match context.config.idle_mode {
        Some(mode) => findings.ok(format!("GPUs go to {mode} after each job")),
        None if settings.mom_sets_mode => findings.error(
            "idle_mode is not set: a mom built with NVML changes the mode before the prologue can \
             record it, so GPUs keep their last job's",
            "set idle_mode, or torque.mom_sets_mode = false if the mom was built without NVML",
        ),
        None => findings.ok("the mom sets no mode, so GPUs get back the one that they had"),
    }
    if let Err(error) = super::qstat(settings).find() {
        findings.error(
            format!("GPU jobs on several hosts will be requeued: {error}"),
            "install Torque's qstat on this node, where only root can change it",
        );
    }
    let policy = &context.config.policy;
    rules::check_queues(policy, "queue", || queues::names(&super::qstat(settings)), findings);
    rules::warn_of_free_accounts(policy, queues::OWN_CHECK_OF_ACCOUNTS, findings);
    findings.note(match settings.gpu_numbers {
        Numbering::Minor => {
            "Torque's numbers are taken for minor numbers, as in 6.0.4, 6.1.2 and 6.1.3; for \
             4.2.10, 5.1.3 and 6.1.1 set torque.gpu_numbers = \"nvml\""
        }
        Numbering::Nvml => {
            "Torque's numbers are taken for NVML indexes, as in 4.2.10, 5.1.3 and 6.1.1; for \
             6.0.4, 6.1.2 and 6.1.3 set torque.gpu_numbers = \"minor\""
        }
    });
    context.cards.show_all(settings.gpu_numbers, findings);
}

fn examine_script(context: &Context, script: &Path, command: &'static str, findings: &Findings) {
    let title = script.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let path = script.display().to_string();
    let remedy = format!("install {path}, or add our line to it, as gpumode setup torque says");
    let hook = Hook { title: title.clone(), scheduler: "torque", command, admins: &[], remedy };
    match script.metadata().map_err(|error| error.kind()) {
        Err(io::ErrorKind::NotFound) => hook.report_missing("is missing", findings),
        Err(io::ErrorKind::PermissionDenied) => {
            findings.warning("mom_priv is closed, so no script was examined", "run doctor as root");
        }
        // A run on a job's other hosts leaves the same trace as one on its first host.
        _ if hook.title.ends_with(".parallel") => {
            if hook.can_run(script, findings) {
                findings.note(format!("{title} is there; to try it, run a GPU job on two hosts"));
            }
        }
        _ => drop(hook.examine(&[vec![path]], Wiring::default(), context, findings)),
    }
}
