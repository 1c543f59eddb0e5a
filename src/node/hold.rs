//! Gives a job its GPUs.

use super::choose::Chosen;
use super::event::{Arrival, Departure, Event, Message};
use super::mps::Plan;
use super::spool::{Holder, Record};
use super::transaction::{LockedGpu, Transaction};
use super::usage::Usage;
use super::{NodeError, WorkerContext};
use crate::gpu::{Gpu, GpuUuid};
use crate::job::Job;
use crate::job::policy::Grant;
use crate::os::parallel;
use crate::setting::{Key, SettingError};

/// How a job is to hold its GPUs.
pub struct HoldOptions<'a> {
    pub grant: &'a Grant,
    pub daemon: Option<&'a Plan>,
    pub shared: bool,
    /// The job shares its GPUs through the scheduler's own MPS server, which exclusive mode admits.
    pub is_mps_client: bool,
    /// The job's holders want nothing, and the log says what `grant` and `daemon` would have done.
    pub observes: bool,
    /// The scheduler has set each GPU's mode. That mode is no baseline, but a job with none of its own keeps it.
    pub keeps_mode: bool,
    /// After a rollback the job stays a holder, until its epilog.
    pub outlasts_faults: bool,
    /// Has the last word on each GPU, once all are set. If it says no, they are rolled back.
    pub is_still_well: &'a (dyn Fn(&Gpu) -> bool + Sync),
    /// Holders whose jobs the scheduler reports as ended.
    pub ended: &'a [Holder],
}

pub(super) struct Hold<'a> {
    pub node: &'a WorkerContext<'a>,
    pub job: &'a Job,
    pub options: &'a HoldOptions<'a>,
    /// The minor numbers of the GPUs that no other job may get.
    pub own_minors: Vec<u32>,
}

impl<'a> WorkerContext<'a> {
    /// See [`Record::other_holders`].
    pub fn other_holders(&self, job: &Job, uuids: &[GpuUuid]) -> Vec<Holder> {
        let records = uuids.iter().filter_map(|uuid| self.records.peek(uuid).ok()?);
        Record::other_holders(records, job)
    }

    /// The daemon that this run of the job already has. A repeated prolog must not stop a daemon that
    /// has clients, even one that an upgrade or a new configuration would no longer start.
    pub fn daemon_to_keep(&self, job: &Job, gpus: &[GpuUuid]) -> Option<Plan> {
        let record = self.records.peek(gpus.first()?).ok()??;
        let mut own = record.live_holders().filter(|holder| holder.is_repeated_by_job(job));
        Plan::keep(own.find_map(|holder| holder.wants.mps.clone())?, job, gpus, self.deadline)
    }

    pub fn hold(
        &'a self,
        job: &Job,
        options: &HoldOptions,
        mut chosen: Chosen<'a>,
    ) -> Result<(), NodeError> {
        let own = chosen.gpus.iter().filter(|_| !options.shared);
        let own_minors = own.filter_map(|(gpu, _)| gpu.minor).collect();
        let hold = Hold { node: self, job, options, own_minors };
        let boot_id = self.inventory.boot_id()?;
        // This takes another GPU's lock, so it comes before the job's own GPUs are locked.
        let is_own = |minor| chosen.gpus.iter().any(|(gpu, _)| gpu.minor == Some(minor));
        for (part, _) in chosen.gpus.iter().filter(|_| !options.observes) {
            if part.holder_of_limit().is_some_and(|first| !is_own(first)) {
                hold.lift_earlier_cap(part)?;
            }
        }
        let (mut gpus, mut numbers) = (Vec::new(), Vec::new());
        for (gpu, number) in chosen.gpus.drain(..) {
            gpus.push(self.begin(gpu, &boot_id)?);
            numbers.push(number);
        }
        let admit = |(locked, number): (&mut LockedGpu, _)| {
            hold.admit(locked, number).map_err(|error| error.on(locked.gpu.record.card()))
        };
        parallel::map(gpus.iter_mut().zip(numbers), admit)
            .into_iter()
            .collect::<Result<(), _>>()?;
        self.write_ahead(&mut gpus, &hold)?;
        // Now that the choice is on record, other prologs need not wait for the driver.
        drop(chosen);
        self.commit(gpus, &hold);
        Ok(())
    }
}

