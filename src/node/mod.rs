//! Changes the spool, and makes the GPUs match it.

mod hold;
mod release;

use std::io;
use std::thread::{Builder, Scope};

pub use release::Leavers;

use crate::gpu::{Gpu, GpuError, GpuRef, GpuUuid, Machine};
use crate::mode::Mode;
use crate::report::{Change, Event};
use crate::spool::{Slot, Spool, SpoolError};
use crate::worker::{Deadline, Sender};

/// The NVIDIA GPUs that the scheduler gave a job on this node.
#[derive(Default)]
pub struct Assignment {
    pub gpus: Vec<GpuRef>,
    /// The scheduler may give them to other jobs at the same time.
    pub shared: bool,
}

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
}

pub struct Node<'a> {
    pub machine: &'a Machine,
    pub spool: &'a Spool,
    pub idle_mode: Option<Mode>,
    pub shared_gpus: bool,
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

    /// Each GPU gets a thread, so that one that hangs does not hold up the others.
    fn spawn<'scope>(&self, scope: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
        if let Err(error) = Builder::new().spawn_scoped(scope, work) {
            self.events.send(Event::fault(NodeError::Thread(error)));
        }
    }
}
