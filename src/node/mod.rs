//! Changes the spool, and makes the GPUs match it.

mod choose;
mod hold;
mod release;

use std::io;

pub use hold::Terms;
pub use release::Leavers;

use crate::gpu::{Gpu, GpuError, GpuUuid, Machine};
use crate::mode::Mode;
use crate::report::{Change, Event};
use crate::spool::{Slot, Spool, SpoolError};
use crate::worker::{Deadline, Sender};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("the driver did not answer in time for every GPU")]
    Late,
    #[error("the job needs {wanted} GPUs on this host, and only {free} are free")]
    Shortage { wanted: usize, free: usize },
}

pub struct Node<'a> {
    pub machine: &'a Machine,
    pub spool: &'a Spool,
    pub idle_mode: Option<Mode>,

    pub dry_run: bool,
    pub deadline: Deadline,
    pub events: &'a Sender<Event>,
}

impl<'a> Node<'a> {
    fn slot(&self, uuid: &GpuUuid) -> Result<Slot<'a>, SpoolError> {
        if self.dry_run { Ok(self.spool.rehearse(uuid)) } else { self.spool.lock(uuid) }
    }

    /// The one place where a GPU is changed.
    fn settle(&self, gpu: &mut Gpu, before: Mode, after: Mode) -> Result<(), GpuError> {
        if !self.dry_run {
            gpu.change_mode(before, after)?;
        }
        self.events.send(Event::Settled(Change::of(gpu, before, after)));
        Ok(())
    }
}
