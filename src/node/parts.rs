//! A card that counts as several GPUs, such as an MI250, has one power limit. That limit is on the
//! record of the card's first part, which may be another job's GPU.

use super::event::Event;
use super::gpu_with_record::GpuWithRecord;
use super::hold::Hold;
use super::spool::{GpuState, Holder, Record};
use super::{NodeError, WorkerContext};
use crate::gpu::Gpu;
use crate::setting::power::in_watts;

impl WorkerContext<'_> {
    /// Returns `None` for the first part itself.
    fn record_of_first_part(&self, part: &Gpu) -> Option<Record> {
        let (first, boot_id) = (part.holder_of_limit()?, self.inventory.boot_id().ok()?);
        let is_first = |it: &Record| it.minor == Some(first) && !it.is_from_earlier_boot(&boot_id);
        self.spool.readable_records().find(is_first)
    }

    /// An operator may have capped the card.
    pub(super) fn tell_of_cap_on_card(&self, part: &Gpu) {
        let Some(record) = self.record_of_first_part(part) else { return };
        let limit = record.target(None).power_milliwatts;
        if let Some(limit) = limit.filter(|it| Some(*it) < record.baseline.power_milliwatts) {
            let (uuid, limit) = (&part.uuid, in_watts(limit));
            let text = format!(
                "the card that {uuid} is a part of is capped at {limit}, which may slow this job down"
            );
            self.send_about(part.card(), Event::for_user(text));
        }
    }
}

impl Hold<'_> {
    /// A job has a cap only while it has all the parts. So an earlier job that has missed its epilog
    /// loses its cap with `part`. It stays on the first part's record, since that GPU is not this job's.
    pub(super) fn lift_earlier_cap(&self, part: &Gpu) -> Result<(), NodeError> {
        let node = self.node;
        let Some(first) = node.record_of_first_part(part) else { return Ok(()) };
        let lock = node.records.lock(&first.uuid)?;
        let own =
            Holder { shares: self.options.shared, ..Holder::new(self.job, GpuState::default()) };
        let Some(mut record) = lock.read()?.filter(|it| it.newer_holder(&own).is_none()) else {
            return Ok(());
        };
        let has_lost_part = |holder: &Holder| {
            let is_over = self.options.ended.iter().any(|ended| ended.is_same_hold(holder));
            holder.ended || is_over || (own.displaces(holder) && !holder.is_repeated_by(&own))
        };
        if !record.drop_caps(has_lost_part) {
            return Ok(());
        }
        // The record changes last, so that the next prolog still finds the cap if this one is killed.
        let mut gpu = GpuWithRecord::new(node, record, None);
        if node.put_back(&mut gpu, &*lock) {
            lock.store(gpu.record.tidied().as_ref())?;
        }
        Ok(())
    }
}
