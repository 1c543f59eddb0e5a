//! A node's GPUs as Grid Engine's load values, which hooks/sensor/complexes declares.

use super::features::{distinct, modes_on_offer};
use super::{GpuFacts, Survey};
use crate::config::Config;

/// Always every value, so that none that is no longer true stays behind in the cell.
pub fn of(survey: &Survey, config: &Config) -> [(&'static str, String); 8] {
    let described = survey.whole().unwrap_or_default();
    // A job cannot choose among a host's GPUs, so a size is the one that all of them reach.
    let whole = described.iter().filter(|gpu| gpu.mig.is_none());
    let memory_gib = whole.map(|gpu| gpu.memory_gib).min().flatten().unwrap_or(0);
    let capability = described.iter().map(|gpu| gpu.compute_capability).min().flatten();
    let (major, minor) = capability.unwrap_or_default();
    // As in the prolog, which passes over a lost GPU and hands out the others.
    let is_free = |gpu: &&GpuFacts| gpu.mig.is_none() && survey.unheld.contains(&gpu.uuid);
    [
        ("gpu_healthy", flag(survey.trouble.is_none())),
        ("gpu_count", survey.gpus.len().to_string()),
        ("gpu_free", survey.gpus.iter().filter(is_free).count().to_string()),
        ("gpu_model", list(described.iter().map(GpuFacts::model))),
        ("gpu_memory", format!("{memory_gib}G")),
        ("gpu_cc", format!("{major}.{minor}")),
        ("gpu_mig", flag(described.iter().any(|gpu| gpu.mig.is_some()))),
        ("gpu_modes", list(modes_on_offer(described, config).iter().map(ToString::to_string))),
    ]
}

fn flag(is_so: bool) -> String {
    u8::from(is_so).to_string()
}

/// A comma would end a request for it.
fn list(names: impl Iterator<Item = String>) -> String {
    let names = distinct(names);
    if names.is_empty() { "none".to_owned() } else { names.join("+") }
}
