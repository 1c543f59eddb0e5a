//! Which card each of Slurm's GPU numbers means.

use super::slurmd::{Release, Slurmd};
use crate::gpu::GpuRef;
use crate::os::environment::Environment;
use crate::os::text;
use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::GpuOrder;
use crate::scheduler::slurm::inspect::{self, ConfError, SlurmConf};
use crate::scheduler::slurm::layout_error::LayoutError;
use crate::scheduler::slurm::settings::Settings;

const FIRST_WITH_START_TIME: Release = Release(23, 2);
const FIRST_WITH_SLUID: Release = Release(25, 11);
const FIRST_TO_DETECT_WITHOUT_GRES_CONF: Release = Release(26, 5);

pub fn examine(
    context: &Context,
    conf: &SlurmConf,
    slurmd: &Slurmd,
    findings: &Findings,
) -> Result<(), ConfError> {
    let cards = &context.cards.shown;
    if cards.is_empty() {
        return Ok(());
    }
    let Some(node) = node_name(context, conf, findings)? else { return Ok(()) };
    let gpus = conf.gpus_of(&node)?;
    let detects_unasked = slurmd.release >= Some(FIRST_TO_DETECT_WITHOUT_GRES_CONF)
        && conf.nodes_called(&node)?.is_empty()
        && !conf.folder().join("gres.conf").exists();
    let count = match &context.config.table::<Settings>().gpu_order {
        _ if gpus.count > 0 => gpus.count,
        GpuOrder::Listed(list) => list.len(),
        GpuOrder::Auto if !gpus.is_detected && !detects_unasked => 0,
        _ => cards.len(),
    };
    let node_shown = text::escaped(&node);
    if count == 0 {
        findings.warning(
            format!("Slurm gives node {node_shown} no GPUs, so no job holds one"),
            "add Gres= to its line in slurm.conf, and its cards to gres.conf",
        );
        return Ok(());
    }
    if gpus.is_shared {
        findings.note("the node has shard or mps, so jobs on one GPU get the most permissive mode");
    }
    if gpus.needs_nvml && slurmd.has_nvml() == Some(false) {
        findings.warning(
            "gres.conf finds the GPUs only through AutoDetect=nvml, and slurmd has no gpu_nvml plugin",
            "install that plugin, or write File= lines as gpumode features --gres-conf prints them",
        );
        return Ok(());
    }
    if gpus.is_detected && slurmd.has_nvml().is_none() {
        findings.note("slurmd's plugins were not found, so it is taken to be built with NVML");
    }

    let prolog = Rehearsal { context, conf, slurmd, node: &node };
    let numbers: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    let names = prolog.ask(&numbers.join(",")).and_then(|names| match names.len() {
        // Other vendors' GPUs are left out, so the list does not show whose the rest are.
        known if known < count => numbers.iter().map(|one| Ok(prolog.ask(one)?.pop())).collect(),
        _ => Ok(names.into_iter().map(Some).collect::<Vec<_>>()),
    });
    match names {
        Ok(names) => {
            findings.ok(format!("node {node_shown} has {count} GPUs, numbered as below"));
            for (number, name) in numbers.iter().zip(names) {
                if let Some(name) = name {
                    context.cards.show(number, &name, "gres.conf and slurm.gpu_order", findings);
                }
            }
        }
        // These releases give the hooks a UUID for each whole GPU that slurmd has detected.
        Err(cause) if detects_unasked || matches!(cause, LayoutError::TwoPlugins) => {
            findings.ok(format!("node {node_shown} has {count} GPUs, which Slurm names by UUID"));
            let problem = "a shard or mps job gets only a number, so its requests are refused";
            let remedy = "write AutoDetect=nvml or nvidia in gres.conf, or set slurm.gpu_order";
            match gpus.is_shared {
                true => findings.warning(problem, remedy),
                false => findings.note(problem),
            }
        }
        Err(cause) => findings.error(
            format!("a prolog on {node_shown} could not tell which GPUs are a job's: {cause}"),
            "make gres.conf match the cards, or list them by PCI id in slurm.gpu_order",
        ),
    }
    Ok(())
}

fn node_name(
    context: &Context,
    conf: &SlurmConf,
    findings: &Findings,
) -> Result<Option<String>, ConfError> {
    let given = context.node_name.map(str::to_owned);
    let given = given.or_else(|| context.environment.text("SLURMD_NODENAME"));
    let host = given.clone().unwrap_or_else(|| context.node_name());
    let mut nodes = conf.nodes_called(&host)?;
    if nodes.len() > 1 {
        findings.warning(
            format!("this host is several nodes, so no GPUs are shown: {}", nodes.join(", ")),
            "choose one with --node",
        );
        return Ok(None);
    }
    if nodes.is_empty() {
        findings.warning(
            format!(
                "slurm.conf has no node {}, so it is taken for a dynamic one",
                text::quoted(&host)
            ),
            "if it has another name there, give that with --node",
        );
    }
    Ok(nodes.pop().or(given).or_else(|| host.split('.').next().map(str::to_owned)))
}

struct Rehearsal<'a> {
    context: &'a Context<'a>,
    conf: &'a SlurmConf,
    slurmd: &'a Slurmd,
    node: &'a str,
}

impl Rehearsal<'_> {
    /// The GPUs of a job that has these numbers, in the environment that slurmd would make.
    fn ask(&self, numbers: &str) -> Result<Vec<GpuRef>, LayoutError> {
        let mut variables = vec![
            ("SLURM_CONF", self.conf.path.clone().into()),
            ("SLURM_CLUSTER_NAME", self.conf.get("ClusterName").unwrap_or_default().into()),
            ("SLURMD_NODENAME", self.node.into()),
            ("SLURM_JOB_GPUS", numbers.into()),
        ];
        if self.slurmd.release.is_none_or(|release| release >= FIRST_WITH_START_TIME) {
            variables.push(("SLURM_JOB_START_TIME", "1".into()));
        }
        if self.slurmd.release >= Some(FIRST_WITH_SLUID) {
            variables.push(("SLURM_JOB_SLUID", "s0".into()));
        }
        if self.slurmd.has_nvml() == Some(false) {
            variables.push(("ROCR_VISIBLE_DEVICES", numbers.into()));
        }
        let (order, inventory) =
            (&self.context.config.table::<Settings>().gpu_order, self.context.inventory);
        inspect::job_gpus(&Environment::imagined(variables), order, inventory)
    }
}
