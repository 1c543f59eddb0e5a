//! The state of GPUs between jobs: an operator's pin, and the site's `idle_mode`.

use super::event::Event;
use super::gpu_with_record::GpuWithRecord;
use super::spool::{IdleMode, LockedRecord, Record};
use super::transaction::{LockedGpu, Transaction};
use super::{NodeError, WorkerContext, in_mig_mode, leftovers};
use crate::gpu::{Gpu, GpuRef, GpuUuid, Mode, PciId, ProcessKind, Vendor};
use crate::os::parallel;
use crate::setting::{self, Cap, Key, Setting, SettingError, State, power};

/// What an operator asks of `set`.
#[derive(Clone, Copy, Debug)]
pub struct Pin {
    pub mode: Order<Mode>,
    pub power: Order<Cap>,
}

#[derive(Clone, Copy, Debug)]
pub enum Order<T> {
    Keep,
    Set(T),
    Drop,
}

impl Pin {
    pub const CLEAR: Self = Self { mode: Order::Drop, power: Order::Drop };

    pub fn sets_nothing(&self) -> bool {
        !matches!(self.mode, Order::Set(_)) && !matches!(self.power, Order::Set(_))
    }
}

struct Pinning {
    pin: Pin,
    vendor: Vendor,
}

impl Pinning {
    fn sets(&self, key: Option<Key>) -> bool {
        matches!(
            (self.pin.mode, self.pin.power, key),
            (Order::Set(_), _, Some(Key::Mode)) | (_, Order::Set(_), Some(Key::Power))
        )
    }
}

impl Transaction for Pinning {
    fn is_about_to_cover(&self, setting: &dyn Setting) -> bool {
        self.sets(setting.key())
    }

    /// An operator who names a GPU wants to know that it did not change.
    fn tolerate_error(&self, key: Option<Key>, error: SettingError) -> Result<(), NodeError> {
        // The record of a job on an AMD card asks for a mode too, which is no concern of this order.
        let is_no_concern = error.is_lack() && !self.vendor.has_modes() && !self.sets(key);
        if is_no_concern { Ok(()) } else { Err(error.into()) }
    }

    fn finish(&self, gpus: &mut [LockedGpu]) -> Result<(), NodeError> {
        for locked in gpus {
            match locked.gpu.record.clone().tidied() {
                None => locked.lock.store(None)?,
                // If this write fails, the GPU's next hook tidies the record.
                Some(record) => drop(locked.lock.store(Some(&record))),
            }
        }
        Ok(())
    }

    fn abandon(&self, locked: &LockedGpu, is_undone: bool) -> Option<Record> {
        if is_undone {
            return locked.record_before.clone();
        }
        // Without its pins a new record awaits `recover`, and keeps the baseline for it.
        let tried = &locked.gpu.record;
        let unpinned =
            || Record { pinned_mode: None, ceilings: Default::default(), ..tried.clone() };
        let mut record = locked.record_before.clone().unwrap_or_else(unpinned);
        record.baseline = record.baseline.or(&tried.baseline);
        record.ceilings.unsettled_milliwatts.extend(&tried.ceilings.unsettled_milliwatts);
        Some(record)
    }
}

impl<'a> WorkerContext<'a> {
    /// A mode is pinned on all the GPUs, or on none. Any other order may be for an emergency, so each
    /// GPU gets it whatever becomes of the rest.
    pub fn pin(&'a self, names: &[GpuRef], pin: Pin, now: bool) -> Result<(), NodeError> {
        if let Order::Set(_) = pin.mode {
            let chosen = self.open(names, &[])?;
            return match chosen.in_mig_mode.first() {
                Some(uuid) => Err(in_mig_mode(uuid.clone()).into()),
                None => self.pin_together(chosen.gpus.into_iter().map(|(gpu, _)| gpu), pin, now),
            };
        }
        let names = self.inventory.expand(names)?;
        let is_named = |minor: u32| {
            names
                .iter()
                .any(|name| self.inventory.find(name).is_ok_and(|it| it.minor == Some(minor)))
        };
        let pin_one = |name: &GpuRef| match self.inventory.find(name)? {
            // A card's further parts get the order through its first.
            gpu if gpu.holder_of_limit().is_some_and(is_named) => Ok(()),
            gpu => self.pin_together([gpu], pin, now),
        };
        parallel::map(&names, |name| pin_one(name).map_err(|error| self.send(error)));
        Ok(())
    }

    /// See [`Record::pin_mode`] and [`Record::pin_power`].
    fn pin_together(
        &'a self,
        chosen: impl IntoIterator<Item = Gpu<'a>>,
        pin: Pin,
        now: bool,
    ) -> Result<(), NodeError> {
        let boot_id = self.inventory.boot_id()?;
        let (pinning, mut gpus) = (Pinning { pin, vendor: self.inventory.vendor() }, Vec::new());
        for gpu in chosen {
            let mut locked = self.begin(gpu, &boot_id)?;
            if matches!(pin.power, Order::Drop) && !self.dry_run {
                self.spool.store_left_low(&locked.gpu.record.uuid, None)?;
            }
            // Clearing what was never pinned must not move a GPU whose job has no record.
            if pin.sets_nothing() && locked.record_before.is_none() {
                continue;
            }
            self.read_baseline(&mut locked, &pinning)?;
            self.add_pin(&mut locked.gpu, pin, now)
                .map_err(|error| error.on(locked.gpu.record.card()))?;
            let record = &locked.gpu.record;
            if let Some(holder) = record.live_holders().next().filter(|_| !now) {
                self.send_about(record.card(), Event::for_user(format!(
                    "job {} holds {}, so this takes effect when it ends; --now changes it under the job",
                    holder.job, record.uuid
                )));
            }
            gpus.push(locked);
        }
        self.write_ahead(&mut gpus, &pinning)?;
        self.commit(gpus, &pinning);
        Ok(())
    }

