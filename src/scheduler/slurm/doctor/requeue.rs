//! Checks what becomes of a job that gpumode cannot requeue from a sick GPU.

use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::Settings;
use crate::scheduler::slurm::inspect::SlurmConf;

pub fn examine(context: &Context, conf: &SlurmConf, findings: &Findings) {
    if !context.gate_fails_hooks {
        return;
    }
    let has = |key, word| conf.get(key).is_some_and(|list| list.to_lowercase().contains(word));
    let Settings { drain_reason, spare_controller, .. } = *context.config.table();
    let forbids_requeue = conf.get("JobRequeue") == Some("0");
    if forbids_requeue && !has("PrologFlags", "forcerequeueonfail") {
        findings.warning(
            "with JobRequeue=0, Slurm ends a job that meets a sick GPU",
            "add ForceRequeueOnFail to PrologFlags, and nohold_on_prolog_fail to SchedulerParameters",
        );
    } else if (forbids_requeue || spare_controller || !drain_reason)
        && !has("SchedulerParameters", "nohold_on_prolog_fail")
    {
        findings.warning(
            "gpumode may not requeue a job that meets a sick GPU, so Slurm holds that job",
            "add nohold_on_prolog_fail to SchedulerParameters",
        );
    }
}
