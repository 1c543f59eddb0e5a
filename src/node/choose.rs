//! Which GPUs a job is to hold: those that the scheduler named, or free ones.

use std::fs::File;

use super::{Node, NodeError};
use crate::gpu::{Gpu, GpuRef};
use crate::job::Job;
use crate::parallel;
use crate::report::Event;

pub struct Chosen<'a> {
    /// By UUID, which is the order in which everyone takes locks.
    pub gpus: Vec<Gpu<'a>>,
    /// Keeps other prologs from choosing the same ones, until these are recorded.
    _allocation: Option<File>,
}

impl<'a> Chosen<'a> {
    fn new(mut gpus: Vec<Gpu<'a>>, allocation: Option<File>) -> Self {
        gpus.sort_by(|a, b| a.uuid.cmp(&b.uuid));
        gpus.dedup_by(|a, b| a.uuid == b.uuid);
        Self { gpus, _allocation: allocation }
    }
}

/// How good a choice a GPU is, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Vacancy {
    /// From an earlier run of the same job.
    Own,
    Idle,
    /// Its job is gone. It comes last, since it may be the one whose restore keeps failing.
    Abandoned,
}

impl<'a> Node<'a> {
    pub fn open(&self, names: &[GpuRef]) -> Result<Chosen<'a>, NodeError> {
        let names = self.machine.expand(names)?;
        let gpus: Result<_, _> =
            parallel::map(&names, |name| self.machine.find(name)).into_iter().collect();
        Ok(Chosen::new(gpus?, None))
    }

    /// A GPU that is lost, in MIG mode or of doubtful record is passed over.
    pub fn allocate(
        &self,
        job: &Job,
        count: usize,
        among: &[GpuRef],
    ) -> Result<Chosen<'a>, NodeError> {
        let boot_id = self.machine.boot_id()?;
        let open = |name: &GpuRef| {
            let gpu = self.machine.find(name)?;
            Ok((!gpu.is_in_mig_mode()?).then_some(gpu))
        };
        let opened: Vec<Result<_, NodeError>> = parallel::map(&self.machine.expand(among)?, open);

        let allocation = (!self.dry_run).then(|| self.spool.lock_allocation()).transpose()?;
        let mut free: Vec<(Vacancy, Gpu)> = Vec::new();
        for gpu in opened.into_iter().filter_map(Result::transpose) {
            match gpu.and_then(|gpu| Ok((self.vacancy(&gpu, job, &boot_id)?, gpu))) {
                Ok((Some(vacancy), gpu))
                    if free.iter().all(|(_, other)| other.uuid != gpu.uuid) =>
                {
                    free.push((vacancy, gpu))
                }
                Ok(_) => {}
                Err(error) => self.events.send(Event::Remark(error.to_string())),
            }
        }
        if free.len() < count {
            return Err(NodeError::Shortage { wanted: count, free: free.len() });
        }
        free.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(Chosen::new(free.into_iter().take(count).map(|(_, gpu)| gpu).collect(), allocation))
    }

    fn vacancy(&self, gpu: &Gpu, job: &Job, boot_id: &str) -> Result<Option<Vacancy>, NodeError> {
        let Some(record) = self.spool.peek(&gpu.uuid)?.filter(|record| !record.is_void(boot_id))
        else {
            return Ok(Some(Vacancy::Idle));
        };
        let mut holders = record.live_holders().peekable();
        if holders.peek().is_none() {
            return Ok(Some(Vacancy::Abandoned));
        }
        Ok(holders.all(|holder| holder.is(job)).then_some(Vacancy::Own))
    }
}
