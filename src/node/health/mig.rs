//! The gate for a job on MIG instances. Health is a matter of the whole card, the instances' parent.

use super::{Gate, Moment};
use crate::gpu::{CardId, Gpu, GpuError};
use crate::node::WorkerContext;
use crate::node::event::Event;
use crate::os::parallel;

impl WorkerContext<'_> {
    /// Returns whether the gate lets every parent pass.
    pub fn pass_mig_gate(&self, parents: &[Gpu]) -> bool {
        let pass = |gpu: &Gpu| self.pass_gate(gpu, Moment::BeforeSharing);
        parents.is_empty() || parallel::map(parents, pass).into_iter().all(|has_passed| has_passed)
    }

    /// Reports what is wrong, after a job, with the parents that its prolog found.
    pub fn report_mig_parents(&self, parents: &[CardId]) {
        let gate = self.health_settings().gate;
        if gate == Gate::Off {
            return;
        }
        parallel::map(parents, |card @ CardId { uuid, pci, .. }| {
            match self.inventory.reopen(uuid, *pci) {
                Ok(gpu) => {
                    self.pass_gate(&gpu, Moment::AfterSharingJob);
                }
                Err(error) if matches!(error, GpuError::Driver(_)) || error.is_denial() => {
                    self.send_about(card.clone(), Event::for_admin(error));
                }
                Err(error) => {
                    self.report_lost(uuid, *pci, Moment::AfterSharingJob);
                    // No restore fails on such a card, so only the gate can make the loss a fault.
                    if gate == Gate::Fail {
                        self.send_about(card.clone(), Event::fault(error));
                    }
                }
            }
        });
    }
}
