//! Processes that are on a GPU though no job that holds it can own them.

mod search;

use std::time::Duration;

pub use search::{Search, SearchTrigger, is_unused};

use super::event::{Event, Message};
use super::gpu_with_record::GpuWithRecord;
use super::health::{self, Gate, Level};
use super::spool::{GpuState, Holder, Meter, MigParent, Record, Sighting, SpoolError};
use super::transaction::LockedGpu;
use super::{NodeError, WorkerContext};
use crate::config::Leftovers;
use crate::gpu::{CardId, GpuError};
use crate::job::Job;
use crate::os::process::{self, Process};
use crate::os::{accounts, parallel, text, wait, worker};
use search::{Leftover, Spared, pids_on};

/// A process that was killed with its job can take a moment to let go of a GPU.
const TIME_TO_FINISH_DYING: Duration = Duration::from_secs(1);
/// A message names at most this many processes, so that it fits a log line.
const MOST_NAMED: usize = 8;
const UNPROVEN: &str = "it is left alone, since nothing proves that a finished job left it";

impl WorkerContext<'_> {
    /// A prolog's search. `gone` are the holders whose jobs the scheduler reports as ended.
    pub(super) fn clear_for_job(
        &self,
        job: &Job,
        gpus: &mut [LockedGpu],
        gone: &[Holder],
    ) -> Result<(), NodeError> {
        let earlier_records = gpus.iter().flat_map(|locked| &locked.record_before);
        let has_begun = earlier_records.flat_map(Record::live_holders).any(|old| old.is(job));
        let trigger = SearchTrigger::Prolog { job, has_begun, gone };
        let found = self.find_leftovers(gpus.iter_mut().map(|locked| &mut locked.gpu), trigger);
        let result = self.act_on(&found, trigger, |survivor| {
            self.is_listed(survivor, gpus.iter_mut().map(|locked| &mut locked.gpu))
        });
        for locked in gpus {
            let uuid = &locked.gpu.record.uuid;
            let here = Vec::from_iter(found.iter().filter(|it| it.card.uuid == *uuid));
            if !here.is_empty() {
                let is_clear = !has_begun && !here.iter().any(|it| it.process.is_alive());
                self.correct_meter(locked, is_clear);
            }
        }
        result
    }

    /// The job's meter has been counting another's energy. It starts again if the GPU `is_clear` now.
    fn correct_meter(&self, locked: &mut LockedGpu, is_clear: bool) {
        let fresh =
            locked.gpu.gpu().ok().filter(|_| is_clear).map(|it| self.start_meter(it, false));
        let own = locked.gpu.record.holders.last_mut();
        let Some(meter) = own.and_then(|holder| holder.meter.as_mut()) else { return };
        match fresh {
            Some(fresh) => {
                *meter = Meter { is_accounted: meter.is_accounted, shared: meter.shared, ..fresh }
            }
            None => meter.has_leftover = true,
        }
        // Counting never fails a job.
        if let Err(error) = locked.lock.store(Some(&locked.gpu.record)) {
            self.send(Event::for_admin(error));
        }
    }

    /// The GPUs are locked, so no job can start on them meanwhile.
    pub(super) fn deal_with_leftovers<'g, 'm: 'g>(
        &self,
        gpus: impl Iterator<Item = &'g mut GpuWithRecord<'m>>,
        trigger: SearchTrigger,
    ) -> Result<(), NodeError> {
        let mut gpus = Vec::from_iter(gpus);
        let found = self.find_leftovers(gpus.iter_mut().map(|gpu| &mut **gpu), trigger);
        self.act_on(&found, trigger, |survivor| {
            // An operator who asks for a kill wants to know of any survivor.
            matches!(trigger, SearchTrigger::Survey { .. })
                || self.is_listed(survivor, gpus.iter_mut().map(|gpu| &mut **gpu))
        })
    }

    fn find_leftovers<'g, 'm: 'g>(
        &self,
        gpus: impl Iterator<Item = &'g mut GpuWithRecord<'m>>,
        trigger: SearchTrigger,
    ) -> Vec<Leftover> {
        if self.action_at(trigger) == Leftovers::Ignore {
            return Vec::new();
        }
        let remark = |error: GpuError| self.send(Event::for_admin(error));
        let found = parallel::map(Vec::from_iter(gpus), |gpu| {
            let _waiting = worker::waiting_for(&gpu.record.uuid);
            let Ok(open) = gpu.gpu().map_err(remark) else { return Vec::new() };
            let processes = self.search().processes_on(open, &remark);
            let found = self.search().judge(processes, &gpu.record, trigger);
            for leftover in found.iter().filter(|it| it.is_proven || trigger.is_about_own_gpu()) {
                self.remember(leftover, &gpu.record);
            }
            found
        });
        found.into_iter().flatten().filter(|it| !it.spared.contains(&Spared::OfHolder)).collect()
    }

    /// A process can be stuck on anything, such as a file system that its user controls. So one that
    /// outlives SIGKILL is in the way only while the driver lists it.
    fn is_listed<'g, 'm: 'g>(
        &self,
        survivor: &Process,
        gpus: impl Iterator<Item = &'g mut GpuWithRecord<'m>>,
    ) -> bool {
        let remark = |error: GpuError| self.send(Event::for_admin(error));
        let open = gpus.filter_map(|gpu| gpu.gpu().ok());
        open.flat_map(|gpu| pids_on(gpu, &remark)).any(|(pid, _)| pid == survivor.pid)
    }

    /// A card in MIG mode has no record, so the search gets one that is never stored. It shows a
    /// shared card which the job has just left. `holders` has the job as its prolog recorded it.
    pub fn deal_with_mig_leftovers(&self, job: &Job, holders: &[Holder], parents: &[MigParent]) {
        for MigParent { card: CardId { uuid, pci, .. }, .. } in
            parents.iter().filter(|_| self.config.leftovers != Leftovers::Ignore)
        {
            let Ok(open) = self.inventory.reopen(uuid, *pci) else { continue };
            let mut record = Record::new(&open, &self.inventory.boot_id().unwrap_or_default());
            let holder = Holder::new(job, GpuState::default());
            record.holders.push(Holder { shares: true, ended: true, ..holder });
            let may_hide_jobs =
                self.spool.doubt().is_some() && !self.spool.has_notes_for_every_scheduler();
            let mut gpu = GpuWithRecord::new(self, record, Some(open));
            let trigger = SearchTrigger::MigEpilog { job, holders, may_hide_jobs };
            self.deal_with_leftovers([&mut gpu].into_iter(), trigger)
                .unwrap_or_else(|error| self.send(error));
        }
    }

    /// Handles the processes that were spared for the sake of jobs that have all ended now.
    ///
    /// The sightings say where the processes are. So this method opens no GPU and takes no lock,
    /// and no other GPU's trouble can reach the epilog. A job that starts meanwhile cannot own a
    /// process that is older than itself.
    pub fn look_again_at_leftovers(&self, job: &Job, boot_id: &str) -> Result<(), NodeError> {
        let action = self.config.leftovers;
        if action == Leftovers::Ignore {
            return Ok(());
        }
        let trigger = SearchTrigger::SecondLook(job);
        let mut found = Vec::new();
        for seen in self.spool.sightings() {
            let Some(process) = Process::open(seen.pid).filter(|it| seen.is_of(it, boot_id)) else {
                self.change_sightings(|| self.spool.remove_sighting(&seen));
                continue;
            };
            let is_owners = || self.owner_of(job).is_none_or(|uid| uid == process.uid);
            if !seen.awaits_last_job || !is_owners() || self.search().is_exempt(&process) {
                continue;
            }
            let Ok(record) = self.records.peek(&seen.gpu) else { continue };
            let card = CardId { uuid: seen.gpu, pci: None, minor: seen.minor };
            let holders = record.map(|record| record.holders).unwrap_or_default();
            let record = Record { holders, ..Record::of_card(card, boot_id) };
            let judged = self.search().judge(vec![process], &record, trigger);
            found.extend(judged.into_iter().filter(|leftover| leftover.spared.is_empty()));
        }
        self.act_on(&found, trigger, |_| false)
    }

    /// Ends the leftovers on each GPU that no job holds, and reports each failure as an event.
    pub fn kill_leftovers(&self) -> Result<(), NodeError> {
        if self.inventory.has_gpus()? {
            let boot_id = self.inventory.boot_id()?;
            parallel::map(&Vec::from_iter(0..self.inventory.count()?), |index| {
                self.kill_leftovers_on(*index, &boot_id).map_err(|error| self.send(error))
            });
        }
        Ok(())
    }

    fn kill_leftovers_on(&self, index: u32, boot_id: &str) -> Result<(), NodeError> {
        let gpu = self.inventory.at(index)?;
        let lock = self.records.lock(&gpu.uuid)?;
        let record = lock.read()?.filter(|record| !record.is_from_earlier_boot(boot_id));
        let record = record.unwrap_or_else(|| Record::new(&gpu, boot_id));
        if let Some(holder) = record.live_holders().next() {
            for leftover in self.search().names_on(&gpu, boot_id).iter().take(MOST_NAMED) {
                self.send_about(
                    gpu.card(),
                    Event::for_user(format!(
                        "{} is left over on {}; it is left alone, since job {} holds the GPU",
                        leftover.name, gpu.uuid, holder.job
                    )),
                );
            }
            return Ok(());
        }
        let trigger = self.search().survey_of(&gpu);
        let mut gpu = GpuWithRecord::new(self, record, Some(gpu));
        self.deal_with_leftovers([&mut gpu].into_iter(), trigger)
    }

    fn action_at(&self, trigger: SearchTrigger) -> Leftovers {
        match (trigger, self.config.leftovers) {
            (SearchTrigger::Survey { .. }, _) => Leftovers::Kill,
            (_, Leftovers::Ignore) => Leftovers::Ignore,
            // An operator may release a job that still runs, and that must not cost it its processes.
            (SearchTrigger::Release { .. }, _) => Leftovers::Warn,
            (_, action) => action,
        }
    }

    /// Whether a leftover that stays is a fault. Leftovers are a health signal too, so the gate can
    /// make it one.
    fn fails_at(&self, trigger: SearchTrigger) -> bool {
        let settings = self.health_settings();
        // A mistake in the file may have turned "kill" into "warn", and must drain nothing.
        let fails_gate = settings.gate == Gate::Fail
            && settings.level_of(&health::leftovers::SIGNAL) == Level::Fail
            && self.config.mistake.is_none();
        self.action_at(trigger) == Leftovers::Fail || (fails_gate && trigger.is_about_own_gpu())
    }

    /// `is_in_the_way` says whether a process that outlives SIGKILL still keeps jobs off its GPU.
    fn act_on(
        &self,
        found: &[Leftover],
        trigger: SearchTrigger,
        mut is_in_the_way: impl FnMut(&Process) -> bool,
    ) -> Result<(), NodeError> {
        // A process on several GPUs counts once. It is spared if it is spared on any of them, and
        // else proof on one of them is enough.
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|it| (it.process.pid, it.spared.is_empty(), !it.is_proven));
        found.dedup_by_key(|leftover| leftover.process.pid);
        wait::until(self.deadline.share(10, TIME_TO_FINISH_DYING), || {
            found.retain(|leftover| leftover.process.is_alive());
            found.iter().all(|leftover| !leftover.spared.is_empty())
        });

        let tell = |leftovers: &[&Leftover], what: &str| {
            if !leftovers.is_empty() {
                let owner = trigger.job().and_then(|job| self.owner_of(job));
                self.send(Event::ForUser(self.describe(leftovers, what, owner)));
            }
        };
        let (unwanted, spared): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|leftover| leftover.spared.is_empty());
        for leftover in spared.into_iter().take(MOST_NAMED) {
            tell(&[leftover], &format!("; it is left alone, since {}", leftover.spared[0]));
        }

        let (action, fails) = (self.action_at(trigger), self.fails_at(trigger));
        let (doomed, kept): (Vec<_>, Vec<_>) = unwanted.into_iter().partition(|leftover| {
            action == Leftovers::Kill || (action == Leftovers::Auto && leftover.is_proven)
        });
        // `observe` binds the hooks, and not an operator who asks for a kill.
        let observes = self.config.observe && !matches!(trigger, SearchTrigger::Survey { .. });
        // A fault's text becomes the node's reason, so it does not name even the job's own processes.
        let mut faults = Vec::new();
        if self.dry_run || observes {
            tell(&doomed, "; gpumode would end what is left over");
        } else {
            process::end(doomed.iter().map(|leftover| &leftover.process), self.deadline);
            let (survivors, ended): (Vec<_>, Vec<_>) =
                doomed.into_iter().partition(|leftover| leftover.process.is_alive());
            tell(&ended, "; ended by gpumode");
            if (fails || action == Leftovers::Kill)
                && survivors.iter().any(|leftover| is_in_the_way(&leftover.process))
            {
                faults.push(self.describe(
                    &survivors,
                    "; it outlived SIGKILL, so reset the GPU",
                    None,
                ));
            } else {
                tell(&survivors, "; it outlived SIGKILL");
            }
        }
        match action {
            _ if fails && !kept.is_empty() => {
                faults.push(self.describe(&kept, "; end what is left over", None))
            }
            Leftovers::Auto => tell(&kept, &format!("; {UNPROVEN}")),
            _ => tell(&kept, ""),
        }
        // An error makes a prolog roll back, which nothing may do under `observe`.
        let error = if observes { None } else { faults.pop() };
        faults.into_iter().for_each(|fault| self.send(Event::Fault(fault)));
        error.map_or(Ok(()), |fault| Err(NodeError::Leftover(fault)))
    }

    /// Says that the processes are left over, and then `what`. Only the administrator, and `reader` for
    /// their own processes, learns which they are.
    fn describe(&self, leftovers: &[&Leftover], what: &str, reader: Option<u32>) -> Message {
        let say = |name: &dyn Fn(&Process) -> String| {
            let sentence =
                |it: &&Leftover| format!("{} is left over on {}", name(&it.process), it.card.uuid);
            let mut sentences = text::distinct(leftovers.iter().take(MOST_NAMED).map(sentence));
            let more = leftovers.len().saturating_sub(MOST_NAMED);
            sentences.extend((more > 0).then(|| format!("so are {more} more")));
            sentences.join("; ") + what
        };
        let for_reader = |process: &Process| match reader {
            Some(uid) => self.search().name_for(uid, process),
            None => "a process".to_owned(),
        };
        let card = leftovers.first().map(|first| first.card.clone());
        Message {
            text: say(&for_reader),
            with_names: Some(say(&|process| self.search().name(process))),
            card: card.filter(|card| leftovers.iter().all(|it| it.card == *card)),
        }
    }

    fn owner_of(&self, job: &Job) -> Option<u32> {
        job.uid.or_else(|| accounts::uid_of(job.user.as_deref()?, self.deadline))
    }

    /// Keeps what this hook knows of a process that only a running job could still own.
    fn remember(&self, leftover: &Leftover, record: &Record) {
        let is_passing =
            |why: &Spared| matches!(why, Spared::OfHolder | Spared::InLiveJob | Spared::UserHasJob);
        let Leftover { process, spared, job_is_over, is_proven, .. } = leftover;
        let Some(start_time) = process.start_time() else { return };
        let sighting = Sighting {
            boot_id: record.boot_id.clone(),
            pid: process.pid,
            start_time,
            gpu: record.uuid.clone(),
            minor: record.minor,
            job_is_over: *job_is_over,
            is_proven: *is_proven,
            awaits_last_job: !spared.is_empty(),
        };
        if spared.iter().all(is_passing) {
            self.change_sightings(|| self.spool.store_sighting(&sighting));
        }
    }

    /// A sighting that is not stored costs only the second look, so a failure is no fault.
    fn change_sightings(&self, change: impl FnOnce() -> Result<(), SpoolError>) {
        if let Some(Err(error)) = (!self.dry_run).then(change) {
            self.send(Event::for_admin(error));
        }
    }

    fn search(&self) -> Search<'_> {
        let Self { config, records, spool, lookup, deadline, .. } = *self;
        Search { config, records, spool, lookup, deadline }
    }
}
