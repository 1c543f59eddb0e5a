//! Asks the scheduler for the job's GPUs, and tells a refusal, a fault and a doubt apart.

use std::fmt::Display;

use super::{Failure, Prolog};
use crate::commands::hook::doubt;
use crate::job::request::Source;
use crate::node::NodeError;
use crate::node::event::Event;
use crate::scheduler::{Allocation, Gpus, SchedulerError};

impl Prolog<'_> {
    /// Returns `None` if the prolog has no more to do.
    pub(super) fn allocation(&self) -> Result<Option<Allocation>, Failure> {
        let (config, inventory) = (self.node.config, self.node.inventory);
        let allocation = self.adapter.whole_allocation(config, inventory, self.node.deadline);
        self.send(Event::Allocated);
        if let Ok(Allocation { remark: Some(remark), .. }) = &allocation {
            self.send(Event::for_admin(remark));
        }
        // Nothing can fail before the job is known to have GPUs, and the node to have some too.
        let is_served = match &allocation {
            Ok(Allocation { gpus: Gpus::None, .. }) => false,
            Ok(Allocation { gpus: Gpus::NotHere, .. }) => true,
            // The job may have no GPUs, so a driver that hangs or crashes must not be started.
            Err(error) if !error.concerns_gpus() => inventory.may_have_gpus(),
            _ => inventory.has_gpus().map_err(NodeError::from)?,
        };
        if !is_served {
            return Ok(None);
        }
        if let Some(mistake) = config.fatal_mistake() {
            return Err(Event::fault(mistake).into());
        }
        config.mistake.iter().for_each(|mistake| self.send(Event::for_admin(mistake)));
        allocation.map(Some).or_else(|error| self.classify(error).map(|()| None))
    }

    /// Reports the adapter's error as a refusal, a fault or a doubt.
    fn classify(&self, error: SchedulerError) -> Result<(), Failure> {
        let (config, inventory, cause) = (self.node.config, self.node.inventory, error.to_string());
        let lacks_gpu = || !inventory.is_confined() && matches!(inventory.uncounted(), Ok(1..));
        match error {
            SchedulerError::UsersDoing(_) => return Err(Event::refusal(cause).into()),
            SchedulerError::Fault(_) => return Err(self.hardware_fault(&cause)),
            _ if self.adapter.fails_on_usage() => return Err(Event::fault(cause).into()),
            _ if error.concerns_gpus() && lacks_gpu() => {
                let (counter, program) =
                    (inventory.vendor().counter(), inventory.vendor().program());
                let cause = format!(
                    "{counter} counts fewer GPUs than the kernel, so check {program}; {cause}"
                );
                return Err(self.hardware_fault(&cause));
            }
            _ => self.report_doubt(&cause),
        }
        self.tell_job(&cause, self.adapter.known_requests(config).as_deref());
        Ok(())
    }

    /// The fault is sent first, since the search for its cause may hang.
    pub(super) fn hardware_fault(&self, cause: &dyn Display) -> Failure {
        self.send(Event::fault(cause));
        self.node.report_silent_cards();
        Failure::Reported
    }

    pub(super) fn report_doubt(&self, cause: &str) {
        doubt::events(cause, self.node.config).into_iter().for_each(|event| self.send(event));
    }

    pub(super) fn tell_job(&self, cause: &str, requests: Option<&[Source]>) {
        let events = doubt::for_job(cause, requests, self.job, self.node.config);
        events.into_iter().for_each(|event| self.send(event));
    }
}
