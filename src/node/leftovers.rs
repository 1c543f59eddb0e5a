//! Processes that are on a GPU though no job that holds it can own them.

use std::path::Path;
use std::time::Duration;

use super::gpu_with_record::GpuWithRecord;
use super::report::Event;
use super::spool::{Holder, Record};
use super::{Node, NodeError};
use crate::config::Leftovers;
use crate::gpu::{GpuUuid, ProcessKind};
use crate::job::Job;
use crate::os::process::{self, Process};
use crate::os::{accounts, text, wait};

const NOBODY: u32 = 65534;
/// A process that was killed with its job can take a moment to let go of a GPU.
const TIME_TO_FINISH_DYING: Duration = Duration::from_secs(1);
/// A message names at most this many processes, so that it fits a log line.
const MOST_NAMED: usize = 8;

struct Leftover {
    process: Process,
    gpu: GpuUuid,
    /// The reason to leave the process alone, whatever `leftovers` is set to.
    spared: Option<&'static str>,
}

impl Node<'_> {
    /// The GPUs are locked, so no job can start on them meanwhile. `absent` is a job that has no
    /// processes of its own here, whatever the spool says: one that is just starting or has ended.
    pub(super) fn deal_with_leftovers<'g, 'm: 'g>(
        &self,
        gpus: impl Iterator<Item = &'g mut GpuWithRecord<'m>>,
        absent: Option<&Job>,
        action: Leftovers,
    ) -> Result<(), NodeError> {
        if action == Leftovers::Ignore {
            return Ok(());
        }
        let mut found: Vec<Leftover> = Vec::new();
        let mut gpus: Vec<_> = gpus.collect();
        for gpu in &mut gpus {
            let on_gpu = self.find_leftovers(gpu, absent);
            let is_new =
                |new: &Leftover| found.iter().all(|old| old.process.pid != new.process.pid);
            found.extend(on_gpu.into_iter().filter(is_new).collect::<Vec<_>>());
        }
        wait::until(self.deadline.share(10, TIME_TO_FINISH_DYING), || {
            found.retain(|leftover| leftover.process.is_alive());
            found.iter().all(|leftover| leftover.spared.is_some())
        });

        let (spared, unwanted): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|leftover| leftover.spared.is_some());
        for leftover in spared.iter().take(MOST_NAMED) {
            let why = leftover.spared.unwrap_or_default();
            self.send(Event::Notice(format!(
                "{}; it is left alone, since {why}",
                self.describe(leftover)
            )));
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
        match action {
            Leftovers::Fail => {
                return Err(NodeError::Leftover(format!("{names}; end what is left over")));
            }
            Leftovers::Kill if !self.dry_run => {
                let processes: Vec<Process> =
                    unwanted.into_iter().map(|leftover| leftover.process).collect();
                let survivors = process::end(&processes, self.deadline);
                // A process can be stuck on anything, such as a file system that its user controls.
                let on_gpus: Vec<u32> = match survivors.is_empty() {
                    true => Vec::new(),
                    false => gpus.into_iter().flat_map(|gpu| self.pids_on(gpu)).collect(),
                };
                if let Some(Process { pid, .. }) =
                    survivors.iter().find(|left| on_gpus.contains(&left.pid))
                {
                    return Err(NodeError::Leftover(format!(
                        "{names}; process {pid} outlived SIGKILL, so reset the GPU"
                    )));
                }
                self.send(Event::Notice(format!("{names}; ended by gpumode")));
            }
            _ => self.send(Event::Notice(names)),
        }
        Ok(())
    }

    fn pids_on(&self, gpu: &mut GpuWithRecord) -> Vec<u32> {
        let pids = gpu.gpu().and_then(|open| {
            open.read("processes", |device| device.processes(ProcessKind::Compute))
        });
        let pids = pids.map_err(|error| self.send(Event::Remark(error.to_string())));
        pids.ok().flatten().unwrap_or_default()
    }

    fn find_leftovers(&self, gpu: &mut GpuWithRecord, absent: Option<&Job>) -> Vec<Leftover> {
        let mut processes: Vec<Process> =
            self.pids_on(gpu).into_iter().filter_map(Process::open).collect();
        if processes.is_empty() {
            return Vec::new();
        }
        // A pid may have passed to another process before `Process::open` pinned it, so the
        // driver is asked again.
        let still_listed = self.pids_on(gpu);
        let record = &gpu.record;
        let users_of_gpu = self.users(record, record, absent);
        processes.retain(|process| {
            still_listed.contains(&process.pid)
                && !users_of_gpu.contains(&Some(process.uid))
                && !self.is_exempt(process)
        });
        let users_of_node = self.users_of_node(record, absent);
        // A job may be running here without a holder: one from before gpumode, for instance.
        let is_shared = record.holders.iter().any(|holder| holder.shares);
        let ended_jobs: Vec<_> = record
            .holders
            .iter()
            .filter(|holder| holder.ended)
            .map(|holder| self.owner(holder))
            .collect();
        let displaced: Vec<Option<u32>> = (record.holders.iter())
            .flat_map(|holder| &holder.displaced_owners)
            .map(|owner| accounts::uid_of(owner.as_deref()?, self.deadline))
            .collect();
        let judge = |process: Process| {
            let spared = if self.is_system_account(process.uid) {
                Some("it is a system account's")
            } else if users_of_node.iter().any(|user| user.is_none_or(|uid| uid == process.uid)) {
                Some("it may belong to a job that is running on this node")
            } else if displaced.iter().any(|user| user.is_none_or(|uid| uid == process.uid)) {
                Some("its job lost the GPU to another, and nothing shows that its job is over")
            } else if is_shared && !ended_jobs.contains(&Some(process.uid)) {
                Some("the GPU is shared, and no job of that user has just left it")
            } else if !has_device_open(&process, record) {
                Some("it does not have the GPU open, so its id may once have been another's")
            } else {
                None
            };
            Leftover { process, gpu: record.uuid.clone(), spared }
        };
        processes.into_iter().map(judge).collect()
    }

    /// Returns `None` if the owner is unknown, and so could be any user.
    fn owner(&self, holder: &Holder) -> Option<u32> {
        holder.uid.or_else(|| accounts::uid_of(holder.owner.as_deref()?, self.deadline))
    }

    /// Returns the owners of the jobs in `record`, except for jobs that `here` marks as ended.
    fn users(&self, record: &Record, here: &Record, absent: Option<&Job>) -> Vec<Option<u32>> {
        let is_over = |holder: &Holder| {
            let mut own = here.holders.iter().filter(|other| other.is_same_job(holder)).peekable();
            absent.is_some_and(|job| holder.is(job))
                || (own.peek().is_some() && own.all(|own| own.ended))
        };
        record
            .live_holders()
            .filter(|holder| !is_over(holder))
            .map(|holder| self.owner(holder))
            .collect()
    }

    /// Without device cgroups, a job on one GPU often leaves a stray context on another.
    fn users_of_node(&self, here: &Record, absent: Option<&Job>) -> Vec<Option<u32>> {
        let Ok(uuids) = self.records.list() else { return vec![None] };
        let users = |uuid| match self.records.peek(uuid) {
            Ok(record) => {
                record.map(|record| self.users(&record, here, absent)).unwrap_or_default()
            }
            Err(_) => vec![None],
        };
        uuids.iter().flat_map(users).collect()
    }

    fn is_system_account(&self, uid: u32) -> bool {
        let first = self.config.first_user_uid;
        uid < first || (uid == NOBODY && first != NOBODY)
    }

    fn is_exempt(&self, process: &Process) -> bool {
        let is_owner = |user: &String| accounts::uid_of(user, self.deadline) == Some(process.uid);
        let is_command = |command: &String| match command.starts_with('/') {
            true => process.program().is_some_and(|program| program == Path::new(command)),
            // The kernel keeps 15 bytes of a name.
            false => *command == process.command || command.get(..15) == Some(&process.command),
        };
        self.config.exempt_users.iter().any(is_owner)
            || self.config.exempt_commands.iter().any(is_command)
    }

    fn describe(&self, Leftover { process, gpu, .. }: &Leftover) -> String {
        let user = text::escaped(&accounts::name_of(process.uid, self.deadline));
        let command = text::quoted(&process.command);
        format!("process {} ({command}) of user {user} is left over on {gpu}", process.pid)
    }
}

/// The driver may list a process that is long gone, or give its id in another PID namespace.
fn has_device_open(process: &Process, record: &Record) -> bool {
    record.minor.is_some_and(|minor| process.has_open(format!("nvidia{minor}").as_ref()))
}
