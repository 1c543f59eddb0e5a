//! One GPU with its record, and the only code that changes a GPU.

use super::mps::{Daemon, MpsError};
use super::report::{Change, Event};
use super::spool::{GpuState, Record};
use super::{Node, NodeError};
use crate::gpu::{Gpu, GpuError};
use crate::setting::{self, Setting, SettingError, State};

/// The GPU is opened only if something needs it.
pub struct GpuWithRecord<'n> {
    pub record: Record,
    node: &'n Node<'n>,
    gpu: Option<Gpu<'n>>,
}

#[derive(Default)]
pub struct Restored {
    pub errors: Vec<NodeError>,
    /// Settings that the card turned out not to have, with no harm done.
    pub lacks: Vec<SettingError>,
}

impl<'n> GpuWithRecord<'n> {
    pub fn new(node: &'n Node<'n>, record: Record, gpu: Option<Gpu<'n>>) -> Self {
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

    /// Takes the GPU from whatever state it is in to `target`, but starts no daemon. One failure does
    /// not keep the other settings from being tried.
    pub fn restore(&mut self, target: &GpuState, is_rollback: bool) -> Restored {
        let mut restored = Restored::default();
        let mut before = GpuState { mps: self.running_daemon(), ..GpuState::default() };
        let mut now = before.clone();
        match self.stop_daemons(target.mps.as_ref()) {
            Ok(()) => drop(now.mps.take_if(|daemon| target.mps.as_ref() != Some(daemon))),
            Err(error) => restored.errors.push(error.into()),
        }
        for setting in setting::ALL.into_iter().rev() {
            let applied = self.read(setting, &mut before.settings).and_then(|()| {
                now.settings = now.settings.clone().or(&before.settings);
                self.apply(setting, &mut now.settings, &target.settings)
            });
            match applied {
                Err(lack) if self.forget_if_lacking(setting, &lack, &now.settings) => {
                    restored.lacks.push(lack)
                }
                applied => restored.errors.extend(applied.err().map(NodeError::from)),
            }
        }
        if before != now || (restored.errors.is_empty() && !is_rollback) {
            self.node.send(Event::Settled(Change::of(&self.record, before, now, is_rollback)));
        }
        restored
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
