//! Torque's scripts, its node check, and the settings that depend on how its mom was built.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::release;
use super::settings::Settings;
use crate::config::Config;
use crate::gpu::{GpuRef, Vendor};
use crate::os::environment::Environment;
use crate::os::files;
use crate::scheduler::examine::hook::{Hook, Wiring};
use crate::scheduler::examine::{Context, Findings, HEALTH_CHECK, SchedulerCheck, rules};
use crate::scheduler::numbering::{self, Numbering};
use crate::scheduler::queues;

const SCRIPTS: [(&str, &str); 4] = [
    ("prologue", "prolog"),
    ("epilogue", "epilog"),
    ("prologue.parallel", "prolog"),
    ("epilogue.parallel", "epilog"),
];
const LARGEST_FILE: u64 = 1024 * 1024;
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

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
    match files::read_text(&mom_priv.join("config"), LARGEST_FILE) {
        // Each script has had its warning for that.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        mom_config => examine_mom_config(context, &mom_config.unwrap_or_default(), findings),
    }

    let settings = context.config.table::<Settings>();
    match context.config.idle_mode {
        Some(mode) => findings.ok(format!("GPUs go to {mode} after each job")),
        None if settings.mom_sets_mode => {
            findings.ok("GPUs get back the mode in which the node check last saw them idle");
        }
        None => findings.ok("the mom sets no mode, so GPUs get back the one that they had"),
    }
    if let Err(error) = settings.qstat().find() {
        findings.error(
            format!("GPU jobs on several hosts will be requeued: {error}"),
            "install Torque's qstat on this node, where only root can change it",
        );
    }
    let policy = &context.config.policy;
    rules::check_queues(policy, "queue", || queues::names(&settings.qstat()), findings);
    rules::warn_of_free_accounts(policy, queues::OWN_CHECK_OF_ACCOUNTS, findings);
    if context.cards.vendor == Vendor::Amd {
        let indexes = context.cards.shown.iter().filter_map(|card| card.index).map(GpuRef::Index);
        return match numbering::check_indexes(indexes.collect(), context.inventory) {
            Ok(_) => context.cards.show_all(Numbering::Nvml, findings),
            Err(_) => findings.error(
                "ROCm and amd-smi number the cards differently here, so jobs' GPUs are left as they are",
                "run the hooks with --scheduler manual and --gpus, from a script that knows the cards",
            ),
        };
    }
    let are_alike = context.cards.shown.iter().all(|card| card.index == card.minor);
    match release::numbering(settings, Instant::now() + context.config.timeout / 4) {
        Some(numbering) => context.cards.show_all(numbering, findings),
        None if are_alike => context.cards.show_all(Numbering::Minor, findings),
        None => findings.error(
            "NVML's indexes differ from the device files' numbers here, and qstat --version does \
             not say which Torque uses, so jobs' GPUs are left as they are",
            "set torque.gpu_numbers",
        ),
    }
}

fn examine_mom_config(context: &Context, mom_config: &str, findings: &Findings) {
    if let Some(seconds) = setting(mom_config, "$prologalarm").and_then(|it| it.parse().ok()) {
        context.check_time_limit("$prologalarm", seconds, findings);
    }
    if !context.cards.are_absent {
        examine_node_check(context, mom_config, findings);
    }
}

fn examine_node_check(context: &Context, mom_config: &str, findings: &Findings) {
    const LOSS: &str = "so a sick node stays in service, and requeues job after job";
    let remedy = "set up the node check as gpumode setup torque says".to_owned();
    let Some(script) = setting(mom_config, "$node_check_script") else {
        return findings.warning(format!("$node_check_script is not set, {LOSS}"), remedy);
    };
    let title = "$node_check_script".to_owned();
    let hook = Hook { title, scheduler: "torque", command: "check", admins: &[], remedy };
    if !hook.can_run(Path::new(script), findings) {
        return;
    }
    // Torque reads the number at the start of a value such as `1,jobstart`.
    let interval = setting(mom_config, "$node_check_interval").unwrap_or("1");
    if !interval.trim_start_matches('0').starts_with(|first: char| first.is_ascii_digit()) {
        findings.warning(
            "$node_check_interval has no number above 0, so a node that is down never comes back",
            "start its value with 1",
        );
    }
    let is_true = |value: &str| {
        value.starts_with(['t', 'T', 'y', 'Y', '1']) || value.eq_ignore_ascii_case("on")
    };
    if !setting(mom_config, "$down_on_error").is_some_and(is_true) {
        findings.warning(
            "$down_on_error is not true, so only the server's down_on_error takes a sick node down",
            "add $down_on_error true to mom_priv/config",
        );
    }
    let is_recent = |time: &SystemTime| !time.elapsed().is_ok_and(|age| age > LONGEST_SILENCE);
    match (context.last_run)(HEALTH_CHECK).filter(is_recent) {
        Some(time) => findings.ok(format!(
            "$node_check_script is set, and gpumode's check last ran at {}",
            humantime::format_rfc3339_seconds(time)
        )),
        None => findings.warning(
            format!("gpumode's node check has not run within an hour, {LOSS}"),
            format!("restart pbs_mom; if this stays, {}", hook.remedy),
        ),
    }
}

/// The last value that the mom's configuration gives to `name`.
fn setting<'t>(mom_config: &'t str, name: &str) -> Option<&'t str> {
    mom_config.lines().rev().find_map(|line| {
        let (key, value) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
        key.eq_ignore_ascii_case(name).then(|| value.trim())
    })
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
