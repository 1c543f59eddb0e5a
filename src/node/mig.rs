//! Keeps track of the jobs on MIG instances. No GPU changes for such a job, so no lock is needed:
//! whichever run removes the job's file reports that the job has left.

use std::time::SystemTime;

use super::context::RunContext;
use super::event::{Arrival, Departure, Event, Message};
use super::spool::{GpuState, Holder, MigJob, MigParent};
use super::usage::Usage;
use super::{EndedJobs, NodeError, WorkerContext};
use crate::gpu::{CardId, Gpu, GpuRef, GpuUuid};
use crate::job::Job;

/// Stores a job that is to run. A failure is only a remark.
pub fn put_on_record(job: &MigJob, context: &RunContext) -> Vec<Event> {
    let stored = context.spool.store_mig_job(job);
    let running = context.spool.running_mig_jobs(&job.boot_id);
    // Another prolog may have started its count earlier, and have yet to store its job.
    let longest_prolog = 2 * context.config.timeout.as_micros() as u64;
    let settled = job.holder.uptime_at_start().unwrap_or(0).saturating_sub(longest_prolog);
    let arrival = |card: &CardId| {
        let beside = running.iter().filter(|other| other.cards().any(|it| it.uuid == card.uuid));
        let starts = beside.map(|other| other.holder.uptime_at_start().unwrap_or(0));
        Arrival::of(card.clone(), &job.boot_id, &job.holder, starts.fold(settled, u64::min))
    };
    let arrivals = job.cards().filter_map(arrival).map(Event::Arrived);
    arrivals.chain(stored.err().map(Event::for_admin)).collect()
}

