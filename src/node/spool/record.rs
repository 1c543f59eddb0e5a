//! One GPU's record, and how jobs and pins change it. No I/O.

use serde::{Deserialize, Serialize};

use super::{Ceilings, Holder};
use crate::gpu::{CardId, Gpu, GpuUuid, Mode, PciId};
use crate::job::Job;
use crate::node::mps::Daemon;
use crate::setting::{self, Setting, State};

/// The newest format. Raise this whenever an older gpumode would restore a new record wrongly or in
/// part.
pub const VERSION: u64 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub version: u64,
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minor: Option<u32>,
    pub boot_id: String,
    /// Each setting as it was before gpumode first had a say in it.
    pub baseline: State,
    /// The idle mode that an operator has set, above the site's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Ceilings::is_empty")]
    pub ceilings: Ceilings,
    pub holders: Vec<Holder>,
}

impl Record {
    pub fn new(gpu: &Gpu, boot_id: &str) -> Self {
        Self::of_card(gpu.card(), boot_id)
    }

    /// An empty record for a card that need not be open.
    pub fn of_card(CardId { uuid, pci, minor }: CardId, boot_id: &str) -> Self {
        Self {
            version: VERSION,
            uuid,
            pci,
            minor,
            boot_id: boot_id.to_owned(),
            baseline: State::default(),
            pinned_mode: None,
            ceilings: Ceilings::default(),
            holders: Vec::new(),
        }
    }

    pub(super) fn with_holders(&self, holders: Vec<Holder>) -> Self {
        let (baseline, ceilings) = (self.baseline.clone(), self.ceilings.clone());
        Self {
            baseline,
            pinned_mode: self.pinned_mode,
            ceilings,
            holders,
            ..Self::of_card(self.card(), &self.boot_id)
        }
    }

    pub fn card(&self) -> CardId {
        CardId { uuid: self.uuid.clone(), pci: self.pci, minor: self.minor }
    }

    /// A reboot resets every GPU and ends every job.
    pub fn is_from_earlier_boot(&self, boot_id: &str) -> bool {
        self.boot_id != boot_id
    }

