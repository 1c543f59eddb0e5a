//! Checks `HealthCheckProgram`, and what it needs to drain, reboot and resume the node.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::slurmd::Slurmd;
use crate::os::text;
use crate::scheduler::examine::hook::{Call, Hook, check_same_installation};
use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::{Settings, programs};

const KEY: &str = "HealthCheckProgram";
const LOSS: &str = "a node is drained only when a job meets its sick GPU, and is not resumed";
/// Slurm kills a health check after this time. `HealthCheckTimeout` came with Slurm 26.05.
const USUAL_SECONDS_TO_RUN: u64 = 60;

pub fn examine(context: &Context, conf: &SlurmConf, slurmd: &Slurmd, findings: &Findings) {
    let settings: &Settings = context.config.table();
    let reboots = settings.reboots_at_once > 0;
    if !(settings.drain_reason && context.gate_fails_hooks) {
        if reboots {
            findings.warning(
                "slurm.reboots_at_once has no effect, since gpumode drains no node for a sick GPU",
                r#"set health.gate = "fail" and slurm.drain_reason = true"#,
            );
        }
        return;
    }
    if let Err(error) = programs::scontrol(context.config, None).find() {
        findings.warning("gpumode can neither drain nor resume this node", error);
    }
    if reboots && conf.get("RebootProgram").is_none() {
        findings.warning(
            "slurm.reboots_at_once is set, but Slurm has no RebootProgram",
            format!("add RebootProgram=/usr/sbin/reboot to {}", conf.path.display()),
        );
    }
    let number = |key| conf.get(key).and_then(|value| value.parse::<u64>().ok());
    match (conf.get(KEY), number("HealthCheckInterval").unwrap_or(0)) {
        (None, _) => findings.warning(
            format!("{KEY} is not set, so {LOSS}"),
            "add the three HealthCheck lines that gpumode setup slurm prints",
        ),
        (Some(_), 0) => findings.warning(
            format!("HealthCheckInterval is 0 or not set, so {LOSS}"),
            "set HealthCheckInterval=300",
        ),
        (Some(program), interval) => {
            let limit = number("HealthCheckTimeout").unwrap_or(USUAL_SECONDS_TO_RUN);
            // Under CYCLE, one round of the nodes can take a second interval.
            let longest_gap = Duration::from_secs(interval.saturating_mul(2).saturating_add(limit));
            check_program(program, longest_gap, context, slurmd, findings);
            context.check_time_limit("Slurm's limit for a health check", limit, findings);
            check_states(conf, findings);
        }
    }
}

fn check_program(
    program: &str,
    longest_gap: Duration,
    context: &Context,
    slurmd: &Slurmd,
    findings: &Findings,
) {
    let (title, admins) = (KEY.to_owned(), &slurmd.admins);
    let hook = Hook { title, scheduler: "slurm", command: "check", admins, remedy: String::new() };
    if !hook.can_run(Path::new(program), findings) {
        return;
    }
    if let Some(call) = Call::find(&[program.to_owned()], context.commands) {
        check_same_installation(KEY, &call.program, None, context, findings);
        return findings.ok(format!("{KEY} runs {program}"));
    }
    // Nobody can tell what a script does by reading it, so only a run of gpumode counts.
    let is_recent = |ran: &SystemTime| ran.elapsed().unwrap_or_default() <= longest_gap;
    match (context.last_run)(hook.command).filter(is_recent) {
        Some(ran) => findings.ok(format!(
            "{KEY} is a script, and gpumode's check last ran at {}",
            humantime::format_rfc3339_seconds(ran)
        )),
        None => findings.warning(
            format!("{KEY} is a script, and has not run gpumode check --apply here of late"),
            "run doctor again after HealthCheckInterval; if this stays, have the script run that \
             command, or add * || check_gpumode --apply to nhc.conf",
        ),
    }
}

/// `CYCLE` only spreads the runs, and alone it leaves the default of `ANY`.
fn check_states(conf: &SlurmConf, findings: &Findings) {
    let written = conf.get("HealthCheckNodeState").unwrap_or_default().to_uppercase();
    let states = Vec::from_iter(text::split_list(&written).filter(|state| *state != "CYCLE"));
    if !(states.is_empty() || states.contains(&"ANY") || states.contains(&"IDLE")) {
        findings.warning(
            format!("HealthCheckNodeState={written} skips a drained node, so gpumode resumes none"),
            "set HealthCheckNodeState=ANY,CYCLE",
        );
    }
}
