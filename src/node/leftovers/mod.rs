//! Processes that are on a GPU though no job that holds it can own them.

mod search;

use std::time::Duration;

pub use search::{JobOfCgroup, Search, SearchTrigger, is_unused};

use super::event::Event;
use super::gpu_with_record::GpuWithRecord;
use super::health::{self, Gate, Level};
use super::spool::{GpuState, Holder, MigParent, Record, Sighting, SpoolError};
use super::{NodeError, WorkerContext};
use crate::config::Leftovers;
use crate::gpu::{CardId, GpuError};
use crate::job::Job;
use crate::os::process::{self, Process};
use crate::os::{accounts, parallel, wait, worker};
use crate::setting::State;
use search::{Leftover, Spared, pids_on};

/// A process that was killed with its job can take a moment to let go of a GPU.
const TIME_TO_FINISH_DYING: Duration = Duration::from_secs(1);
/// A message names at most this many processes, so that it fits a log line.
const MOST_NAMED: usize = 8;

impl WorkerContext<'_> {
    /// What a hook does about leftovers on its own GPUs. They are a health signal too, so the gate
    /// can turn a warning into a fault.
    pub(super) fn action_on_leftovers(&self) -> Leftovers {
        let settings = self.health_settings();
        let fails_gate = settings.gate == Gate::Fail
            && settings.level_of(&health::leftovers::SIGNAL) == Level::Fail;
        match self.config.leftovers {
            // A mistake in the file may have turned "kill" into "warn", and must drain nothing.
            Leftovers::Warn if fails_gate && self.config.mistake.is_none() => Leftovers::Fail,
            action => action,
        }
    }

    /// The GPUs are locked, so no job can start on them meanwhile.
    pub(super) fn deal_with_leftovers<'g, 'm: 'g>(
        &self,
        gpus: impl Iterator<Item = &'g mut GpuWithRecord<'m>>,
        trigger: SearchTrigger,
        action: Leftovers,
    ) -> Result<(), NodeError> {
        if action == Leftovers::Ignore {
            return Ok(());
        }
        let remark = |error: GpuError| self.send(Event::for_admin(error));
        let mut gpus: Vec<_> = gpus.collect();
        let found = parallel::map(&mut gpus, |gpu| {
            let _waiting = worker::waiting_for(&gpu.record.uuid);
            let Ok(open) = gpu.gpu().map_err(remark) else { return Vec::new() };
            let processes = self.search().processes_on(open, &remark);
            let found = self.search().judge(processes, &gpu.record, trigger);
            if trigger.is_about_own_gpu() {
                found.iter().for_each(|leftover| self.remember(leftover, &gpu.record));
            }
            found
        });
        let found = found.into_iter().flatten().collect();
        // `observe` binds the hooks, and not an operator who asks for a kill.
        let observes = self.config.observe && !matches!(trigger, SearchTrigger::Survey { .. });
        self.act_on(found, action, observes, |survivor| {
            // An operator who asks for a kill wants to know of any survivor.
            if matches!(trigger, SearchTrigger::Survey { .. }) {
                return true;
            }
            // A process can be stuck on anything, such as a file system that its user controls.
            let open = gpus.iter_mut().filter_map(|gpu| gpu.gpu().ok());
            open.flat_map(|gpu| pids_on(gpu, &remark)).any(|(pid, _)| pid == survivor.pid)
        })
    }

    /// A card in MIG mode has no record, so the search gets one that is never stored. It shows a
    /// shared card which the job has just left.
    pub fn deal_with_mig_leftovers(&self, job: &Job, parents: &[MigParent]) {
        let action = self.action_on_leftovers();
        for MigParent { card: CardId { uuid, pci, .. }, .. } in
            parents.iter().filter(|_| action != Leftovers::Ignore)
        {
            let Ok(open) = self.inventory.reopen(uuid, *pci) else { continue };
            let mut record = Record::new(&open, &self.inventory.boot_id().unwrap_or_default());
            let holder = Holder::new(job, GpuState::default());
            record.holders.push(Holder { shares: true, ended: true, ..holder });
            let may_hide_jobs = self.search().may_hide_jobs(&open);
            let mut gpu = GpuWithRecord::new(self, record, Some(open));
            let trigger = SearchTrigger::MigEpilog { job, may_hide_jobs };
            self.deal_with_leftovers([&mut gpu].into_iter(), trigger, action)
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
        let owner = || job.uid.or_else(|| accounts::uid_of(job.user.as_deref()?, self.deadline));
        let mut found = Vec::new();
        for seen in self.spool.sightings() {
            let Some(process) = Process::open(seen.pid).filter(|it| seen.is_of(it, boot_id)) else {
                self.change_sightings(|| self.spool.remove_sighting(&seen));
                continue;
            };
            let is_owners = || owner().is_none_or(|uid| uid == process.uid);
            if !seen.awaits_last_job || !is_owners() || self.search().is_exempt(&process) {
                continue;
            }
            let Ok(record) = self.records.peek(&seen.gpu) else { continue };
            let record = Record {
                version: 0,
                uuid: seen.gpu,
                pci: None,
                minor: seen.minor,
                boot_id: seen.boot_id,
                baseline: State::default(),
                pinned_mode: None,
                ceilings: Default::default(),
                holders: record.map(|record| record.holders).unwrap_or_default(),
            };
            let judged =
                self.search().judge(vec![process], &record, SearchTrigger::SecondLook(job));
            found.extend(judged.into_iter().filter(|leftover| leftover.spared.is_empty()));
        }
        self.act_on(found, action, self.config.observe, |_| false)
    }

    /// Ends the leftovers on each GPU that no job holds, and reports each failure as an event.
    pub fn kill_leftovers(&self) -> Result<(), NodeError> {
        if self.inventory.is_nvidia()? {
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
        self.deal_with_leftovers([&mut gpu].into_iter(), trigger, Leftovers::Kill)
    }

    /// `is_in_the_way` says whether a process that outlives SIGKILL is a fault.
    fn act_on(
        &self,
        mut found: Vec<Leftover>,
        action: Leftovers,
        observes: bool,
        mut is_in_the_way: impl FnMut(&Process) -> bool,
    ) -> Result<(), NodeError> {
        // A process on several GPUs counts once, and is spared if it is spared on any of them.
        found.sort_by_key(|leftover| (leftover.process.pid, leftover.spared.is_empty()));
        found.dedup_by_key(|leftover| leftover.process.pid);
        wait::until(self.deadline.share(10, TIME_TO_FINISH_DYING), || {
            found.retain(|leftover| leftover.process.is_alive());
            found.iter().all(|leftover| !leftover.spared.is_empty())
        });

        let (unwanted, spared): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|leftover| leftover.spared.is_empty());
        for leftover in spared.iter().take(MOST_NAMED) {
            let (name, why) = (self.describe(leftover), leftover.spared[0]);
            self.send_about(
                leftover.card.clone(),
                Event::for_user(format!("{name}; it is left alone, since {why}")),
            );
        }
        if unwanted.is_empty() {
            return Ok(());
        }
        let mut names: Vec<String> =
            unwanted.iter().take(MOST_NAMED).map(|leftover| self.describe(leftover)).collect();
        names.extend(
            (unwanted.len() > MOST_NAMED)
                .then(|| format!("so are {} more", unwanted.len() - MOST_NAMED)),
        );
        let names = names.join("; ");
        let card = Some(&unwanted[0].card)
            .filter(|first| unwanted.iter().all(|it| it.card == **first))
            .cloned();
        let text = match action {
            Leftovers::Fail if observes => {
                self.send(Event::fault(format!("{names}; end what is left over")).about(card));
                return Ok(());
            }
            Leftovers::Fail => {
                return Err(NodeError::Leftover(format!("{names}; end what is left over")));
            }
            Leftovers::Kill if self.dry_run || observes => {
                format!("{names}; gpumode would end what is left over")
            }
            Leftovers::Kill => {
                let processes = Vec::from_iter(unwanted.into_iter().map(|it| it.process));
                let survivors = process::end(&processes, self.deadline);
                if let Some(Process { pid, .. }) = survivors.iter().find(|it| is_in_the_way(it)) {
                    return Err(NodeError::Leftover(format!(
                        "{names}; process {pid} outlived SIGKILL, so reset the GPU"
                    )));
                }
                match survivors.first() {
                    Some(Process { pid, .. }) => format!("{names}; process {pid} outlived SIGKILL"),
                    None => format!("{names}; ended by gpumode"),
                }
            }
            _ => names,
        };
        self.send(Event::for_user(text).about(card));
        Ok(())
    }

    /// Keeps what this hook knows of a process that only a running job could still own.
    fn remember(&self, leftover: &Leftover, record: &Record) {
        let is_passing = |why: &Spared| matches!(why, Spared::InLiveJob | Spared::UserHasJob);
        let Leftover { process, spared, job_is_over, .. } = leftover;
        let Some(start_time) = process.start_time() else { return };
        let sighting = Sighting {
            boot_id: record.boot_id.clone(),
            pid: process.pid,
            start_time,
            gpu: record.uuid.clone(),
            minor: record.minor,
            job_is_over: *job_is_over,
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
        let Self { config, records, spool, job_of_cgroup, deadline, .. } = *self;
        Search { config, records, spool, job_of_cgroup, deadline }
    }

    fn describe(&self, Leftover { process, card, .. }: &Leftover) -> String {
        format!("{} is left over on {}", self.search().name(process), card.uuid)
    }
}
