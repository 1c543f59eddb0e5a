//! Keeps a node's reason in the story, for a scheduler that asks gpumode whether to use the node.

use std::time::Duration;

use super::Account;
use crate::gpu::GpuRef;
use crate::job::Outcome;
use crate::node::context::RunContext;
use crate::node::health::{self, Finding, Level, SignalName};
use crate::node::leftovers;
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::os::{files, host};
use crate::scheduler::control::{Answer, Control, ControlError, Controller, Node, Reason};
use crate::scheduler::examine::HEALTH_CHECK;
use crate::scheduler::{Adapter, Scheduler};

/// The stamp of the last health check that left the node in service.
const IN_SERVICE: &str = "in-service";
/// By default Grid Engine acts on a reason within two load reports of 40 seconds, one survey and
/// one scheduling run.
const TIME_TO_ACT: Duration = Duration::from_secs(180);

pub struct OwnFlag<'a>(pub &'a RunContext);

/// Why the scheduler is to keep the node out of service.
pub fn reason(context: &RunContext) -> Option<String> {
    stored_reason(context).or_else(|| unwritable_spool(context))
}

fn stored_reason(context: &RunContext) -> Option<String> {
    context.story_file().read().service.reason
}

/// Every GPU job's prolog fails on such a spool, but storing that reason needs a lock on the spool.
fn unwritable_spool(context: &RunContext) -> Option<String> {
    let (folder, strictness) = (&context.spool.folder, Strictness::of(&context.config));
    let error = files::write_error(folder)?;
    (strictness.effect_of_fault() == Outcome::Fault && context.may_have_gpus())
        .then(|| format!("the spool {} cannot be written: {error}", folder.display()))
}

/// Grid Engine and Torque leave their own files open in a health check, such as second ends of its
/// pipes. The runner of `health.test` outlives the check, and must not hold them.
pub fn keep_descriptors_from_runner() {
    close_fds::set_fds_cloexec(nix::libc::STDERR_FILENO + 1, &[]);
}

/// Completes the check's reason, and leaves the stamps that show `doctor` and the prolog that the
/// scheduler asks for it.
pub fn note_check(context: &RunContext, scheduler: &Scheduler, account: &mut Account) {
    if matches!(scheduler.control, Control::Asks) && context.may_have_gpus() {
        account.reason = account.reason.take().or_else(|| unwritable_spool(context));
        let _ = context.spool.stamp_run(scheduler.name, HEALTH_CHECK);
        if account.reason.is_none() {
            let _ = context.spool.stamp_run(scheduler.name, IN_SERVICE);
        }
    }
}

/// The exit status for a prolog's fault, if the scheduler is about to hear of that fault from its health
/// check. The job is then only requeued: Grid Engine's queue error would take a person to clear.
///
/// A job that arrives after [`TIME_TO_ACT`] shows that the scheduler does not ask, or ignores the
/// answer. Only the usual status then keeps jobs from bouncing for ever.
pub fn requeue_status(
    context: &RunContext,
    (scheduler, adapter): (&Scheduler, &dyn Adapter),
    report: &Report,
) -> Option<u8> {
    let is_asked = || {
        let stamp = context.spool.last_run(scheduler.name, IN_SERVICE);
        stamp.is_some_and(|time| time.elapsed().is_ok_and(|age| age < TIME_TO_ACT))
    };
    let will_tell = || report.failures_at_gate().next().is_some() || reason(context).is_some();
    (report.decide().effect == Outcome::Fault && is_asked() && will_tell())
        .then(|| adapter.exit_status(Outcome::Shortage))
}

impl Controller for OwnFlag<'_> {
    fn nodes(&self) -> Answer<Vec<Node>> {
        let cause = stored_reason(self.0);
        let has_test = !self.0.config.table::<health::Settings>().test.is_empty();
        Ok(vec![Node {
            name: host::short_name(&host::own_name()),
            is_drained: cause.is_some(),
            // Such a scheduler does not say, but a node that has never had a driver has had no card to give.
            offers_no_gpus: !self.0.backend().has_driver_library()
                && self.0.story_file().read().most_cards == 0
                && self.0.config.expected_gpus.unwrap_or(0) == 0,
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
        // The verdict has just found the driver hung or broken. A second wait for it would hold up
        // the scheduler, and no test can start anyway.
        let is_drivers = |it: &Finding| it.signal == SignalName::Driver && it.level == Level::Fail;
        if self.0.story_file().read().findings().any(is_drivers) {
            return true;
        }
        let (answers, _) = self.0.with_inventory(|inventory, answers| {
            let is_unused =
                |name: &GpuRef| inventory.find(name).is_ok_and(|gpu| leftovers::is_unused(&gpu));
            answers
                .send(inventory.expand(&[GpuRef::All]).is_ok_and(|all| all.iter().all(is_unused)));
        });
        // A job that has gone without an epilog must not put the test off for ever.
        let (spool, boot_id) = (&self.0.spool, &self.0.boot_id().unwrap_or_default());
        answers != [true]
            || spool.live_holders(boot_id).next().is_some()
            || !spool.running_mig_jobs(boot_id).is_empty()
    }
}
