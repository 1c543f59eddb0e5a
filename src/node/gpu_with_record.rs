//! One GPU with its record, and the only code that changes a GPU.

use super::event::{Change, Event};
use super::mps::{Daemon, MpsError};
use super::spool::{GpuState, LockedRecord, Record};
use super::{NodeError, WorkerContext};
use crate::gpu::{Gpu, GpuError, Vendor};
use crate::setting::{self, Setting, SettingError, State, power};

/// The GPU is opened only if something needs it.
pub struct GpuWithRecord<'n> {
    pub record: Record,
    node: &'n WorkerContext<'n>,
    gpu: Option<Gpu<'n>>,
}

#[derive(Default)]
pub struct Restored {
    pub errors: Vec<NodeError>,
    /// Settings that the card turned out not to have, with no harm done.
    pub lacks: Vec<SettingError>,
}

impl WorkerContext<'_> {
    /// See [`Record::note_limit`]. A lowered limit is reported.
    pub(super) fn note_limit(&self, record: &mut Record, found: &State) -> bool {
        let has_changed = found.power_milliwatts.is_some_and(|limit| record.note_limit(limit));
        if let Some(limit) = record.ceilings.lowered_milliwatts.filter(|_| has_changed) {
            self.send_about(record.card(), Event::for_user(format!(
                "someone else has lowered the power limit of {} to {}, so gpumode does not raise it",
                record.uuid,
                power::in_watts(limit)
            )));
        }
        has_changed
    }
}

impl<'n> GpuWithRecord<'n> {
    pub fn new(node: &'n WorkerContext<'n>, record: Record, gpu: Option<Gpu<'n>>) -> Self {
        Self { record, node, gpu }
    }

