//! The ceilings on a GPU's power limit, and how a limit that someone else has set becomes one. No I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Holder, Record};

/// The ceilings that belong to the GPU. A job's own ceiling is on its holder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    /// From `set --power`. Each job that starts takes a copy, and keeps it unless `--now` is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_milliwatts: Option<u32>,
    /// The limit to which someone else has lowered the GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowered_milliwatts: Option<u32>,
    /// The pins before and after a `set` that has not finished. The GPU may have any of them, and
    /// that must not look like someone else's doing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsettled_milliwatts: BTreeSet<u32>,
}

impl Ceilings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The lowest ceiling while no job holds the GPU.
    pub fn when_idle(&self) -> Option<u32> {
        self.pinned_milliwatts.into_iter().chain(self.lowered_milliwatts).min()
    }
}

impl Holder {
    pub(super) fn ceilings(&self) -> impl Iterator<Item = u32> {
        self.ceiling_milliwatts.into_iter().chain(self.pinned_milliwatts)
    }
}

impl Record {
    /// The limit for these holders: the highest that one of them wants, under the lowest ceiling.
    pub(super) fn power_for(&self, holders: &[&Holder]) -> Option<u32> {
        let baseline = self.baseline.power_milliwatts?;
        let wanted = holders.iter().filter_map(|holder| {
            holder.wants.settings.power_milliwatts.or(self.baseline.power_milliwatts)
        });
        let ceilings = holders.iter().flat_map(|holder| holder.ceilings());
        let of_gpu = match holders {
            [] => self.ceilings.when_idle(),
            _ => self.ceilings.lowered_milliwatts,
        };
        Some(ceilings.chain(of_gpu).fold(wanted.max().unwrap_or(baseline), u32::min))
    }

    /// Takes account of the limit that the GPU was found to have. Returns whether the record changed.
    pub fn note_limit(&mut self, found: u32) -> bool {
        let Some(baseline) = self.baseline.power_milliwatts else { return false };
        // gpumode never goes above a lowered limit, so someone else has raised it again.
        if self.ceilings.lowered_milliwatts.is_some_and(|lowered| found > lowered) {
            let is_still_lowered = found < baseline && !self.may_have_set(found);
            self.ceilings.lowered_milliwatts = is_still_lowered.then_some(found);
            if self.holders.is_empty() {
                self.baseline.power_milliwatts = Some(baseline.max(found));
            }
            return true;
        }
        // The GPU may still be set for the jobs that have ended, or already for the others.
        let (all, counted) = (Vec::from_iter(&self.holders), self.counted_holders());
        let of_live = self.power_for(&counted).filter(|_| !counted.is_empty());
        let expected = self.power_for(&all).max(of_live).unwrap_or(baseline);
        let is_lowered = found < expected.min(baseline) && !self.may_have_set(found);
        if is_lowered {
            self.ceilings.lowered_milliwatts = Some(found);
        }
        is_lowered
    }

    /// A run that was killed leaves the GPU at a limit that is on the record, but is not its target.
    fn may_have_set(&self, limit: u32) -> bool {
        let is_holders = |holder: &Holder| {
            holder.ceilings().chain(holder.wants.settings.power_milliwatts).any(|own| own == limit)
        };
        self.ceilings.pinned_milliwatts == Some(limit)
            || self.ceilings.unsettled_milliwatts.contains(&limit)
            || self.holders.iter().any(is_holders)
    }

    /// Sets the operator's ceiling, or with `None` removes it. The jobs that hold the GPU go on as
    /// they are, unless `now` is set.
    pub fn pin_power(&mut self, milliwatts: Option<u32>, now: bool) {
        let ceilings = &mut self.ceilings;
        let unsettled = &mut ceilings.unsettled_milliwatts;
        unsettled.extend(ceilings.pinned_milliwatts.into_iter().chain(milliwatts));
        ceilings.pinned_milliwatts = milliwatts;
        for holder in self.holders.iter_mut().filter(|_| now) {
            unsettled.extend(holder.pinned_milliwatts);
            holder.pinned_milliwatts = milliwatts;
        }
        // A lowered limit stays in force. It only stops being a ceiling, and becomes the card's own.
        if milliwatts.is_none() && self.holders.is_empty() {
            let lowered = ceilings.lowered_milliwatts.take();
            self.baseline.power_milliwatts = lowered.or(self.baseline.power_milliwatts);
        }
    }
}
