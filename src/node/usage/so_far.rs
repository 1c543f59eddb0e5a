//! The usage of a job that is still running.

use super::{Reason, Usage};
use crate::node::WorkerContext;
use crate::node::event::{Departure, Event};
use crate::node::spool::{Holder, Record};

impl WorkerContext<'_> {
    /// Reports a running job's usage as if the job left now. Nothing changes.
    pub fn report_usage_so_far(&self, record: &Record, holder: &Holder) {
        if self.inventory.boot_id().is_ok_and(|boot_id| record.is_from_earlier_boot(&boot_id)) {
            return;
        }
        let gpu = self.inventory.reopen(&record.uuid, record.pci).ok();
        let usage = (holder.meter.as_ref()).map_or_else(
            || Usage::unknown(Reason::NotRead),
            |start| self.usage_since(start, record, gpu.as_ref()).with_cap_of(holder),
        );
        let so_far = Departure::of(record.card(), &record.boot_id, holder, Some(usage), false);
        self.send(Event::Left(so_far));
    }
}
