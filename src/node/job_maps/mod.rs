//! The files from which monitoring tools learn which job has which GPU.
//!
//! The files follow from the spool alone. A run that has changed the spool takes one lock, reads the
//! spool again, and writes what it finds. So the last of several runs always leaves the truth.

mod folder;
mod names;
mod reader;

use std::path::PathBuf;
use std::time::Duration;

pub use folder::Folder;
pub use reader::Reader;

use super::context::RunContext;
use super::event::Event;
use super::report::Report;
use super::spool::{Holder, Record, Spool};
use super::usage::Settings;
use crate::gpu::GpuUuid;
use crate::os::worker::{self, Deadline, WorkerError};
use crate::os::{accounts, text};
use reader::Tenancy;

const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// A hook that is past its deadline still has this long.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);

/// The readers that the site has given a folder. A simulation stays in its own folder.
pub fn folders(context: &RunContext) -> Vec<(&'static Reader, PathBuf)> {
    let settings: &Settings = context.config.table();
    let simulation = context.simulation.as_ref();
    let with_folder = |reader: &'static Reader| {
        let folder =
            (reader.folder)(settings).as_ref().filter(|_| reader.vendor == context.vendor())?;
        Some((reader, simulation.map_or_else(|| folder.clone(), |it| it.join(reader.name))))
    };
    reader::ALL.into_iter().filter_map(with_folder).collect()
}

/// Updates the files of the cards that a run has worked on. A failure is only a remark.
pub fn update_after(report: &mut Report, context: &RunContext) {
    let has_no_use = || !report.concerns_gpus() && !context.spool.has_had_job_maps();
    if !context.config.table::<Settings>().has_job_maps() || has_no_use() {
        return;
    }
    let changed = report.changes().into_iter().map(|change| &change.card.uuid);
    let left = report.departures().map(|departure| &departure.card.uuid);
    let parents = report.mig_job().into_iter().flat_map(|job| &job.parents);
    let cards = text::distinct(changed.chain(left).chain(parents.map(|parent| &parent.card.uuid)));
    // A run that failed may not have named all its cards. An epilog that found nothing to do may be
    // the repetition of one that was killed before it came here.
    let is_complete = !report.events().iter().any(Event::is_obstacle) && !cards.is_empty();
    let cards = is_complete.then(|| cards.into_iter().cloned().collect());
    report.extend(update(context, cards));
}

/// Updates every file. A failure is only a remark.
pub fn update_all(report: &mut Report, context: &RunContext) {
    report.extend(update(context, None));
}

/// What `doctor` needs to know of a folder.
pub struct Comparison {
    /// The files that are not as the spool says.
    pub outdated: Vec<String>,
    /// The cards with a job, for which the reader's name is unknown.
    pub unnamed: Vec<GpuUuid>,
}

pub fn compare(
    reader: &Reader,
    folder: &Folder,
    context: &RunContext,
    boot_id: &str,
) -> Comparison {
    let tenancies = tenancies(&context.spool, None, boot_id);
    let wanted = reader.files(&tenancies, &|name| uid_of(name, context.deadline));
    let unnamed = tenancies.into_iter().filter(|it| (reader.file_name)(it).is_none());
    let unnamed = text::distinct(unnamed.map(|tenancy| tenancy.card));
    Comparison { outdated: folder.outdated(&wanted), unnamed }
}

/// A folder may be on a file server that has stalled, so a worker writes the files.
fn update(context: &RunContext, cards: Option<Vec<GpuUuid>>) -> Vec<Event> {
    let folders = folders(context);
    if folders.is_empty() || context.spool.is_another_users() {
        return Vec::new();
    }
    let deadline = context.deadline.shortened(4, LONGEST_WAIT).at_least(SHORTEST_WAIT);
    let (problems, finished) = worker::run(deadline, (), |(), problems| {
        match (context.boot_id(), context.spool.lock_job_maps()) {
            (Ok(boot_id), Ok(_lock)) => write(&folders, &context.spool, cards, &boot_id, deadline)
                .into_iter()
                .for_each(|problem| problems.send(problem)),
            (Err(error), _) => problems.send(error.to_string()),
            (_, Err(error)) => problems.send(error.to_string()),
        }
    });
    let unfinished = finished.err().map(|error| match error {
        WorkerError::TimedOut { .. } => "their folder or their lock did not answer in time".into(),
        error => error.to_string(),
    });
    let remark = |problem| Event::for_admin(format!("the job maps are out of date: {problem}"));
    problems.into_iter().chain(unfinished).map(remark).collect()
}

/// Returns the problems that it met. With `None` for `cards`, every card counts.
fn write(
    folders: &[(&Reader, PathBuf)],
    spool: &Spool,
    cards: Option<Vec<GpuUuid>>,
    boot_id: &str,
    deadline: Deadline,
) -> Vec<String> {
    let (mut opened, mut problems) = (Vec::new(), Vec::new());
    for (reader, path) in folders {
        match Folder::open(reader, path) {
            Ok(folder) => opened.push((reader, folder)),
            Err(error) => problems.push(format!("refusing {}: {error}", reader.key)),
        }
    }
    // After a reboot, or in a new folder, the files of other cards are wrong too.
    let cards = cards.filter(|_| opened.iter().all(|(_, folder)| folder.is_of_boot(boot_id)));
    let tenancies = tenancies(spool, cards.as_deref(), boot_id);
    let is_chosen = |card: &GpuUuid| cards.as_ref().is_none_or(|cards| cards.contains(card));
    let deadline = deadline.shortened(4, LONGEST_WAIT);
    for (reader, folder) in opened {
        let wanted = reader.files(&tenancies, &|name| uid_of(name, deadline));
        problems.extend(folder.update(&wanted, is_chosen, boot_id).iter().map(|it| it.to_string()));
    }
    problems
}

fn uid_of(name: &str, deadline: Deadline) -> Option<u32> {
    accounts::ids_of(None, Some(name), deadline).map(|(uid, _)| uid)
}

/// The running jobs on `cards`, or with `None` on every card.
fn tenancies(spool: &Spool, cards: Option<&[GpuUuid]>, boot_id: &str) -> Vec<Tenancy> {
    let records: Vec<Record> = match cards {
        Some(cards) => cards.iter().filter_map(|card| spool.peek(card).ok()?).collect(),
        None => spool.readable_records().collect(),
    };
    let mut tenancies = Vec::new();
    let mut add = |holder: &Holder, card: &GpuUuid, nvml_index, instance| {
        let Holder { job, owner, uid, queue, cluster_name, since, .. } = holder.clone();
        tenancies.push(Tenancy {
            job,
            owner,
            uid,
            queue,
            cluster_name,
            since,
            card: card.clone(),
            nvml_index,
            instance,
        });
    };
    for record in records.iter().filter(|record| !record.is_from_earlier_boot(boot_id)) {
        // A job that began before the site set the key has no index of its own.
        let index = record.holders.iter().rev().find_map(|holder| holder.nvml_index);
        record.live_holders().for_each(|holder| add(holder, &record.uuid, index, None));
    }
    for job in spool.running_mig_jobs(boot_id) {
        for parent in
            job.parents.iter().filter(|it| cards.is_none_or(|all| all.contains(&it.card.uuid)))
        {
            for ids in &parent.instances {
                add(&job.holder, &parent.card.uuid, parent.nvml_index, Some(ids.clone()));
            }
        }
    }
    tenancies
}
