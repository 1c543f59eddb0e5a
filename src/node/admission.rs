//! Adds a job to one GPU's record, before the record is stored and the GPU changes.

use super::NodeError;
use super::event::{Event, Message};
use super::hold::Hold;
use super::spool::{GpuState, Holder, Meter, Record};
use super::transaction::{LockedGpu, Transaction};
use crate::gpu::{Gpu, Mode};
use crate::os::worker;
use crate::setting::{self, Choice, Key, SettingError, State, power};

impl Hold<'_> {
    pub(super) fn admit(
        &self,
        locked: &mut LockedGpu,
        number: Option<u32>,
    ) -> Result<(), NodeError> {
        let _waiting = worker::waiting_for(&locked.gpu.record.uuid);
        let holder = match self.options.observes {
            true => self.observed_holder(locked),
            false => self.granted_holder(locked.gpu.gpu()?)?,
        };
        let turns_accounting_on = holder.wants.settings.accounting.is_some();
        let is_part_of_card = !locked.gpu.gpu()?.is_whole_card_among(&self.own_minors);
        let meter = self.node.start_meter(locked.gpu.gpu()?, turns_accounting_on);
        let meter = Some(Meter { is_part_of_card, ..meter });
        let nvml_index = self.node.index_for_job_maps(locked.gpu.gpu()?);
        self.enter(locked, Holder { number, nvml_index, meter, ..holder })?;
        if !self.options.observes {
            self.fit_defaults(locked);
        }
        let (record, gpu) = locked.gpu.record_and_gpu();
        let found = gpu.and_then(|gpu| self.node.limit_to_watch(gpu, record));
        if let Some(own) = locked.gpu.record.holders.last_mut() {
            own.found_milliwatts = own.found_milliwatts.or(found);
        }
        if is_part_of_card {
            self.node.tell_of_cap_on_card(locked.gpu.gpu()?);
        }
        let uuid = &locked.gpu.record.uuid;
        if self.node.records.has_lost_record_of(uuid) {
            self.node.send(Event::for_user(format!(
                "{uuid} may still have an earlier job's mode ({}) and power cap, since its record \
                 was damaged; ask an administrator to check it",
                State::of_mode(locked.before.settings.mode)
            )));
        }
        Ok(())
    }

    /// Fits what the policy granted to one card.
    fn granted_holder(&self, gpu: &Gpu) -> Result<Holder, NodeError> {
        let mps = self.options.daemon.map(|plan| plan.daemon.clone());
        let mut wants = GpuState { settings: State::default(), mps };
        let accounting = self.node.usage_settings().accounting;
        let granted = &self
            .for_part_of_card(gpu, Choice { accounting, ..self.options.grant.settings.clone() });
        for setting in setting::ALL {
            match setting.resolve(gpu, granted, &mut wants.settings) {
                Ok(Some(warning)) => self.report_skipped(setting.key(), warning),
                Ok(None) => {}
                Err(error) => self.tolerate_error(setting.key(), error)?,
            }
        }
        let ceiling = power::ceiling(gpu, granted)
            .or_else(|error| self.tolerate_error(Some(Key::Power), error).map(|()| None))?;
        let (ceiling_milliwatts, warning) = ceiling.unzip();
        warning.flatten().into_iter().for_each(|warning| self.node.send(Event::for_admin(warning)));
        Ok(Holder {
            ceiling_milliwatts,
            shares: self.options.shared,
            ..Holder::new(self.job, wants)
        })
    }

    /// A card has one limit for all its parts. So a job gets a cap only with all the parts, and then
    /// through the first.
    fn for_part_of_card(&self, gpu: &Gpu, granted: Choice) -> Choice {
        if granted.power.is_none() && granted.max_power.is_empty() {
            return granted;
        }
        if !gpu.is_whole_card_among(&self.own_minors) {
            let (what, reason) = (
                "a power cap",
                "it is only a part of a card, whose limit holds for other jobs too",
            );
            let lack = SettingError::Lacking { gpu: gpu.uuid.clone(), what, reason };
            self.report_skipped(Some(Key::Power), lack);
        } else if gpu.holder_of_limit().is_none() {
            return granted;
        }
        Choice { power: None, max_power: Vec::new(), ..granted }
    }

    /// The holder of a job under `observe`.
    fn observed_holder(&self, locked: &mut LockedGpu) -> Holder {
        let fresh =
            Holder { shares: self.options.shared, ..Holder::new(self.job, GpuState::default()) };
        // A prolog may be repeated under a job from before `observe`, which keeps what it has.
        let is_same_run = |old: &&Holder| old.is_repeated_by(&fresh);
        if let Some(old) =
            locked.gpu.record.live_holders().find(is_same_run).filter(|old| !old.observes)
        {
            return Holder { shares: fresh.shares, alive_while: fresh.alive_while, ..old.clone() };
        }
        let records = (locked.gpu.record.clone(), locked.record_before.clone());
        self.foresee(locked).unwrap_or_else(|error| self.node.send(error));
        (locked.gpu.record, locked.record_before) = records;
        (locked.before, locked.now) = Default::default();
        Holder { observes: true, ..fresh }
    }

    /// Reports what the job would have changed. The caller then puts the record back.
    fn foresee(&self, locked: &mut LockedGpu) -> Result<(), NodeError> {
        let holder = self.granted_holder(locked.gpu.gpu()?)?;
        self.enter(locked, holder)?;
        self.fit_defaults(locked);
        let (uuid, before, target) = (&locked.gpu.record.uuid, &locked.before, locked.gpu.target());
        if target != *before {
            let remark = format!("would have changed {uuid} from {before} to {target}");
            self.node.send(Event::Foreseen(Message::new(remark)));
        }
        Ok(())
    }

    fn enter(&self, locked: &mut LockedGpu, holder: Holder) -> Result<(), NodeError> {
        let record = &mut locked.gpu.record;
        record.end(|holder| self.options.ended.iter().any(|ended| ended.is_same_hold(holder)));
        check_turn(record, &holder)?;
        record.admit(holder);
        refuse_shared_mps(record)?;
        let has_mode = record.baseline.mode.is_some();
        self.node.read_baseline(locked, self)?;
        // The mode that was just read is the scheduler's, and not the one to go back to.
        if self.options.keeps_mode && !has_mode {
            let record = &mut locked.gpu.record;
            let found = record.baseline.mode;
            record.baseline.mode = found.map(|found| self.node.mode_before_job(record, found));
        }
        Ok(())
    }

    /// Settles what the job has not asked for, now that the GPU's own state is known.
    fn fit_defaults(&self, locked: &mut LockedGpu) {
        let (record, options) = (&mut locked.gpu.record, self.options);
        let may_share = options.shared || record.live_holders().count() > 1;
        // An operator's pin is no default, and neither is a mode that the scheduler has set.
        let is_sites = record.pinned_mode.is_none() && !options.keeps_mode;
        let idle_mode = self.node.config.idle_mode.filter(|_| is_sites);
        let Some(own) = record.holders.last_mut() else { return };
        let (wants, request) = (&mut own.wants.settings, &options.grant.request);

        if !request.has(Key::Power) {
            let limits = record.baseline.power_milliwatts.into_iter().chain(own.ceiling_milliwatts);
            wants.power_milliwatts = wants.power_milliwatts.map(|cap| limits.fold(cap, u32::min));
        }
        if !request.has(Key::Mode) && !options.grant.mps {
            match wants.mode.or(idle_mode) {
                Some(Mode::Prohibited) if options.is_mps_client => {
                    wants.mode = Some(Mode::Exclusive)
                }
                Some(Mode::Prohibited | Mode::Exclusive) => {
                    own.yields_mode = may_share && !options.is_mps_client;
                }
                Some(Mode::Shared) | None => {}
            }
        }
        if options.keeps_mode {
            wants.mode = wants.mode.or(locked.before.settings.mode);
        }
    }
}

/// An older job never takes a GPU from a newer one.
fn check_turn(record: &Record, newcomer: &Holder) -> Result<(), NodeError> {
    match record.newer_holder(newcomer) {
        Some(holder) => Err(NodeError::Taken { by: holder.job.clone() }),
        None => Ok(()),
    }
}

/// A daemon's server would keep every other job off the GPU.
fn refuse_shared_mps(record: &Record) -> Result<(), NodeError> {
    let has_mps = record.live_holders().any(|holder| holder.wants.mps.is_some());
    match record.live_holders().collect::<Vec<_>>()[..] {
        [first, _, ..] if has_mps => {
            Err(NodeError::Refused(Message::naming(&first.job, "another job", |job| {
                format!(
                    "MPS needs a GPU to itself, and this job would share {} with {job}",
                    record.uuid
                )
            })))
        }
        _ => Ok(()),
    }
}