impl<'a> WorkerContext<'a> {
    /// Opens the parents of `instances`, and the cards `in_mig_mode`. A card that cannot be found is
    /// left out.
    pub fn open_mig_parents(&self, instances: &[&GpuRef], in_mig_mode: &[GpuUuid]) -> Vec<Gpu<'a>> {
        let mut parents =
            if instances.is_empty() { Vec::new() } else { self.parents_of(instances) };
        parents.extend(
            in_mig_mode.iter().flat_map(|uuid| self.inventory.find(&GpuRef::Uuid(uuid.clone()))),
        );
        parents.sort_by_key(|parent| parent.uuid.clone());
        parents.dedup_by(|a, b| a.uuid == b.uuid);
        parents
    }

    fn parents_of(&self, instances: &[&GpuRef]) -> Vec<Gpu<'a>> {
        let stored = self.spool.instance_cards();
        let mut seen = stored.clone();
        let parents = self.inventory.mig_parents(instances, &mut seen);
        if seen != stored && !self.dry_run {
            // Without the hint, the next prolog only takes longer.
            let _ = self.spool.store_instance_cards(&seen);
        }
        parents
    }

    /// Describes a job that is starting. Returns `None` if the job has no part of a MIG card. No
    /// other job has any instance of the cards in `whole`.
    pub fn new_mig_job(
        &self,
        job: &Job,
        instances: &[&GpuRef],
        parents: &[Gpu],
        whole: &[GpuUuid],
        shares: bool,
    ) -> Result<Option<MigJob>, NodeError> {
        if instances.is_empty() && parents.is_empty() {
            return Ok(None);
        }
        let parent = |gpu: &Gpu| MigParent {
            card: gpu.card(),
            xids: self.read_kernel_log().map(|log| log.of(gpu.pci).since_boot),
            nvml_index: self.index_for_job_maps(gpu),
            instances: self.instances_for_job_maps(gpu, instances, whole.contains(&gpu.uuid)),
        };
        Ok(Some(MigJob {
            boot_id: self.inventory.boot_id()?,
            holder: Holder {
                shares,
                meter: Some(self.read_clocks()),
                ..Holder::new(job, GpuState::default())
            },
            began: SystemTime::now(),
            instances: instances.iter().map(ToString::to_string).collect(),
            parents: parents.iter().map(parent).collect(),
        }))
    }

    /// The other jobs of the newcomer's scheduler that are on record for its instances.
    pub fn other_holders_of_instances(&self, newcomer: &MigJob) -> Vec<Holder> {
        let running = self.spool.running_mig_jobs(&newcomer.boot_id);
        let others = running.into_iter().filter(|other| {
            other.shares_an_instance_with(newcomer)
                && other.holder.scheduler == newcomer.holder.scheduler
                && other.holder.job != newcomer.holder.job
        });
        others.map(|other| other.holder).collect()
    }

    /// Drops the jobs that the newcomer shows to be over, and those that the scheduler reports as
    /// `ended`. The caller stores the newcomer once it knows that the job will run.
    pub fn admit_mig_job(&self, newcomer: MigJob, ended: &[Holder]) {
        let (own, mut is_news) = (&newcomer.holder, true);
        for other in self.spool.mig_jobs() {
            let holder = &other.holder;
            let is_over = if other.is_stale(&newcomer.boot_id)
                || ended.iter().any(|ended| ended.is_same_hold(holder))
            {
                true
            } else if holder.is_same_job(own) {
                // A prolog that is repeated, or of an earlier run, must not start the count again.
                is_news &= holder.run.is_before(&own.run);
                holder.run.is_before(&own.run)
            } else if other.shares_an_instance_with(&newcomer) && own.displaces(holder) {
                // An older job never takes an instance from a newer one.
                is_news &= !own.run.started_before(&holder.run);
                !own.run.started_before(&holder.run)
            } else {
                false
            };
            if is_over {
                self.drop_mig_job(&other, None);
            }
        }
        if is_news {
            self.send(Event::OnMig(Box::new(newcomer)));
        }
    }

    /// A card cannot leave MIG mode while a job runs on one of its instances.
    pub fn drop_mig_jobs_on(&self, whole_gpus: &[GpuUuid]) {
        for job in self.spool.mig_jobs() {
            if job.cards().any(|card| whole_gpus.contains(&card.uuid)) {
                self.drop_mig_job(&job, None);
            }
        }
    }

    /// Takes a job off its instances in its epilog, and returns their cards.
    pub fn release_own_instances(&self, job: &Job) -> Vec<MigParent> {
        // The epilog of a requeued job's first run may come after the second run's prolog.
        let own = self.spool.mig_job(job).filter(|own| !job.run.is_before(&own.holder.run));
        let Some(own) = own else { return Vec::new() };
        let is_stale = self.inventory.boot_id().is_ok_and(|boot_id| own.is_stale(&boot_id));
        let is_timely = !is_stale && !own.holder.is_before(job);
        self.drop_mig_job(&own, is_timely.then(|| self.usage_on_mig(&own)));
        if is_stale { Vec::new() } else { own.parents }
    }

    /// Takes jobs off their instances in place of their epilogs.
    pub fn release_mig_jobs(&self, ended_jobs: &EndedJobs) -> Result<(), NodeError> {
        let boot_id = self.inventory.boot_id()?;
        let takes_stale = matches!(ended_jobs, EndedJobs::Stale(_));
        for job in self.spool.mig_jobs() {
            if ended_jobs.include_holder(&job.holder) || (takes_stale && job.is_stale(&boot_id)) {
                self.drop_mig_job(&job, None);
            }
        }
        Ok(())
    }

    /// Reports a running job's time as if the job left now. Nothing changes.
    pub fn report_mig_usage_so_far(&self, job: &MigJob) {
        if !self.inventory.boot_id().is_ok_and(|boot_id| job.is_stale(&boot_id)) {
            self.report_departures(job, &self.usage_on_mig(job));
        }
    }

    fn usage_on_mig(&self, job: &MigJob) -> Usage {
        Usage::on_mig(match &job.holder.meter {
            Some(start) => start.seconds_until(&self.read_clocks()),
            // Release 0.1.0 noted only the time of day.
            None => job.began.elapsed().ok().map(|time| time.as_millis() as f64 / 1000.0),
        })
    }

    /// Only a job's own epilog knows the `usage`. A file that stays behind is no fault of the node.
    pub(super) fn drop_mig_job(&self, job: &MigJob, usage: Option<Usage>) {
        match if self.dry_run { Ok(true) } else { self.spool.remove_mig_job(job) } {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return self.send(Event::for_admin(error)),
        }
        let remark = |what| {
            let say = |job: &str| format!("{job} {what}");
            self.send(Event::ForAdmin(Message::naming(&job.holder.job, "another job", say)));
        };
        if self.inventory.boot_id().is_ok_and(|boot_id| boot_id != job.boot_id) {
            return remark("on a MIG instance is from an earlier boot");
        }
        if usage.is_none() {
            remark("still held a MIG instance");
        }
        self.report_departures(job, &usage.unwrap_or_else(Usage::late));
    }

    fn report_departures(&self, job: &MigJob, usage: &Usage) {
        for card in job.cards() {
            self.send(Event::Left(Departure::of(
                card.clone(),
                &job.boot_id,
                &job.holder,
                Some(usage.clone()),
                true,
            )));
        }
    }
}
