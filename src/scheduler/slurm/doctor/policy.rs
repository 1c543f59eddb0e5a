//! Checks that the policy's rules and the node sections can have an effect under this Slurm.

use super::slurmd::Slurmd;
use crate::job::policy::Kind;
use crate::os::text;
use crate::scheduler::examine::{Context, Findings, rules};
use crate::scheduler::slurm::conf_file::ConfError;
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::release::Release;

/// Each of these values of `AccountingStorageEnforce` implies `associations`.
const ENFORCING: [&str; 8] = ["associations", "limits", "qos", "safe", "wckeys", "all", "1", "2"];

pub fn examine(
    context: &Context,
    conf: &SlurmConf,
    slurmd: &Slurmd,
    findings: &Findings,
) -> Result<(), ConfError> {
    let policy = &context.config.policy;
    let partitions = conf.partitions()?;
    rules::check_queues(policy, "partition in slurm.conf", || Ok(partitions), findings);

    let enforced = conf.get("AccountingStorageEnforce").unwrap_or_default().to_lowercase();
    let enforces = |words: &[&str]| text::split_list(&enforced).any(|word| words.contains(&word));
    if !enforces(&ENFORCING) {
        let remedy = "add associations to AccountingStorageEnforce, or use a group's rule";
        rules::warn_of_free_accounts(policy, remedy, findings);
    }
    if policy.names(Kind::Qos).next().is_some() {
        let first = Release::FIRST_WITH_QOS;
        match slurmd.release {
            Some(release) if release < first => findings.warning(
                format!("Slurm {release} does not tell a prolog the QOS, so no QOS's rule applies"),
                format!("upgrade to {first}, or use a partition's or an account's rule"),
            ),
            _ if !enforces(&["qos", "all"]) => findings.warning(
                "users may name any QOS, so a QOS's rule is no barrier",
                "add qos to AccountingStorageEnforce",
            ),
            Some(_) => {}
            None => findings.note(format!("a QOS's rule applies only from Slurm {first} on")),
        }
    }
    Ok(())
}
