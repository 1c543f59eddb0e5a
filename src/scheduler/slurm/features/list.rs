//! Slurm's features for a node's GPUs, and the names that gpumode may add and remove.

use super::settings::Features;
use crate::config::Config;
use crate::gpu::names::{self, is_number, is_word_character};
use crate::gpu::{GpuFacts, Mode};
use crate::os::text::distinct;

/// Each feature is true of at least one of the GPUs.
pub fn of(gpus: &[GpuFacts], config: &Config) -> Vec<String> {
    let models = gpus.iter().map(|gpu| format!("gpu_model_{}", names::model(gpu)));
    // No job gets the whole memory of a card that is split.
    let whole = gpus.iter().filter(|gpu| !gpu.is_in_mig_mode());
    let sizes = whole.filter_map(|gpu| gpu.memory_gib).map(|gib| format!("gpu_mem_{gib}gb"));
    let capabilities = gpus.iter().filter_map(|gpu| gpu.compute_capability);
    let capabilities = capabilities.map(|(major, minor)| format!("gpu_cc_{major}.{minor}"));
    let mig = gpus.iter().filter_map(|gpu| gpu.mig_profiles.as_ref()).flat_map(|profiles| {
        let profiles = profiles.iter().map(|profile| format!("gpu_mig_{}", names::word(profile)));
        ["gpu_mig".to_owned()].into_iter().chain(profiles)
    });
    let modes = config.policy.modes_on_offer(gpus).into_iter().map(|mode| format!("gpu_{mode}"));
    let features = models.chain(sizes).chain(capabilities).chain(mig).chain(modes);
    // A feature that gpumode would not recognize later could never be withdrawn.
    distinct(features.filter(|feature| is_ours(feature, config)))
}

/// Whether the feature has exactly a form that [`of`] makes. A common prefix is not enough.
pub fn is_ours(feature: &str, config: &Config) -> bool {
    let Some(name) = feature.strip_prefix("gpu_") else { return false };
    let has_our_form = match name.split_once('_') {
        Some(("model", model)) => !model.is_empty() && model.chars().all(is_word_character),
        Some(("mem", size)) => size.strip_suffix("gb").is_some_and(is_number),
        Some(("cc", capability)) => {
            capability.split_once('.').is_some_and(|(a, b)| is_number(a) && is_number(b))
        }
        Some(("mig", profile)) => is_mig_profile(profile),
        Some(_) => false,
        None => name == "mig" || Mode::ALL.iter().any(|mode| mode.to_string() == name),
    };
    has_our_form && !config.table::<Features>().keep.iter().any(|kept| kept == feature)
}

/// A profile is such as `1g.10gb`, `1c.3g.40gb` or `1g.10gb+me`.
fn is_mig_profile(profile: &str) -> bool {
    let plain = profile.split(['+', '-']).next().unwrap_or_default();
    let fields: Vec<&str> = plain.split('.').collect();
    let units = if fields.len() == 3 { &["c", "g", "gb"][..] } else { &["g", "gb"] };
    let is_count = |(field, unit): (&&str, &&str)| field.strip_suffix(unit).is_some_and(is_number);
    fields.len() == units.len() && fields.iter().zip(units).all(is_count)
}
