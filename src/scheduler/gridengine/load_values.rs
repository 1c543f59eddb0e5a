//! A node's GPUs as Grid Engine's load values, which hooks/sensor/complexes declares.

use super::settings::Settings;
use crate::config::Config;
use crate::gpu::{GpuFacts, GpuUuid, names};
use crate::os::text::distinct;

/// The value for a queue's `load_thresholds`. `gpu_healthy` would not do, since it is false even
/// where the site has told gpumode to drain nothing.
pub const DRAINED: &str = "gpu_drained";

#[derive(Clone, Copy)]
pub struct State {
    pub is_healthy: bool,
    /// gpumode keeps the host out of service.
    pub is_drained: bool,
}

/// Returns every value each time, so that no outdated value stays behind in the cell.
pub fn of(
    gpus: &[GpuFacts],
    State { is_healthy, is_drained }: State,
    held: &[GpuUuid],
    config: &Config,
) -> [(&'static str, String); 9] {
    let described = if is_healthy { gpus } else { &[] };
    let answering = || gpus.iter().filter(|gpu| gpu.problem.is_none());
    // A job cannot choose among a host's GPUs, so a size is the one that all of them reach.
    let whole = described.iter().filter(|gpu| !gpu.is_in_mig_mode());
    let memory_gib = whole.map(|gpu| gpu.memory_gib).min().flatten().unwrap_or(0);
    let capability = described.iter().map(|gpu| gpu.compute_capability).min().flatten();
    let (major, minor) = capability.unwrap_or_default();
    // The prolog too passes over a lost GPU and hands out the others.
    let is_free = |gpu: &&GpuFacts| {
        let is_on_offer = config.table::<Settings>().gpus.iter().any(|name| gpu.has_name(name));
        is_on_offer
            && !gpu.is_in_mig_mode()
            && gpu.uuid.as_ref().is_some_and(|uuid| !held.contains(uuid))
    };
    let modes = config.policy.modes_on_offer(described);
    [
        (DRAINED, flag(is_drained)),
        ("gpu_healthy", flag(is_healthy)),
        ("gpu_count", answering().count().to_string()),
        ("gpu_free", answering().filter(is_free).count().to_string()),
        ("gpu_model", list(described.iter().map(names::model))),
        ("gpu_memory", format!("{memory_gib}G")),
        ("gpu_cc", format!("{major}.{minor}")),
        ("gpu_mig", flag(described.iter().any(|gpu| gpu.is_in_mig_mode()))),
        ("gpu_modes", list(modes.iter().map(ToString::to_string))),
    ]
}

fn flag(is_so: bool) -> String {
    u8::from(is_so).to_string()
}

/// Joins the names with `+`, because a comma would end a user's `-l` request.
fn list(names: impl Iterator<Item = String>) -> String {
    let names = distinct(names);
    if names.is_empty() { "none".to_owned() } else { names.join("+") }
}
