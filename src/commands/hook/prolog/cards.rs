//! Opens a job's GPUs, and finds out who else is on record for them.

use super::{Failure, Prolog};
use crate::commands::hook::neighbours;
use crate::gpu::{Gpu, GpuError, GpuRef};
use crate::job::policy::Grant;
use crate::node::event::Event;
use crate::node::spool::{Holder, MigJob};
use crate::node::{Chosen, NodeError, in_mig_mode};
use crate::scheduler::{Allocation, Gpus};

/// All that a job has on this node.
pub struct Cards<'a> {
    pub whole: Chosen<'a>,
    pub instances: Vec<&'a GpuRef>,
    /// The cards in MIG mode of which the job has a part.
    pub mig_parents: Vec<Gpu<'a>>,
    /// Other jobs may get the same cards or instances.
    pub are_shared: bool,
}

impl<'a> Prolog<'a> {
    /// `gpus` are the allocation's, or some of them. Returns `None` if there is nothing to open.
    pub(super) fn open_cards(
        &self,
        allocation: &Allocation,
        gpus: &'a Gpus,
        grant: &Grant,
    ) -> Result<Option<Cards<'a>>, Failure> {
        let mut instances = Vec::new();
        let whole = match gpus {
            Gpus::None | Gpus::NotHere => return Ok(None),
            Gpus::Named(names) => {
                instances
                    .extend(names.iter().filter(|name| matches!(name, GpuRef::MigInstance(_))));
                match self.node.open(names, &allocation.numbers) {
                    Err(NodeError::Gpu(error)) if self.is_misnamed(&error, allocation) => {
                        let cause = format!("the site's list of cards is out of date: {error}");
                        self.report_doubt(&cause);
                        self.tell_job(&cause, Some(&allocation.requests));
                        return Ok(None);
                    }
                    Err(NodeError::Gpu(error @ GpuError::Open { .. })) => {
                        return Err(self.hardware_fault(&error));
                    }
                    chosen => chosen?,
                }
            }
            Gpus::AnyFree { count, among } => self.node.allocate(self.job, *count, among)?,
        };
        let has_asked = !grant.request.is_empty();
        for instance in &instances {
            let why = format!(
                "{instance} cannot take a compute mode or any other setting: it is a MIG instance"
            );
            self.send(Event::skipped(why, has_asked));
        }
        for uuid in &whole.in_mig_mode {
            self.send(Event::skipped(in_mig_mode(uuid.clone()), has_asked));
        }
        let has_settings = !grant.settings.is_empty() && !self.node.config.observe;
        if let Some(numbers) = allocation.partial_view.clone().filter(|_| has_settings) {
            self.send(Event::PartialView(numbers));
        }
        let mig_parents = self.node.open_mig_parents(&instances, &whole.in_mig_mode);
        let are_shared = allocation.shared || self.node.config.shared_gpus;
        Ok(Some(Cards { whole, instances, mig_parents, are_shared }))
    }

    /// Returns the other jobs on the cards, or on the instances of `mig_job`, that have ended without
    /// an epilog. Fails if this prolog is so late that a newer job has the cards.
    pub(super) fn ended_neighbours(
        &self,
        cards: &Cards,
        mig_job: Option<&MigJob>,
    ) -> Result<Vec<Holder>, NodeError> {
        let mut others = self.node.other_holders(self.job, &cards.whole.uuids());
        others.extend(mig_job.iter().flat_map(|own| self.node.other_holders_of_instances(own)));
        neighbours::ended_before(self.job, others, cards.are_shared, self.node, self.adapter)
    }

    /// A listed card is not missing if the node has as many cards as the list. It was replaced.
    fn is_misnamed(&self, error: &GpuError, allocation: &Allocation) -> bool {
        let inventory = self.node.inventory;
        let has_all = |listed: usize| {
            inventory
                .count()
                .is_ok_and(|count| count as usize >= listed.max(inventory.gpus_in_kernel()))
        };
        error.is_unknown_name() && allocation.listed_cards.is_some_and(has_all)
    }
}
