//! Checks the settings for which a prolog refuses MPS.

use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::conf_file::ConfError;
use crate::scheduler::slurm::confinement::{
    OUTSIDE_CGROUPS, RUN_IN_JOB, has_private_shm, uses_cgroups,
};
use crate::scheduler::slurm::inspect::SlurmConf;

pub fn examine(context: &Context, conf: &SlurmConf, findings: &Findings) -> Result<(), ConfError> {
    if !context.offers_mps {
        return Ok(());
    }
    let refuse = |cause: &str, remedy: &str| {
        let remedy = format!("{remedy}; or set policy.allow_mps = false");
        findings.warning(format!("jobs get no MPS: {cause}"), remedy);
    };
    let flags = conf.get("PrologFlags").unwrap_or_default().to_lowercase();
    if uses_cgroups(conf) && !flags.contains("runinjob") {
        refuse(OUTSIDE_CGROUPS, RUN_IN_JOB);
    }
    let nodes = conf.nodes_called(&context.node_name())?;
    if nodes.iter().any(|node| has_private_shm(conf, node) == Some(true)) {
        refuse("each has a /dev/shm of its own", "set Dirs without /dev/shm in job_container.conf");
    }
    Ok(())
}
