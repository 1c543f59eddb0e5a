//! A Slurm prolog cannot print to the user, so it leaves a note that the task prolog prints.

use crate::job::Job;
use crate::node::context::RunContext;
use crate::node::event::Event;
use crate::node::report::Report;
use crate::node::spool::{GpuState, JobMessages};

/// Every job with NVIDIA GPUs gets a record or a note, even an empty note. The job's task prolog
/// can therefore tell when no prolog has run.
pub fn leave(report: &mut Report, job: &Job, context: &RunContext) {
    let mut notices: Vec<String> = report.notices().map(|notice| notice.text).collect();
    // A job starts after a fault, and reads this notice, only under `on_fault = "continue"`.
    notices.extend(report.fault_for_owner().map(|fault| {
        format!("this job's GPUs may not be in the mode it expects, because of a fault: {fault}")
    }));
    let refusal = report.refusal().map(|refusal| refusal.text);
    let messages = JobMessages { refusal, notices, prepared_gpus: report.partial_view().cloned() };
    let (is_refusal, is_empty) = (messages.refusal.is_some(), messages.is_empty());
    let has_record = report.changes().iter().any(|change| change.after != GpuState::default());
    let stored = match is_empty && (has_record || !context.may_have_gpus()) {
        true => context.spool.remove_own_note(job),
        false => context.spool.leave_note(job, messages),
    };
    match stored {
        _ if is_empty => {}
        Err(error) if is_refusal => report.add(Event::fault(error)),
        Err(error) => report.add(Event::for_admin(error)),
        Ok(()) => report.extend(context.closed_to_users().map(|path| {
            let path = path.display();
            Event::for_admin(format!("users cannot read {path}, so this may not reach the job"))
        })),
    }
}