impl Hold<'_> {
    /// One daemon serves all of a job's GPUs, so it starts once each of them has its settings.
    fn start_daemon(&self, locked: &mut LockedGpu) -> Result<(), NodeError> {
        let daemon = locked.gpu.record.daemon();
        locked.gpu.stop_daemons(daemon)?;
        let plan = self.options.daemon.filter(|plan| daemon == Some(&plan.daemon));
        if let Some(plan) = plan.filter(|_| !self.node.dry_run) {
            // The daemon is the user's own process, so the user could make it fail at will.
            let refuse = |error| SettingError::Refused(format!("cannot start MPS: {error}"));
            plan.start(self.node.deadline).map_err(refuse)?;
        }
        if locked.now.mps.as_ref() != daemon {
            locked.now.mps = daemon.cloned();
            self.node.report(locked);
        }
        Ok(())
    }

    pub(super) fn report_skipped(&self, key: Option<Key>, what: impl ToString) {
        let has_asked = key.is_some_and(|key| self.options.grant.request.has(key));
        // One policy serves all nodes, so its modes and its accounting are no concern on AMD's.
        if has_asked || key == Some(Key::Power) || self.node.inventory.vendor().has_modes() {
            self.node.send(Event::skipped(what, has_asked && !self.options.observes));
        }
    }

    /// Drops the jobs that this one has taken the GPU from, and reports overruled requests.
    fn conclude(&self, locked: &LockedGpu) {
        let (node, record) = (self.node, &locked.gpu.record);
        // A hold of this very job is the one that this prolog repeats, unless it was abandoned.
        let has_left =
            |holder: &&Holder| holder.ended && (!holder.is(self.job) || holder.is_abandoned());
        for holder in record.holders.iter().filter(has_left) {
            if !holder.is(self.job) {
                let say = |job: &str| format!("{job} still held {}", record.uuid);
                let remark = Message::naming(&holder.job, "an earlier job", say);
                node.send_about(record.card(), Event::ForAdmin(remark));
            }
            let mut earlier = locked.record_before.iter().flat_map(|record| &record.holders);
            let is_known =
                earlier.any(|earlier| earlier.is_same_job(holder) && earlier.was_reported());
            let usage = (!is_known).then(Usage::late);
            let left = Departure::of(record.card(), &record.boot_id, holder, usage, true);
            node.send(Event::Left(left));
        }
        if let Some(own) = record.holders.last() {
            node.tell_of_surprises(record, own, &self.options.grant.request, &locked.now.settings);
            let notices = record.overrulings(own, &own.wants.settings, node.config.idle_mode);
            notices
                .into_iter()
                .for_each(|notice| node.send_about(record.card(), Event::Overruled(notice)));
        }
        self.report_arrival(record);
        let mut settled = record.clone().settled();
        // A setting whose failure was tolerated keeps its baseline, for the epilog to try again.
        if let Some(settled) = &mut settled
            && locked.now.settings != locked.gpu.target().settings
        {
            settled.baseline = record.baseline.clone();
        }
        let has_dropped_setting =
            settled.as_ref().is_some_and(|it| it.baseline != locked.before.settings);
        if record.awaits_restore() || has_dropped_setting {
            // If this write fails, the ended holders stay on record until the epilog drops them.
            let _ = locked.lock.store(settled.as_ref());
        }
    }

    fn report_arrival(&self, record: &Record) {
        let Some(own) = record.holders.last() else { return };
        let oldest = record.live_holders().map(Holder::uptime_at_start).min().flatten();
        let arrival = Arrival::of(record.card(), &record.boot_id, own, oldest.unwrap_or(0));
        arrival.into_iter().for_each(|arrival| self.node.send(Event::Arrived(arrival)));
    }
}

impl Transaction for Hold<'_> {
    fn tolerate_error(&self, key: Option<Key>, error: SettingError) -> Result<(), NodeError> {
        // A user must not be able to drain a node by choosing a number that its cards dislike.
        let is_users_number = key == Some(Key::Power) && self.options.grant.request.has(Key::Power);
        match error {
            // No job needs a setting that it cannot ask for.
            error if error.is_lack() || key.is_none() => self.report_skipped(key, error),
            error if error.is_rejection() && is_users_number => {
                return Err(SettingError::Refused(error.to_string()).into());
            }
            // The site's number cannot be fitted to a card that does not say what it takes.
            error
                if error.is_rejection()
                    && !self.node.inventory.vendor().has_exact_power_range() =>
            {
                self.report_skipped(key, error)
            }
            error => return Err(error.into()),
        }
        Ok(())
    }

    fn tolerate_rejected_cap(&self, error: SettingError) -> Result<(), NodeError> {
        self.tolerate_error(Some(Key::Power), error)
    }

    fn finish(&self, gpus: &mut [LockedGpu]) -> Result<(), NodeError> {
        for locked in gpus.iter_mut() {
            if !(self.options.is_still_well)(locked.gpu.gpu()?) {
                return Err(NodeError::FailedMeanwhile.on(locked.gpu.record.card()));
            }
        }
        gpus.iter_mut().try_for_each(|locked| self.start_daemon(locked))?;
        self.node.clear_for_job(self.job, gpus, self.options.ended)?;
        gpus.iter().for_each(|locked| self.conclude(locked));
        Ok(())
    }

    fn abandon(&self, locked: &LockedGpu, is_undone: bool) -> Option<Record> {
        if self.options.outlasts_faults {
            self.report_arrival(&locked.gpu.record);
            return Some(locked.gpu.record.clone());
        }
        if is_undone {
            return locked.record_before.clone();
        }
        // The mark lets `recover` see that the record is stale.
        let mut record = locked.gpu.record.clone();
        record.end(|holder| holder.is(self.job));
        Some(record)
    }
}