    pub fn live_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| !holder.ended)
    }

    /// The live holders of the other jobs of `job`'s scheduler, the oldest first.
    pub fn other_holders(records: impl IntoIterator<Item = Self>, job: &Job) -> Vec<Holder> {
        let mut holders = Vec::from_iter(records.into_iter().flat_map(|record| record.holders));
        holders
            .retain(|holder| !holder.ended && !holder.is(job) && holder.scheduler == job.scheduler);
        holders.sort_by(|a, b| a.since.cmp(&b.since));
        holders
    }

    /// The MPS daemon that should be running.
    pub fn daemon(&self) -> Option<&Daemon> {
        self.live_holders().find_map(|holder| holder.wants.mps.as_ref())
    }

    /// Whether gpumode has a say in the setting. Until it has, the setting is the administrator's.
    pub fn covers(&self, setting: &dyn Setting) -> bool {
        setting.show(&self.baseline).is_some() || self.is_wanted(setting)
    }

    fn is_wanted(&self, setting: &dyn Setting) -> bool {
        let wants = |holder: &Holder| setting.show(&holder.wants.settings).is_some();
        let has_say = self.pinned_mode.is_some() || self.holders.iter().any(|it| !it.observes);
        let mut ceilings = self.holders.iter().flat_map(Holder::ceilings);
        let ceiling = ceilings.next().or(self.ceilings.when_idle());
        (setting.is_always_recorded() && has_say)
            || self.holders.iter().any(wants)
            || setting.show(&State { power_milliwatts: ceiling, ..State::default() }).is_some()
    }

    /// Whether neither a job, nor a pin, nor a lowered limit needs the record.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.pinned_mode.is_none() && self.ceilings.when_idle().is_none()
    }

    /// Whether an earlier attempt to put the GPU back did not finish.
    pub fn awaits_restore(&self) -> bool {
        self.is_empty() || self.holders.iter().any(|holder| holder.ended)
    }

    /// The holder that came after `newcomer`, whose prolog must therefore be late.
    pub fn newer_holder(&self, newcomer: &Holder) -> Option<&Holder> {
        self.live_holders().find(|holder| match holder.is_same_job(newcomer) {
            true => newcomer.run.is_before(&holder.run),
            false => newcomer.displaces(holder) && newcomer.run.started_before(&holder.run),
        })
    }

    /// Adds a holder, and ends those that it displaces.
    pub fn admit(&mut self, mut newcomer: Holder) {
        for holder in self.live_holders() {
            if holder.is_repeated_by(&newcomer) {
                // A repeated prolog must not start the count again.
                if !holder.is_abandoned() {
                    newcomer.meter = holder.meter.clone().or(newcomer.meter);
                    newcomer.forced_milliwatts = holder.forced_milliwatts;
                    newcomer.found_milliwatts = holder.found_milliwatts;
                }
                // Without a known run this may be a new job with an old id, which must not be
                // blamed for the processes that began before it.
                if !holder.run.is_unknown() && holder.run == newcomer.run {
                    newcomer.since_ticks = holder.since_ticks;
                }
                newcomer.displaced_owners.extend(holder.displaced_owners.clone());
            } else if newcomer.displaces(holder) && !holder.run.started_before(&newcomer.run) {
                // The newcomer's prolog may be the late one, and this job may still be running.
                newcomer.displaced_owners.extend(holder.displaced_owners.clone());
                newcomer.displaced_owners.insert(holder.owner_key());
            }
        }
        self.end(|holder| holder.is_same_job(&newcomer) || newcomer.displaces(holder));
        newcomer.pinned_milliwatts = self.ceilings.pinned_milliwatts;
        self.holders.push(newcomer);
        if self.live_holders().count() > 1 {
            let live = self.holders.iter_mut().filter(|holder| !holder.ended);
            live.filter_map(|holder| holder.meter.as_mut()).for_each(|meter| meter.shared = true);
        }
    }

    /// If accounting was found off, the chosen running jobs get no busy time and no peak memory. The
    /// record must remember this, since the driver will not. Returns whether the record has changed.
    pub fn note_accounting(&mut self, found: &State, is_chosen: impl Fn(&Holder) -> bool) -> bool {
        let is_hit = |holder: &&mut Holder| {
            found.accounting == Some(false) && !holder.ended && is_chosen(holder)
        };
        let meters = self.holders.iter_mut().filter(is_hit).filter_map(|hit| hit.meter.as_mut());
        meters.fold(false, |has_changed, meter| meter.lose_accounting() | has_changed)
    }

    /// Marks the chosen holders as over.
    pub fn end(&mut self, is_chosen: impl Fn(&Holder) -> bool) {
        for holder in &mut self.holders {
            holder.ended |= is_chosen(holder);
        }
    }

    /// Sets the idle mode, or with `None` leaves it to the site again. The jobs that hold the GPU
    /// go on as they are, unless `now` is set.
    pub fn pin_mode(&mut self, mode: Option<Mode>, now: bool, idle_mode: Option<Mode>) {
        let (idle, as_found) = (self.idle(idle_mode), self.idle(None));
        for holder in &mut self.holders {
            let present = if holder.observes { as_found.mode } else { idle.mode };
            holder.wants.settings.mode = holder.wants.settings.mode.or(present);
            if now {
                holder.forced_mode = mode;
            }
        }
        self.pinned_mode = mode;
    }

    /// What is left to record once the GPU is in its target state.
    pub fn settled(mut self) -> Option<Self> {
        self.holders.retain(|holder| !holder.ended);
        self.tidied()
    }

    /// Like [`Self::settled`], but ended holders stay, for a run that does not report them.
    pub fn tidied(mut self) -> Option<Self> {
        self.ceilings.unsettled_milliwatts.clear();
        for setting in setting::ALL {
            if !self.is_wanted(setting) {
                setting.clear(&mut self.baseline);
            }
        }
        Some(self).filter(|record| !record.is_empty())
    }
}
