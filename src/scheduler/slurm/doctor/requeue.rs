//! Checks what becomes of a job whose prolog the health gate fails.

use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::inspect::SlurmConf;

pub fn examine(context: &Context, conf: &SlurmConf, findings: &Findings) {
    if !context.gate_fails_hooks {
        return;
    }
    let has = |key, word| conf.get(key).is_some_and(|list| list.to_lowercase().contains(word));
    if !has("SchedulerParameters", "nohold_on_prolog_fail") {
        findings.warning(
            r#"health.gate is "fail", and Slurm holds a job that it requeues from a sick GPU"#,
            "add nohold_on_prolog_fail to SchedulerParameters",
        );
    }
    if conf.get("JobRequeue") == Some("0") && !has("PrologFlags", "forcerequeueonfail") {
        findings.warning(
            r#"health.gate is "fail", and with JobRequeue=0 Slurm ends a job that meets a sick GPU"#,
            "add ForceRequeueOnFail to PrologFlags",
        );
    }
}
