//! The power limit that follows from a record, and how pins and others' limits change it. No I/O.

use super::{Holder, Record};
use crate::gpu::Vendor;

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
        let of_holders = self
            .holders
            .iter()
            .flat_map(|holder| holder.ceilings().chain(holder.wants.settings.power_milliwatts));
        let unsettled = self.ceilings.unsettled_milliwatts.iter().copied();
        let mut written = of_holders.chain(self.ceilings.pinned_milliwatts).chain(unsettled);
        written.any(|own| Vendor::of_card(self.minor).may_round_down(own, limit))
    }

    /// The card has not taken the limit `rejected`, and has `found`. A holder that wanted that limit now wants
    /// the rounded one, or else none, so that every ceiling can still hold. Returns whether any holder did.
    pub fn give_up_limit(&mut self, rejected: u32, found: Option<u32>) -> bool {
        let vendor = Vendor::of_card(self.minor);
        let rounded =
            found.filter(|found| *found != rejected && vendor.may_round_down(rejected, *found));
        let mut has_changed = false;
        for wanted in self.holders.iter_mut().map(|it| &mut it.wants.settings.power_milliwatts) {
            if *wanted == Some(rejected) {
                (*wanted, has_changed) = (rounded, true);
            }
        }
        has_changed
    }

    /// Takes their caps and their rules' ceilings from the chosen holders. Returns whether they had any.
    pub fn drop_caps(&mut self, is_chosen: impl Fn(&Holder) -> bool) -> bool {
        let chosen = self.holders.iter_mut().filter(|holder| is_chosen(holder));
        let limits = chosen.flat_map(|holder| {
            [holder.wants.settings.power_milliwatts.take(), holder.ceiling_milliwatts.take()]
        });
        let dropped = Vec::from_iter(limits.flatten());
        self.ceilings.unsettled_milliwatts.extend(&dropped);
        !dropped.is_empty()
    }

    /// Sets the operator's ceiling, or with `None` removes it. The jobs that hold the GPU go on as
    /// they are, unless `now` is set.
    pub fn pin_power(&mut self, milliwatts: Option<u32>, now: bool) {
        let in_force = self.power_for(&self.counted_holders());
        let cuts = milliwatts.filter(|new| in_force.is_none_or(|old| *new < old));
        let ceilings = &mut self.ceilings;
        let unsettled = &mut ceilings.unsettled_milliwatts;
        unsettled.extend(ceilings.pinned_milliwatts.into_iter().chain(milliwatts));
        ceilings.pinned_milliwatts = milliwatts;
        for holder in self.holders.iter_mut().filter(|_| now) {
            unsettled.extend(holder.pinned_milliwatts);
            holder.pinned_milliwatts = milliwatts;
            holder.forced_milliwatts = holder.forced_milliwatts.into_iter().chain(cuts).min();
        }
        // A lowered limit stays in force. It only stops being a ceiling, and becomes the card's own.
        if milliwatts.is_none() && self.holders.is_empty() {
            let lowered = ceilings.lowered_milliwatts.take();
            self.baseline.power_milliwatts = lowered.or(self.baseline.power_milliwatts);
        }
    }
}
