//! Torque's scripts, and the settings that depend on how its mom was built.

use std::io;
use std::path::{Path, PathBuf};

use super::hook::Hook;
use super::{Findings, Patient, Specialist};
use crate::config::Numbering;
use crate::environment::Environment;
use crate::files;
use crate::scheduler::{Kind, torque};
use crate::site::Site;

const SCRIPTS: [(&str, &str); 4] = [
    ("prologue", "prolog"),
    ("epilogue", "epilog"),
    ("prologue.parallel", "prolog"),
    ("epilogue.parallel", "epilog"),
];
const LARGEST_FILE: u64 = 1024 * 1024;

pub const SPECIALIST: Specialist =
    Specialist { kind: Kind::Torque, title: "Torque", variable: "TORQUE_HOME", locate, examine };

fn locate(_: &Site, environment: &Environment) -> Option<PathBuf> {
    let usual = ["/var/spool/torque", "/var/lib/torque"].map(PathBuf::from);
    environment.path("TORQUE_HOME").or_else(|| usual.into_iter().find(|home| home.exists()))
}

fn examine(patient: &Patient, home: &Path, findings: &Findings) {
    let mom_priv = home.join("mom_priv");
    for (name, command) in SCRIPTS {
        examine_script(patient, &mom_priv.join(name), command, findings);
    }
    let mom_config = files::read_text(&mom_priv.join("config"), LARGEST_FILE).unwrap_or_default();
    let alarm = mom_config.lines().rev().find_map(|line| line.trim().strip_prefix("$prologalarm"));
    if let Some(seconds) = alarm.and_then(|seconds| seconds.trim().parse().ok()) {
        patient.check_patience("$prologalarm", seconds, findings);
    }

    let config = &patient.site.config;
    match config.idle_mode {
        Some(mode) => findings.ok(format!("GPUs go to {mode} after each job")),
        None if config.torque.mom_sets_mode => findings.error(
            "idle_mode is not set: a mom built with NVML changes the mode before the prologue can \
             record it, so GPUs keep their last job's",
            "set idle_mode, or torque.mom_sets_mode = false if the mom was built without NVML",
        ),
        None => findings.ok("the mom sets no mode, so GPUs get back the one that they had"),
    }
    if let Err(error) = torque::qstat(&config.torque).find() {
        findings.error(
            format!("GPU jobs on several hosts will be requeued: {error}"),
            "install Torque's qstat on this node, where only root can change it",
        );
    }
    findings.note(match config.torque.gpu_numbers {
        Numbering::Minor => {
            "Torque's numbers are taken for minor numbers, as in 6.0.4, 6.1.2 and 6.1.3; for \
             4.2.10, 5.1.3 and 6.1.1 set torque.gpu_numbers = \"nvml\""
        }
        Numbering::Nvml => {
            "Torque's numbers are taken for NVML indexes, as in 4.2.10, 5.1.3 and 6.1.1; for \
             6.0.4, 6.1.2 and 6.1.3 set torque.gpu_numbers = \"minor\""
        }
    });
    patient.cards.show_all(config.torque.gpu_numbers, findings);
}

fn examine_script(patient: &Patient, script: &Path, command: &'static str, findings: &Findings) {
    let title = script.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let path = script.display().to_string();
    let remedy = format!("install {path}, or add our line to it, as gpumode setup torque says");
    let hook = Hook { title, scheduler: Kind::Torque, command, admins: &[], remedy };
    match script.metadata().map_err(|error| error.kind()) {
        Err(io::ErrorKind::NotFound) => hook.report_missing("is missing", findings),
        Err(io::ErrorKind::PermissionDenied) => {
            findings.warning("mom_priv is closed, so no script was examined", "run doctor as root");
        }
        _ => {
            let call = hook.examine(&[vec![path]], patient, findings);
            let passes_on = |words: &[String]| words[0] == "--" && words[1].starts_with('$');
            if call.is_some_and(|call| !call.arguments.windows(2).any(passes_on)) {
                findings.error(
                    format!("{} does not tell gpumode which job it is for", hook.title),
                    "end gpumode's line with -- \"$@\"",
                );
            }
        }
    }
}