    fn add_pin(&self, gpu: &mut GpuWithRecord, pin: Pin, now: bool) -> Result<(), NodeError> {
        let idle_mode = self.config.idle_mode;
        match pin.mode {
            Order::Keep => {}
            Order::Set(mode) => gpu.record.pin_mode(Some(mode), now, idle_mode),
            Order::Drop => gpu.record.pin_mode(None, now, idle_mode),
        }
        if let Order::Drop = pin.power {
            gpu.record.pin_power(None, now);
        }
        if let Order::Set(cap) = pin.power {
            let ceiling = power::pinned_ceiling(gpu.gpu()?, cap)?;
            gpu.record.pin_power(Some(ceiling), now);
            if let Some(warning) = power::warning_of_lapse(gpu.gpu()?)? {
                self.send_about(gpu.record.card(), Event::for_user(warning));
            }
        }
        Ok(())
    }

    /// Brings each GPU that no job holds to its pins, and its mode otherwise to `idle_mode`.
    pub fn settle_idle_gpus(&self) -> Result<(), NodeError> {
        let peek = |uuid| self.records.peek(&uuid).ok().flatten();
        let has_pin = |record: Record| record.pinned_mode.is_some() || !record.ceilings.is_empty();
        let has_work = self.config.enforced_idle_mode().is_some()
            || self.records.list()?.into_iter().filter_map(peek).any(has_pin);
        if has_work && self.inventory.has_gpus()? {
            let boot_id = self.inventory.boot_id()?;
            let indexes = Vec::from_iter(0..self.inventory.count()?);
            parallel::map(&indexes, |index| {
                self.settle_if_idle(*index, &boot_id).map_err(|error| self.send(error))
            });
        }
        Ok(())
    }

    fn settle_if_idle(&self, index: u32, boot_id: &str) -> Result<(), NodeError> {
        let gpu = self.inventory.at(index)?;
        if gpu.is_in_mig_mode()? {
            return Ok(());
        }
        let lock = self.records.lock(&gpu.uuid)?;
        let record = match lock.read()?.filter(|record| !record.is_from_earlier_boot(boot_id)) {
            Some(record) if !record.holders.is_empty() || record.awaits_restore() => return Ok(()),
            Some(pinned) => pinned,
            None => Record::new(&gpu, boot_id),
        };
        let has_record = !record.is_empty();
        let mut gpu = GpuWithRecord::new(self, record, Some(gpu));
        let mut now = State::default();
        for setting in setting::ALL {
            let read = match setting.is_always_recorded() && !self.config.observe {
                true => setting.read(gpu.gpu()?, &mut now),
                false => gpu.read(setting, &mut now),
            };
            match read {
                Err(why) if why.is_lack() => {}
                read => read?,
            }
        }
        gpu.note_changes(&now, &*lock);
        gpu.record.baseline = gpu.record.baseline.clone().or(&now);
        if (gpu.target().settings == now || self.settle_unless_used(&mut gpu, &*lock)?)
            && has_record
        {
            lock.store(gpu.record.settled().as_ref())?;
        }
        Ok(())
    }

    /// Remembers the mode of a GPU that no job is on, for [`Self::mode_before_job`].
    pub fn note_idle_mode(&self, uuid: &GpuUuid, pci: Option<PciId>) -> Result<(), NodeError> {
        let (gpu, boot_id) = (self.inventory.reopen(uuid, pci)?, self.inventory.boot_id()?);
        // Without the lock, an epilog could end between the two reads.
        let lock = self.records.lock(uuid)?;
        let record = lock.read()?.filter(|record| !record.is_from_earlier_boot(&boot_id));
        if record.is_none_or(|record| record.baseline.mode.is_none())
            && leftovers::is_unused(&gpu)
            && let Some(mode) = gpu.read("mode", |device| device.mode())?
        {
            let known = self.spool.idle_mode(uuid, &boot_id);
            let earlier = known.map(|known| (known.mode, self.inventory.uptime()));
            self.spool.store_idle_mode(uuid, &IdleMode { boot_id, mode, earlier })?;
        }
        Ok(())
    }

    /// The mode that a locked GPU had before the scheduler set the one that a prolog has `found`.
    pub(super) fn mode_before_job(&self, record: &Record, found: Mode) -> Mode {
        let Record { uuid, boot_id, .. } = record;
        let seen = self.spool.idle_mode(uuid, boot_id);
        let mode = seen.map_or(Mode::Shared, |it| it.before_job(found, self.inventory.uptime()));
        if !self.dry_run {
            // If this write fails, the next node check finds the mode that the epilog has put back.
            let settled = IdleMode { boot_id: boot_id.clone(), mode, earlier: None };
            let _ = self.spool.store_idle_mode(uuid, &settled);
        }
        mode
    }

    /// Says whether the GPU is now in its target state.
    fn settle_unless_used(
        &self,
        gpu: &mut GpuWithRecord,
        lock: &dyn LockedRecord,
    ) -> Result<bool, NodeError> {
        // A process or a damaged record may belong to a job that is running without a record.
        let uuid = gpu.record.uuid.clone();
        let processes =
            gpu.gpu()?.read("processes", |device| device.processes(ProcessKind::Compute))?;
        let reason = if processes.is_some_and(|processes| !processes.is_empty()) {
            "since a process uses it"
        } else if self.records.has_lost_record_of(&uuid) {
            "until its damaged record is deleted"
        } else {
            return Ok(self.put_back(gpu, lock));
        };
        self.send_about(
            gpu.record.card(),
            Event::for_admin(format!("{uuid} is left as it is, {reason}")),
        );
        Ok(false)
    }
}
