//! The name under which the history has the start and the end of one job's time on one card.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Holder, Spool};
use crate::gpu::GpuUuid;

/// The boot and the card are checksums, which keeps the history's lines short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HoldId {
    pub boot: u32,
    pub card: u32,
    /// The microseconds from the boot to the prolog.
    pub began: u64,
}

impl HoldId {
    pub fn of(boot_id: &str, card: &GpuUuid, holder: &Holder) -> Option<Self> {
        let checksum = |text: &str| {
            let mut sum = flate2::Crc::new();
            sum.update(text.as_bytes());
            sum.sum()
        };
        let began = holder.uptime_at_start()?;
        Some(Self { boot: checksum(boot_id), card: checksum(card.as_str()), began })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let checksum = |place| u32::from_str_radix(text.get(place)?, 16).ok();
        let began = text.get(18..)?.parse().ok()?;
        Some(Self { boot: checksum(0..8)?, card: checksum(9..17)?, began })
    }
}

impl fmt::Display for HoldId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}-{:08x}-{}", self.boot, self.card, self.began)
    }
}

impl Spool {
    /// The holds that an epilog can still time. Returns `None` if a record cannot be read.
    pub fn running_holds(&self, boot_id: &str) -> Option<HashSet<HoldId>> {
        let mut holds = HashSet::new();
        for uuid in self.list().ok()? {
            let record = self.peek(&uuid).ok()?.filter(|it| !it.is_from_earlier_boot(boot_id));
            let running = record.iter().flat_map(|record| record.live_holders());
            let timed = running.filter(|holder| !holder.is_abandoned());
            holds.extend(timed.filter_map(|holder| HoldId::of(boot_id, &uuid, holder)));
        }
        for job in self.running_mig_jobs(boot_id) {
            holds.extend(job.cards().flat_map(|card| HoldId::of(boot_id, &card.uuid, &job.holder)));
        }
        Some(holds)
    }
}
