//! A node's lines for slurm.conf and gres.conf.

use super::list;
use super::settings::Features;
use crate::config::Config;
use crate::gpu::{GpuFacts, Vendor, names};
use crate::os::host::NodeName;
use crate::os::output::or_dash;
use crate::os::text::distinct;

#[derive(Debug, thiserror::Error)]
#[error("the driver does not say which device file is that of {0}")]
pub struct NoDeviceFile(String);

/// The line leaves out the processors and memory, which `slurmd -C` prints.
pub fn slurm_conf(node: &NodeName, gpus: &[GpuFacts], config: &Config) -> String {
    let types: Vec<String> = by_device_file(gpus).into_iter().flat_map(gres_types).collect();
    let counted = |kind: &String| {
        format!("gpu:{kind}:{}", types.iter().filter(|other| *other == kind).count())
    };
    let mask = config.table::<Features>().weight_mask.as_ref();
    let fields = [
        ("NodeName", node.to_string()),
        ("Gres", distinct(types.iter().map(counted)).join(",")),
        ("Features", list::of(gpus, config).join(",")),
        ("Weight", mask.map(|mask| mask.weigh(gpus).to_string()).unwrap_or_default()),
    ];
    let given = fields.iter().filter(|(_, value)| !value.is_empty());
    given.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}

/// Returns one line for each model.
pub fn gres_conf(node: &NodeName, gpus: &[GpuFacts]) -> Result<Vec<String>, NoDeviceFile> {
    // A MIG instance gets new device files whenever it is made, so slurmd must detect the files.
    if gpus.iter().any(|gpu| gpu.is_in_mig_mode()) {
        return Ok(vec![format!("NodeName={node} AutoDetect=nvml")]);
    }
    let gpus = by_device_file(gpus);
    let line = |model: String| {
        let alike = gpus.iter().filter(|gpu| names::model(gpu) == model);
        let minors =
            alike.map(|gpu| gpu.minor.ok_or_else(|| NoDeviceFile(or_dash(gpu.uuid.as_ref()))));
        let minors = minors.collect::<Result<Vec<_>, _>>()?;
        let prefix = Vendor::of_card(minors.first().copied()).device_prefix();
        Ok(format!("NodeName={node} Name=gpu Type={model} File={prefix}{}", ranges(&minors)))
    };
    distinct(gpus.iter().map(|gpu| names::model(gpu))).into_iter().map(line).collect()
}

fn by_device_file(gpus: &[GpuFacts]) -> Vec<&GpuFacts> {
    let mut gpus: Vec<_> = gpus.iter().collect();
    gpus.sort_by_key(|gpu| gpu.minor);
    gpus
}

/// Returns a type for each thing that Slurm can hand out. A MIG instance gets the whole name that
/// slurmd detects, because slurmd might match a shorter name to the type of a whole card.
fn gres_types(gpu: &GpuFacts) -> Vec<String> {
    let Some(profiles) = &gpu.mig_profiles else { return vec![names::model(gpu)] };
    let card =
        names::word(gpu.name.as_deref().unwrap_or_default().split('-').next().unwrap_or_default());
    profiles.iter().map(|profile| format!("{card}_{}", names::word(profile))).collect()
}

/// Writes numbers as `2` or `[0-1,3]`.
fn ranges(ascending: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        run => run.iter().map(u32::to_string).collect(),
    };
    let runs: Vec<String> = ascending.chunk_by(|a, b| b - a == 1).map(range).collect();
    if ascending.len() == 1 { runs.concat() } else { format!("[{}]", runs.join(",")) }
}
