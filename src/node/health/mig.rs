//! The gate for a job on MIG instances. Health is a matter of the whole card, the instances' parent.

use super::{Gate, JobsTime, Moment};
use crate::gpu::{CardId, Gpu, GpuError};
use crate::node::WorkerContext;
use crate::node::event::Event;
use crate::node::spool::MigParent;
use crate::os::parallel;

impl WorkerContext<'_> {
    /// Returns whether the gate lets every parent pass.
    pub fn pass_mig_gate(&self, parents: &[Gpu]) -> bool {
        !parallel::map(parents, |gpu| self.pass_gate(gpu, Moment::BeforeSharing)).contains(&false)
    }

    /// Reports what is wrong, after a job, with the parents that its prolog found.
    pub fn report_mig_parents(&self, parents: &[MigParent]) {
        let gate = self.health_settings().gate;
        if gate == Gate::Off {
            return;
        }
        parallel::map(
            parents,
            |MigParent { card: card @ CardId { uuid, pci, .. }, xids, .. }| {
                let moment =
                    Moment::AfterJob(JobsTime { xids_at_start: xids.as_ref(), was_shared: true });
                match self.inventory.reopen(uuid, *pci) {
                    Ok(gpu) => {
                        self.pass_gate(&gpu, moment);
                    }
                    Err(error) if matches!(error, GpuError::Driver(_)) || error.is_denial() => {
                        self.send_about(card.clone(), Event::for_admin(error));
                    }
                    Err(error) => {
                        self.report_silent((Some(uuid.clone()), *pci), &error, moment);
                        // No restore fails on such a card, so only the gate can make the loss a fault.
                        if gate == Gate::Fail {
                            self.send_about(card.clone(), Event::fault(error));
                        }
                    }
                }
            },
        );
    }
}