    pub fn gpu(&mut self) -> Result<&mut Gpu<'n>, GpuError> {
        let gpu = match self.gpu.take() {
            Some(gpu) => gpu,
            None => self.node.inventory.reopen(&self.record.uuid, self.record.pci)?,
        };
        // Records of format 1 lack the minor number.
        self.record.minor = gpu.minor;
        Ok(self.gpu.insert(gpu))
    }

    /// Gives `None` for a GPU that cannot be opened.
    pub fn record_and_gpu(&mut self) -> (&Record, Option<&Gpu<'n>>) {
        let _ = self.gpu();
        (&self.record, self.gpu.as_ref())
    }

    /// The state that the record calls for.
    pub fn target(&self) -> GpuState {
        let settings = self.record.target(self.node.config.idle_mode);
        GpuState { settings, mps: self.record.daemon().cloned() }
    }

    /// Reads a setting into `now`, if the record has any use for it.
    pub fn read(&mut self, setting: &dyn Setting, now: &mut State) -> Result<(), SettingError> {
        if self.record.covers(setting) { setting.read(self.gpu()?, now) } else { Ok(()) }
    }

    /// The daemon that serves the GPU now. An ended job's daemon counts even if it is gone, since the
    /// restore of another GPU may have stopped it a moment ago.
    pub fn running_daemon(&self) -> Option<Daemon> {
        let mut ended = self.record.holders.iter().filter(|holder| holder.ended);
        let of_ended = ended.find_map(|holder| holder.wants.mps.as_ref());
        self.record.daemon().filter(|daemon| daemon.has_folder()).or(of_ended).cloned()
    }

    /// Takes one setting from `now` to `target`, and updates `now`.
    pub fn apply(
        &mut self,
        setting: &dyn Setting,
        now: &mut State,
        target: &State,
    ) -> Result<(), SettingError> {
        if self.node.dry_run {
            *now = target.clone();
        }
        if setting.show(target).is_none() || setting.is_same(now, target) {
            return Ok(());
        }
        setting.apply(self.gpu()?, now, target)
    }

    /// Stops the daemon of each holder, except `kept`.
    pub fn stop_daemons(&self, kept: Option<&Daemon>) -> Result<(), MpsError> {
        let daemons = self.record.holders.iter().filter_map(|holder| holder.wants.mps.as_ref());
        let mut doomed = daemons.filter(|daemon| kept != Some(daemon) && !self.node.dry_run);
        doomed.try_for_each(|daemon| daemon.stop(self.node.deadline))
    }

    /// Someone else may have lowered the limit or turned accounting off. This stores that fact in the
    /// record, before the GPU changes again.
    pub fn note_changes(&mut self, found: &State, lock: &dyn LockedRecord) {
        let has_lost_accounting = self.record.note_accounting(found, |_| true);
        if self.node.note_limit(&mut self.record, found) || has_lost_accounting {
            // If this write fails, the next run finds the same limit on the GPU.
            let _ = lock.store(Some(&self.record));
        }
    }

    /// Takes the GPU from whatever state it is in to its target, but starts no daemon. One failure
    /// does not keep the other settings from being tried.
    pub fn restore(&mut self, lock: &dyn LockedRecord) -> Restored {
        self.restore_to(false, |gpu, found| {
            gpu.note_changes(found, lock);
            gpu.target()
        })
    }

    /// Like [`Self::restore`], but takes the GPU to the state in which this run found it.
    pub fn roll_back(&mut self, before: &GpuState) -> Restored {
        self.restore_to(true, |_, _| before.clone())
    }

    /// `target` is asked again after each setting has been read, and is given what was found.
    fn restore_to(
        &mut self,
        is_rollback: bool,
        target: impl Fn(&mut Self, &State) -> GpuState,
    ) -> Restored {
        let kept = target(self, &State::default()).mps;
        let mut restored = Restored::default();
        let mut before = GpuState { mps: self.running_daemon(), ..GpuState::default() };
        let mut now = before.clone();
        match self.stop_daemons(kept.as_ref()) {
            Ok(()) => drop(now.mps.take_if(|daemon| kept.as_ref() != Some(daemon))),
            Err(error) => restored.errors.push(error.into()),
        }
        for setting in setting::ALL.into_iter().rev() {
            // No job can ask for this setting, so none is harmed if it stays.
            let is_optional = setting.key().is_none();
            let mut applied = self.read(setting, &mut before.settings).and_then(|()| {
                now.settings = now.settings.clone().or(&before.settings);
                let target = target(self, &now.settings);
                let mut apply = || self.apply(setting, &mut now.settings, &target.settings);
                // Nothing tries such a setting again later, so it gets a second try now.
                apply().or_else(|error| if is_optional { apply() } else { Err(error) })
            });
            while let Err(error) = &applied
                && !is_rollback
                && self.give_up_rejected_limit(error, &now.settings)
            {
                self.node.send_about(self.record.card(), Event::for_admin(error));
                applied = self.apply(setting, &mut now.settings, &self.target().settings);
            }
            match applied {
                Err(error) if is_optional && !error.is_lack() && self.is_still_there() => {
                    let warning = format!("{} is left as it is: {error}", setting.noun());
                    self.node.send_about(self.record.card(), Event::for_admin(warning));
                }
                Err(error) if !is_rollback && self.limit_rejected_by_firmware(&error).is_some() => {
                    self.node.send_about(self.record.card(), Event::for_admin(error));
                }
                Err(lack) if self.forget_if_lacking(setting, &lack, &now.settings) => {
                    restored.lacks.push(lack)
                }
                applied => restored.errors.extend(applied.err().map(NodeError::from)),
            }
        }
        if before != now || (restored.errors.is_empty() && !is_rollback) {
            let card = self.record.card();
            self.node.send(Event::Settled(Change {
                card,
                before,
                after: now,
                undoes: is_rollback,
            }));
        }
        restored
    }

    /// A limit may come into force long after it was accepted, as when a neighbour leaves. A card that does
    /// not say what it takes may reject it then, and only its own limit is one that it must take.
    fn limit_rejected_by_firmware(&self, error: &SettingError) -> Option<u32> {
        let may_reject = !Vendor::of_card(self.record.minor).has_exact_power_range();
        let limit = self.target().settings.power_milliwatts;
        limit.filter(|_| {
            may_reject && error.is_rejection() && limit != self.record.baseline.power_milliwatts
        })
    }

    /// See [`Record::give_up_limit`]. Returns whether the GPU has a new target.
    pub fn give_up_rejected_limit(&mut self, error: &SettingError, now: &State) -> bool {
        let limit = self.limit_rejected_by_firmware(error);
        limit.is_some_and(|limit| self.record.give_up_limit(limit, now.power_milliwatts))
    }

    fn is_still_there(&mut self) -> bool {
        self.gpu().is_ok_and(|gpu| gpu.read("mode", |device| device.mode()).is_ok())
    }

    /// A card may turn out to lack a setting. If the card is still as it was found, nothing is lost,
    /// and the record drops that setting. Returns whether the setting was dropped.
    pub fn forget_if_lacking(
        &mut self,
        setting: &dyn Setting,
        error: &SettingError,
        now: &State,
    ) -> bool {
        let is_no_loss = error.is_lack() && setting.is_same(now, &self.record.baseline);
        if is_no_loss {
            setting.clear(&mut self.record.baseline);
        }
        is_no_loss
    }
}
