//! Finds the processes on a GPU, and decides which of them no running job can own.

mod jobs;
mod proof;

use std::path::Path;

use crate::config::{Config, Leftovers};
use crate::gpu::{CardId, Gpu, GpuError, ProcessKind, device_file};
use crate::job::{Job, JobId, ProcessLookup};
use crate::node::health::LeftoverName;
use crate::node::spool::{Holder, Record, Records, Spool};
use crate::os::process::Process;
use crate::os::worker::Deadline;
use crate::os::{accounts, text};
use jobs::LiveJob;

const NOBODY: u32 = 65534;

/// `gone` are the holders whose jobs the scheduler reports as ended. `holders` are the GPU's, as an
/// epilog has found them.
#[derive(Clone, Copy)]
pub enum SearchTrigger<'a> {
    Prolog {
        job: &'a Job,
        /// The prolog is repeated, so it may find the job's own processes.
        has_begun: bool,
        gone: &'a [Holder],
    },
    Epilog {
        job: &'a Job,
        holders: &'a [Holder],
    },
    /// A job has left its part of a card in MIG mode, where no job has a record.
    MigEpilog {
        job: &'a Job,
        holders: &'a [Holder],
        may_hide_jobs: bool,
    },
    /// A job was released without its epilog. Unless it is gone, it may still be running.
    Release {
        gone: &'a [Holder],
    },
    /// An epilog looks at a process that was spared on another GPU.
    SecondLook(&'a Job),
    /// No scheduler has just handed the GPU out or taken it back, so a job without a record may
    /// have it. `may_hide_jobs` is set if such a job would have no note either.
    Survey {
        may_hide_jobs: bool,
    },
}

impl<'a> SearchTrigger<'a> {
    /// The job whose hook is searching.
    pub(super) fn job(self) -> Option<&'a Job> {
        if let Self::Prolog { job, .. } = self { Some(job) } else { self.ending_job() }
    }

    /// The job that is just starting, and so has no processes yet.
    fn starting_job(self) -> Option<&'a Job> {
        if let Self::Prolog { job, has_begun: false, .. } = self { Some(job) } else { None }
    }

    fn ending_job(self) -> Option<&'a Job> {
        match self {
            Self::Epilog { job, .. } | Self::MigEpilog { job, .. } | Self::SecondLook(job) => {
                Some(job)
            }
            Self::Prolog { .. } | Self::Release { .. } | Self::Survey { .. } => None,
        }
    }

    pub(super) fn is_about_own_gpu(self) -> bool {
        matches!(self, Self::Prolog { .. } | Self::Epilog { .. } | Self::MigEpilog { .. })
    }

    fn may_hide_jobs(self) -> bool {
        matches!(self, Self::Survey { may_hide_jobs } | Self::MigEpilog { may_hide_jobs, .. } if may_hide_jobs)
    }
}

/// A reason to leave a process alone, whatever `leftovers` is set to.
#[derive(Clone, Copy, PartialEq, thiserror::Error, Debug)]
pub enum Spared {
    /// Such a process is never named. It is only remembered, until its user's last job ends.
    #[error("its user has a job on the GPU")]
    OfHolder,
    #[error("it is a system account's")]
    SystemAccount,
    #[error("it is in the cgroup of a job that is running on this node")]
    InLiveJob,
    #[error("it may belong to a job that is running on this node")]
    UserHasJob,
    #[error("its job lost the GPU to another, and nothing shows that its job is over")]
    Displaced,
    #[error("the GPU is shared, and no job of that user has just left it")]
    Shared,
    #[error("a job that is not on record may have the GPU")]
    HiddenJob,
    #[error("it does not have the GPU open, so its id may once have been another's")]
    DeviceNotOpen,
}

pub struct Leftover {
    pub process: Process,
    pub card: CardId,
    /// Every reason to spare the process. The first is the one to show.
    pub spared: Vec<Spared>,
    /// The process is in the cgroup of a job that has ended.
    pub job_is_over: bool,
    /// A finished job has provably left the process. Each reason to spare it still counts.
    pub is_proven: bool,
}

pub struct Search<'a> {
    pub config: &'a Config,
    pub records: &'a dyn Records,
    pub spool: &'a Spool,
    pub lookup: ProcessLookup,
    pub deadline: Deadline,
}

