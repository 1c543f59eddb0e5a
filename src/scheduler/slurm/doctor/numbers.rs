//! Which card each of Slurm's GPU numbers means.

use super::slurmd::Slurmd;
use crate::gpu::Vendor;
use crate::os::text;
use crate::scheduler::Gpus;
use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::slurm::conf_file::ConfError;
use crate::scheduler::slurm::gres::AutoDetect;
use crate::scheduler::slurm::inspect::SlurmConf;
use crate::scheduler::slurm::layout::{ImaginedProlog, order_on};
use crate::scheduler::slurm::layout_error::{AmdError, LayoutError};
use crate::scheduler::slurm::release::Release;
use crate::scheduler::slurm::{GpuOrder, Settings, programs};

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
    let vendor = context.cards.vendor;
    let (by_library, word, library) = match vendor {
        Vendor::Nvidia => (AutoDetect::Nvml, "nvml", "NVML"),
        Vendor::Amd => (AutoDetect::Rsmi, "rsmi", "ROCm SMI"),
    };
    let has_plugin = slurmd.has_plugin(&format!("gpu_{word}"));
    let is_detected = [by_library, AutoDetect::Full].contains(&gpus.autodetect);
    let detects_unasked = slurmd.release >= Some(FIRST_TO_DETECT_WITHOUT_GRES_CONF)
        && conf.nodes_called(&node)?.is_empty()
        && !conf.folder().join("gres.conf").exists();
    let order = order_on(&context.config.table::<Settings>().gpu_order, vendor);
    let count = match order {
        _ if !gpus.entries.is_empty() => gpus.entries.len(),
        GpuOrder::Listed(list) => list.len(),
        GpuOrder::Auto if !is_detected && !detects_unasked => 0,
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
    if gpus.shares {
        findings.note("the node has shard or mps, so jobs on one GPU get the most permissive mode");
    }
    let needs_plugin = gpus.autodetect == by_library && gpus.files().is_empty();
    if needs_plugin && has_plugin == Some(false) {
        findings.warning(
            format!("gres.conf finds the GPUs only through AutoDetect={word}, and slurmd has no gpu_{word} plugin"),
            "install that plugin, or write File= lines as gpumode features --gres-conf prints them",
        );
        return Ok(());
    }
    if is_detected && has_plugin.is_none() {
        findings.note(format!(
            "slurmd's plugins were not found, so it is taken to be built with {library}"
        ));
    }

    let prolog = ImaginedProlog {
        conf,
        node: &node,
        has_start_time: slurmd.release.is_none_or(|release| release >= FIRST_WITH_START_TIME),
        has_sluid: slurmd.release >= Some(FIRST_WITH_SLUID),
        detects: has_plugin != Some(false),
        order,
        inventory: context.inventory,
    };
    let names_of = |numbers: &[u32]| match prolog.allocation(numbers)?.gpus {
        Gpus::Named(names) => Ok::<_, LayoutError>(names),
        _ => Ok(Vec::new()),
    };
    let numbers: Vec<u32> = (0..).take(count).collect();
    let names = names_of(&numbers).and_then(|names| match names.len() {
        // Other vendors' GPUs are left out, so the list does not show which number each card has.
        // On an AMD node, a job with all the cards is on the right ones in any order.
        known if known < count || vendor == Vendor::Amd => {
            numbers.chunks(1).map(|one| Ok(names_of(one)?.pop())).collect()
        }
        _ => Ok(names.into_iter().map(Some).collect::<Vec<_>>()),
    });
    match names {
        Ok(names) => {
            findings.ok(format!("node {node_shown} has {count} GPUs, numbered as below"));
            for (number, name) in names.iter().enumerate() {
                let Some(name) = name else { continue };
                let source = "gres.conf and slurm.gpu_order";
                context.cards.show(&number.to_string(), name, source, findings);
            }
            if gpus.has_types {
                check_types(context, conf, findings);
            }
        }
        Err(LayoutError::Amd(AmdError::Order(doubt))) => findings.error(
            format!("jobs on {node_shown} get no cap and no health check: {}", doubt.problem()),
            doubt.remedy(),
        ),
        // These releases give the hooks a UUID for each whole GPU that slurmd has detected.
        Err(cause)
            if (detects_unasked && vendor == Vendor::Nvidia)
                || matches!(cause, LayoutError::TwoPlugins) =>
        {
            findings.ok(format!("node {node_shown} has {count} GPUs, which Slurm names by UUID"));
            let problem = "a shard or mps job gets only a number, so its requests are refused";
            let remedy = "write AutoDetect=nvml or nvidia in gres.conf, or set slurm.gpu_order";
            match gpus.shares {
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

/// A prolog hears of only one of a job's GPU types, and asks the controller for the rest.
fn check_types(context: &Context, conf: &SlurmConf, findings: &Findings) {
    let config = context.config;
    let clients = [programs::squeue, programs::scontrol].map(|it| it(config, Some(&conf.path)));
    let remedy = match clients.iter().find_map(|client| client.find().err()) {
        _ if config.table::<Settings>().spare_controller => {
            "turn slurm.spare_controller off".to_owned()
        }
        Some(error) => format!("let the prolog ask the controller ({error})"),
        None => return,
    };
    let problem = "a job with GPUs of several types has only one type checked, set and counted";
    match config.policy.has_ceiling() {
        true => findings.warning(format!("{problem}, so max_power misses the others"), remedy),
        false => findings.note(format!("{problem}; to change that, {remedy}")),
    }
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
        let host = text::quoted(&host);
        findings.warning(
            format!("slurm.conf has no node {host}, so it is taken for a dynamic one"),
            "if it has another name there, give that with --node",
        );
    }
    Ok(nodes.pop().or(given).or_else(|| host.split('.').next().map(str::to_owned)))
}
