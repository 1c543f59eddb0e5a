//! Slurm's features for a node's GPUs, and which names are ours to add and remove.

use super::settings::Features;
use crate::config::Config;
use crate::gpu::names::{self, is_number, is_word_character};
use crate::gpu::{GpuFacts, Mode};
use crate::os::text::distinct;

/// Each is true of at least one of the GPUs.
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
    // What we would not know for ours later could never be withdrawn.
    distinct(features.filter(|feature| is_ours(feature, config)))
}

/// Whether it has exactly the form of one that [`of`] makes. A shared start is not enough.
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

/// `1g.10gb`, `1c.3g.40gb` or `1g.10gb+me`
fn is_mig_profile(profile: &str) -> bool {
    let plain = profile.split(['+', '-']).next().unwrap_or_default();
    let counts = |part: &str, unit| part.strip_suffix(unit).is_some_and(is_number);
    match plain.split('.').collect::<Vec<_>>()[..] {
        [slices, memory] => counts(slices, "g") && counts(memory, "gb"),
        [compute, slices, memory] => {
            counts(compute, "c") && counts(slices, "g") && counts(memory, "gb")
        }
        _ => false,
    }
}