impl Search<'_> {
    /// Names the processes that no running job can own, for a finding. It takes no lock.
    pub fn names_on(&self, gpu: &Gpu, boot_id: &str) -> Vec<LeftoverName> {
        if self.config.leftovers == Leftovers::Ignore {
            return Vec::new();
        }
        // A job's record is written before its first process starts, so the record is read last.
        let processes = self.processes_on(gpu, &drop);
        if processes.is_empty() {
            return Vec::new();
        }
        let Ok(record) = self.records.peek(&gpu.uuid) else { return Vec::new() };
        let record = record.filter(|record| !record.is_from_earlier_boot(boot_id));
        let record = Record { minor: gpu.minor, ..record.unwrap_or(Record::new(gpu, boot_id)) };
        let has_paths = self.config.exempt_commands.iter().any(|command| command.starts_with('/'));
        let fails_hooks = self.config.leftovers == Leftovers::Fail && !self.config.observe;
        let name = |Leftover { process, spared, .. }: Leftover| {
            // Only root can see another user's open files, and the path of the program.
            let is_likely =
                spared == [Spared::DeviceNotOpen] && process.hides_files() && !has_paths;
            ((spared.is_empty() || is_likely) && process.is_alive()).then(|| LeftoverName {
                name: self.name(&process),
                is_certain: !is_likely,
                fails_hooks,
            })
        };
        self.judge(processes, &record, self.survey_of(gpu)).into_iter().filter_map(name).collect()
    }

    pub(super) fn survey_of(&self, gpu: &Gpu) -> SearchTrigger<'static> {
        SearchTrigger::Survey { may_hide_jobs: self.may_hide_jobs(gpu) }
    }

    /// Whether a job that has neither a record nor a note may be running on the GPU.
    pub(super) fn may_hide_jobs(&self, gpu: &Gpu) -> bool {
        let gets_records = matches!(gpu.is_in_mig_mode(), Ok(false))
            && (!gpu.vendor().has_modes()
                || gpu.read_if_possible(|device| device.mode()).is_some());
        self.records.has_lost_record_of(&gpu.uuid)
            || self.spool.doubt().is_some()
            || (!gets_records && !self.spool.has_notes_for_every_scheduler())
    }

    /// Leaves out exempt processes, and the display server that many nodes run on every GPU.
    pub(super) fn processes_on(&self, gpu: &Gpu, on_error: &dyn Fn(GpuError)) -> Vec<Process> {
        let listed = pids_on(gpu, on_error);
        let pids = text::distinct(listed.iter().map(|(pid, _)| *pid));
        let mut processes: Vec<Process> = pids.into_iter().filter_map(Process::open).collect();
        processes.retain(|process| {
            let draws = listed.contains(&(process.pid, ProcessKind::Graphics));
            !(self.is_exempt(process) || (draws && self.is_system_account(process.uid)))
        });
        if !processes.is_empty() {
            // A pid may have passed to another process before `Process::open` pinned it, so the
            // driver is asked again.
            let still_listed = pids_on(gpu, on_error);
            processes.retain(|process| still_listed.iter().any(|(pid, _)| *pid == process.pid));
        }
        processes
    }

    /// Leaves out the processes that can only be of the jobs that hold the GPU.
    pub(super) fn judge(
        &self,
        processes: Vec<Process>,
        record: &Record,
        trigger: SearchTrigger,
    ) -> Vec<Leftover> {
        if processes.is_empty() {
            return Vec::new();
        }
        let live_jobs = self.live_jobs(record, trigger);
        // A job may be running here without a holder: one from before gpumode, for instance.
        let is_shared = record.holders.iter().any(|holder| holder.shares);
        let ended = Vec::from_iter(record.holders.iter().filter(|holder| holder.ended));
        let ended_users = Vec::from_iter(ended.iter().map(|holder| self.owner(holder)));
        let displaced: Vec<Option<u32>> = (record.holders.iter())
            .flat_map(|holder| &holder.displaced_owners)
            .map(|owner| accounts::uid_of(owner.as_deref()?, self.deadline))
            .collect();
        let finished = self.finished_jobs(record, trigger);
        let mut sightings = self.spool.sightings();
        sightings.retain(|seen| seen.gpu == record.uuid);
        let judge = |process: Process| {
            let may_own = |user: &Option<u32>| user.is_none_or(|uid| uid == process.uid);
            let is_displaced = displaced.iter().any(may_own);
            let cgroup = (self.lookup.cgroup_of)(&process.cgroups());
            let own = self.job_of(&cgroup, record, trigger);
            let is_own = |scheduler: &str, id: &JobId| {
                own.as_ref().is_some_and(|own| own.0 == scheduler && own.1 == *id)
            };
            let is_own_job =
                |job: &LiveJob| job.name.as_ref().is_some_and(|it| is_own(&it.0, &it.1));
            let is_live = live_jobs.iter().any(is_own_job)
                || trigger.starting_job().is_some_and(|job| is_own(job.scheduler, &job.id));
            let has_left =
                !is_displaced && ended.iter().any(|old| is_own(&old.scheduler, &old.job));
            let has_ended =
                has_left || trigger.ending_job().is_some_and(|job| is_own(job.scheduler, &job.id));
            // A requeued job has its old id again, so a sighting outweighs a live job.
            let sighting = sightings.iter().find(|seen| seen.is_of(&process, &record.boot_id));
            let job_is_over =
                (has_ended && !is_live) || sighting.is_some_and(|seen| seen.job_is_over);
            let is_proven = self.is_proven(&process, (&cgroup, job_is_over), &finished, sighting);
            let is_holders = live_jobs
                .iter()
                .any(|job| job.holds_this_gpu && (is_own_job(job) || job.uid == Some(process.uid)));
            if is_holders && !job_is_over && !is_proven {
                return None;
            }
            let has_been_here = sighting.is_some() || ended_users.contains(&Some(process.uid));
            let device = record.minor.map(device_file);
            let doubts = [
                (Spared::OfHolder, is_holders),
                (Spared::InLiveJob, is_live),
                (Spared::UserHasJob, live_jobs.iter().any(|job| may_own(&job.uid))),
                (Spared::Displaced, is_displaced),
                (Spared::Shared, is_shared && !has_been_here),
                (Spared::HiddenJob, trigger.may_hide_jobs()),
            ];
            // The driver may list a process that is long gone, or give its id in another namespace.
            let has_device = device
                .as_ref()
                .and_then(|it| Path::new(it).file_name())
                .is_some_and(|name| process.has_open(name));
            let reasons = [(Spared::SystemAccount, self.is_system_account(process.uid))]
                .into_iter()
                .chain(doubts.into_iter().filter(|_| !job_is_over))
                .chain([(Spared::DeviceNotOpen, !has_device)]);
            let spared = reasons.filter_map(|(why, applies)| applies.then_some(why)).collect();
            Some(Leftover { process, card: record.card(), spared, job_is_over, is_proven })
        };
        processes.into_iter().filter_map(judge).collect()
    }

    fn is_system_account(&self, uid: u32) -> bool {
        let first = self.config.first_user_uid;
        uid < first || (uid == NOBODY && first != NOBODY)
    }

    pub(super) fn is_exempt(&self, process: &Process) -> bool {
        let is_owner = |user: &String| accounts::uid_of(user, self.deadline) == Some(process.uid);
        let is_command = |command: &String| match command.starts_with('/') {
            true => process.program().is_some_and(|program| program == Path::new(command)),
            // The kernel keeps 15 bytes of a name.
            false => *command == process.command || command.get(..15) == Some(&process.command),
        };
        self.config.exempt_users.iter().any(is_owner)
            || self.config.exempt_commands.iter().any(is_command)
    }

    /// The process's name, as far as the user who runs gpumode may know it.
    pub(super) fn name(&self, process: &Process) -> String {
        let reader = if self.spool.shows_every_job() { 0 } else { nix::unistd::geteuid().as_raw() };
        self.name_for(reader, process)
    }

    pub(super) fn name_for(&self, reader: u32, process: &Process) -> String {
        if reader != 0 && reader != process.uid {
            return "another user's process".to_owned();
        }
        let user = text::escaped(&accounts::name_of(process.uid, self.deadline));
        format!("process {} ({}) of user {user}", process.pid, text::quoted(&process.command))
    }
}

/// Whether the driver lists no process that computes on the GPU. A display server does not count.
pub fn is_unused(gpu: &Gpu) -> bool {
    let listed = gpu.read("processes", |device| device.processes(ProcessKind::Compute));
    listed.is_ok_and(|pids| pids.is_none_or(|pids| pids.is_empty()))
}

pub(super) fn pids_on(gpu: &Gpu, on_error: &dyn Fn(GpuError)) -> Vec<(u32, ProcessKind)> {
    let of_kind = |(kind, what)| {
        let pids = gpu.read(what, |device| device.processes(kind)).map_err(on_error);
        pids.ok().flatten().unwrap_or_default().into_iter().map(move |pid| (pid, kind))
    };
    let kinds = [
        (ProcessKind::Compute, "processes"),
        (ProcessKind::Graphics, "graphics processes"),
        (ProcessKind::MpsClient, "MPS clients"),
    ];
    kinds.into_iter().flat_map(of_kind).collect()
}
