//! Keeps a node's reason in the story, for a scheduler that asks gpumode whether to use the node.

use crate::gpu::GpuRef;
use crate::node::context::RunContext;
use crate::node::{health, leftovers};
use crate::os::host;
use crate::scheduler::control::{Answer, ControlError, Controller, Node, Reason};

pub struct OwnFlag<'a>(pub &'a RunContext);

impl Controller for OwnFlag<'_> {
    fn nodes(&self) -> Answer<Vec<Node>> {
        let cause = self.0.story_file().read().service.reason;
        let has_test = !self.0.config.table::<health::Settings>().test.is_empty();
        Ok(vec![Node {
            name: host::short_name(&host::own_name()),
            is_drained: cause.is_some(),
            has_jobs: cause.is_some() && has_test && self.may_have_jobs(),
            reason: cause.map_or(Reason::None, Reason::Own),
            ..Node::default()
        }])
    }

    fn drain(&self, _: &Node, cause: &str) -> Answer<()> {
        self.set(Some(cause))
    }

    fn resume(&self, _: &Node) -> Answer<()> {
        self.set(None)
    }
}

impl OwnFlag<'_> {
    fn set(&self, cause: Option<&str>) -> Answer<()> {
        let stored =
            self.0.story_file().update(|story| story.service.reason = cause.map(Into::into));
        stored.map(drop).map_err(|error| ControlError(error.to_string()))
    }

    /// Such a scheduler does not say, and a job that has asked for nothing may have no record.
    fn may_have_jobs(&self) -> bool {
        let (answers, _) = self.0.with_inventory(|inventory, answers| {
            let is_unused =
                |name: &GpuRef| inventory.find(name).is_ok_and(|gpu| leftovers::is_unused(&gpu));
            answers
                .send(inventory.expand(&[GpuRef::All]).is_ok_and(|all| all.iter().all(is_unused)));
        });
        answers != [true] || !self.0.spool.cards_with_jobs().is_empty()
    }
}
