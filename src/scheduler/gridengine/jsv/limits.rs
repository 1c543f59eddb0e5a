//! Limits for each slot, by kind of host.

use super::Rejection;
use super::protocol::Described;
use super::resources::as_number;
use crate::os::text;
use crate::scheduler::gridengine::amount::Amount;
use crate::scheduler::gridengine::qconf::{Complex, Counting};
use crate::scheduler::gridengine::settings::{HostGroup, Settings, SlotLimits};
use crate::setting::Key;

/// How a job's requests compare with the limits.
#[derive(Default)]
pub struct Fit<'s> {
    pub roomy: Vec<&'s HostGroup>,
    pub tight: Vec<&'s HostGroup>,
    /// The limits that the job is over, in words.
    pub excess: String,
    /// The comparison depends on the job's number of slots.
    pub used_slots: bool,
}

/// `hard` has the complexes' full names.
pub fn fit<'s>(
    limits: &'s SlotLimits,
    job: &Described,
    hard: &[(&str, &str)],
    complexes: &[Complex],
) -> Result<Fit<'s>, Rejection> {
    let slots = fewest_slots(job);
    let mut fit = Fit::default();
    let mut excesses = Vec::new();
    for (name, written) in hard {
        if !limits.values().any(|limits| limits.contains_key(*name)) {
            continue;
        }
        let limited = limits.iter().filter_map(|(group, limits)| Some((group, limits.get(*name)?)));
        let asked: Amount = as_number(written)
            .parse()
            .map_err(|bad| Rejection::new(format!("-l {name}: {bad}")))?;
        let is_spread = slots > 1
            && complexes.iter().any(|each| each.name == *name && each.counting == Counting::Once);
        fit.used_slots |= is_spread;
        let per_slot = if is_spread { asked.value / f64::from(slots) } else { asked.value };
        let over: Vec<_> = limited.filter(|(_, limit)| per_slot > limit.value).collect();
        if !over.is_empty() {
            let each = over.iter().map(|(group, limit)| format!("{limit} on {}", group.as_str()));
            let (name, each) = (text::escaped(name), Vec::from_iter(each).join(", "));
            excesses.push(format!("{name}={asked} is over the limit for a slot: {each}"));
            fit.tight.extend(over.into_iter().map(|(group, _)| group));
        }
    }
    fit.roomy = limits.keys().filter(|group| !fit.tight.contains(group)).collect();
    fit.excess = excesses.join("; ");
    Ok(fit)
}

/// Whether the complexes could change how the job fits: one that counts once is spread over its
/// slots, and a name may be the shortcut of a limited one.
pub fn depends_on_complexes(settings: &Settings, job: &Described, hard: &[(&str, &str)]) -> bool {
    let limits = &settings.slot_limits;
    let is_full = |name: &str| {
        name == "hostname"
            || name == settings.gpu_complex
            || Key::ALL.into_iter().any(|key| name == settings.complex(key))
            || limits.values().any(|limits| limits.contains_key(name))
    };
    let is_over = || fit(limits, job, hard, &[]).is_ok_and(|fit| !fit.tight.is_empty());
    !limits.is_empty()
        && (hard.iter().any(|(name, _)| !is_full(name)) || (fewest_slots(job) > 1 && is_over()))
}

fn fewest_slots(job: &Described) -> u32 {
    job.parameter("pe_min").and_then(|slots| slots.parse().ok()).unwrap_or(1)
}
