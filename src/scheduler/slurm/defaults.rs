//! The partition, account and QOS that Slurm would give a job, for `gpumode validate`.

use std::path::Path;

use super::inspect::SlurmConf;
use super::programs;
use super::release::Release;
use crate::config::Config;
use crate::job::policy::{Kind, SitePolicy};
use crate::job::submission::{Name, Submission};
use crate::os::environment::Environment;
use crate::os::program::Program;
use crate::os::text;
use crate::scheduler::Defaults;

/// The QOS of a job whose association has no default and more than one QOS.
const USUAL_QOS: &str = "normal";

/// Asks only for what some rule depends on.
pub fn complete(job: &mut Submission, context: &Defaults) -> Result<(), String> {
    let Defaults { config, environment, policy, home } = *context;
    let has_rules = |kinds| !policy.names(kinds).is_empty();
    let mut depends_on_qos = has_rules(&[Kind::Qos]);
    if depends_on_qos && hooks_get_qos(config, Some(home)) == Some(false) {
        (job.qos, depends_on_qos) = (Name::Absent, false);
    }
    take_sbatch_variables(job, environment);
    let lacks_qos = depends_on_qos && job.qos == Name::Unknown;
    if (job.queues.is_empty() && (lacks_qos || has_rules(&[Kind::Partition, Kind::Queue])))
        || (job.host.is_none() && !policy.exceptions.is_empty())
    {
        read_partitions(job, &programs::scontrol(config, Some(home)))?;
    }
    if lacks_qos || (job.account == Name::Unknown && has_rules(&[Kind::Account])) {
        let conf = SlurmConf::read(home).map_err(|error| error.to_string())?;
        if conf.get("AccountingStorageType").is_some_and(|kind| kind.contains("slurmdbd")) {
            let cluster = conf.get("ClusterName").unwrap_or_default();
            read_association(job, cluster, &programs::sacctmgr(config, home))?;
        }
    }
    Ok(())
}

/// A rule for a QOS has no effect where the node is not told of the QOS, so a check at submission
/// must pass over it too. `scontrol -V` does not ask the controller, which may be waiting for us.
pub fn forget_unseen_qos(job: &mut Submission, policy: &SitePolicy, config: &Config) {
    if policy.names(&[Kind::Qos]).is_empty() {
        return;
    }
    match hooks_get_qos(config, Environment::capture().path("SLURM_CONF").as_deref()) {
        Some(true) => {}
        Some(false) => job.qos = Name::Absent,
        None => job.qos = Name::Unknown,
    }
}

fn hooks_get_qos(config: &Config, slurm_conf: Option<&Path>) -> Option<bool> {
    let version = programs::scontrol(config, slurm_conf).ask(&["-V"]).ok()?;
    Some(Release::in_text(&version)? >= Release::FIRST_WITH_QOS)
}

fn take_sbatch_variables(job: &mut Submission, environment: &Environment) {
    if job.queues.is_empty() {
        let list = environment.text("SBATCH_PARTITION").unwrap_or_default();
        job.queues = text::split_list(&list).map(str::to_owned).collect();
    }
    for (name, variable) in [(&mut job.account, "SBATCH_ACCOUNT"), (&mut job.qos, "SBATCH_QOS")] {
        if let (Name::Unknown, Some(value)) = (&name, environment.text(variable)) {
            *name = Name::Given(value);
        }
    }
}

fn read_partitions(job: &mut Submission, scontrol: &Program) -> Result<(), String> {
    let listing = scontrol.ask(&["--all", "--oneliner", "show", "partition"]);
    let listing = listing.map_err(|error| format!("cannot learn Slurm's partitions: {error}"))?;
    for line in listing.lines() {
        let field = |key: &str| line.split_whitespace().find_map(|word| word.strip_prefix(key));
        let Some(name) = field("PartitionName=") else { continue };
        if job.queues.is_empty() && field("Default=") == Some("YES") {
            job.queues.push(name.to_owned());
        }
        if let Some(nodes) = field("Nodes=").filter(|nodes| *nodes != "(null)") {
            job.nodes.insert(name.to_owned(), nodes.to_owned());
        }
    }
    Ok(())
}

fn read_association(job: &mut Submission, cluster: &str, sacctmgr: &Program) -> Result<(), String> {
    let Some(user) = job.user.as_deref().filter(|user| text::is_word(user, "._-@$")) else {
        return Ok(());
    };
    let show = |words: &[&str]| {
        let shown = sacctmgr.ask(&[&["--noheader", "--parsable2", "show"], words].concat());
        shown.map_err(|error| format!("cannot learn the default account and QOS: {error}"))
    };
    if job.account == Name::Unknown {
        let shown = show(&["user", &format!("names={user}"), "format=DefaultAccount"])?;
        job.account = Name::known(shown.lines().next());
    }
    let (Name::Given(account), Name::Unknown) = (&job.account, &job.qos) else { return Ok(()) };
    let (user, cluster) = (format!("users={user}"), format!("clusters={cluster}"));
    let shown = show(&["association", &user, &cluster, "format=Account,Partition,DefaultQOS,QOS"])?;
    let qos_in = |partition: &str| {
        shown.lines().find_map(|line| match line.split('|').collect::<Vec<_>>()[..] {
            [own, place, ..] if !own.eq_ignore_ascii_case(account) || place != partition => None,
            [_, _, "", all] if all.is_empty() || all.contains(',') => Some(USUAL_QOS),
            [_, _, "", only] => Some(only),
            [_, _, default, _] => Some(default),
            _ => None,
        })
    };
    // An association for the job's partition comes before the one for all partitions.
    if let Some(qos) = job.queues.first().and_then(|queue| qos_in(queue)).or_else(|| qos_in("")) {
        job.qos = Name::Given(qos.to_owned());
    }
    Ok(())
}
