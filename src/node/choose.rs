//! Which GPUs a job is to hold: those that the scheduler named, or free ones.

use std::cell::OnceCell;
use std::fs::File;

use super::event::Event;
use super::{NodeError, WorkerContext};
use crate::gpu::{Gpu, GpuRef, GpuUuid};
use crate::job::Job;
use crate::os::parallel;

/// A GPU and the scheduler's number for it.
type NumberedGpu<'a> = (Gpu<'a>, Option<u32>);

pub struct Chosen<'a> {
    /// The GPUs are sorted by UUID, because every run takes its locks in that order.
    pub gpus: Vec<NumberedGpu<'a>>,
    /// These GPUs are left alone, because other jobs may be using their instances.
    pub in_mig_mode: Vec<GpuUuid>,
    /// This lock keeps other prologs from choosing the same GPUs until the GPUs are recorded.
    _lock: Option<File>,
}

impl<'a> Chosen<'a> {
    fn new(mut gpus: Vec<NumberedGpu<'a>>, in_mig_mode: Vec<GpuUuid>, lock: Option<File>) -> Self {
        gpus.sort_by_key(|(gpu, _)| gpu.uuid.clone());
        gpus.dedup_by(|(a, _), (b, _)| a.uuid == b.uuid);
        Self { gpus, in_mig_mode, _lock: lock }
    }

    /// Lists the GPUs in the order in which the job should number them.
    pub fn uuids(&self) -> Vec<GpuUuid> {
        let mut gpus: Vec<_> = self.gpus.iter().collect();
        gpus.sort_by_key(|(_, number)| *number);
        gpus.into_iter().map(|(gpu, _)| gpu.uuid.clone()).collect()
    }
}

/// A GPU that a job may get.
struct Candidate<'a> {
    gpu: Gpu<'a>,
    /// The health is judged once, when the GPU is first seen to be free.
    is_sick: OnceCell<bool>,
}

/// How good a choice a GPU is, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Vacancy {
    /// An earlier run of the same job holds the GPU.
    Own,
    Idle,
    /// The GPU's job is gone. Such a GPU comes late, because its restore may keep failing.
    Abandoned,
    /// The GPU fails a health signal, so a job gets it only when no other is free.
    Sick,
}

impl<'a> WorkerContext<'a> {
    pub fn open(
        &self,
        names: &[GpuRef],
        numbers: &[(GpuRef, u32)],
    ) -> Result<Chosen<'a>, NodeError> {
        let open = |name: &GpuRef| -> Result<_, NodeError> {
            let gpu = self.inventory.find(name)?;
            let number = numbers.iter().find(|(other, _)| other == name).map(|(_, number)| *number);
            Ok((gpu.is_in_mig_mode()?, gpu, number))
        };
        let (mut whole, mut in_mig_mode) = (Vec::new(), Vec::new());
        for opened in parallel::map(&self.inventory.expand(names)?, open) {
            match opened? {
                (true, gpu, _) => in_mig_mode.push(gpu.uuid),
                (false, gpu, number) => whole.push((gpu, number)),
            }
        }
        Ok(Chosen::new(whole, in_mig_mode, None))
    }

    /// A GPU that is lost, in MIG mode or of doubtful record is passed over.
    pub fn allocate(
        &self,
        job: &Job,
        count: usize,
        among: &[GpuRef],
    ) -> Result<Chosen<'a>, NodeError> {
        let boot_id = self.inventory.boot_id()?;
        let open = |name: &GpuRef| -> Result<_, NodeError> {
            let gpu = self.inventory.find(name)?;
            if gpu.is_in_mig_mode()? {
                return Ok(None);
            }
            let candidate = Candidate { gpu, is_sick: OnceCell::new() };
            // Judging the health can take a while, so this call does it before other jobs wait for
            // the lock. Its answer is dropped, since another job may yet take the GPU.
            let _ = self.vacancy(&candidate, job, &boot_id);
            Ok(Some(candidate))
        };
        let opened = parallel::map(&self.inventory.expand(among)?, open);

        let lock = self.records.lock_allocation()?;
        let mut free: Vec<(Vacancy, Gpu)> = Vec::new();
        for candidate in opened.into_iter().filter_map(Result::transpose) {
            let is_listed = |gpu: &Gpu| free.iter().any(|(_, other)| other.uuid == gpu.uuid);
            match candidate.and_then(|it| Ok((self.vacancy(&it, job, &boot_id)?, it.gpu))) {
                Ok((Some(vacancy), gpu)) if !is_listed(&gpu) => free.push((vacancy, gpu)),
                Ok(_) => {}
                Err(error) => self.send(Event::for_admin(error)),
            }
        }
        if free.len() < count {
            return Err(NodeError::Shortage { wanted: count, free: free.len() });
        }
        free.sort_by_key(|(vacancy, _)| *vacancy);
        let best = free.into_iter().take(count).map(|(_, gpu)| (gpu, None));
        Ok(Chosen::new(best.collect(), Vec::new(), lock))
    }

    fn vacancy(
        &self,
        Candidate { gpu, is_sick }: &Candidate,
        job: &Job,
        boot_id: &str,
    ) -> Result<Option<Vacancy>, NodeError> {
        Ok(
            match self
                .records
                .peek(&gpu.uuid)?
                .filter(|record| !record.is_from_earlier_boot(boot_id))
            {
                Some(record) if record.live_holders().any(|holder| !holder.is(job)) => None,
                Some(record) if record.live_holders().next().is_some() => Some(Vacancy::Own),
                _ if *is_sick.get_or_init(|| self.is_sick(gpu)) => Some(Vacancy::Sick),
                Some(record) if record.awaits_restore() => Some(Vacancy::Abandoned),
                _ => Some(Vacancy::Idle),
            },
        )
    }
}
