//! The report of a job that has no output file, such as a job of `srun`.
//!
//! Such a job's terminal is gone by the time of its epilog. So the plugin asks, after the job's last
//! task on this node, what the epilog would say now, and passes that on.

use crate::commands::hook::{epilog, owner};
use crate::config::Leftovers;
use crate::gpu::CardId;
use crate::job::Job;
use crate::node::context::RunContext;
use crate::node::health::SignalName;
use crate::node::spool::{Holder, Record};
use crate::node::usage;
use crate::os::environment::Environment;
use crate::os::output;
use crate::scheduler::slurm::{self, task};
use crate::scheduler::{HookArgs, Stage};

/// `gpus` has Slurm's numbers for the step's GPUs.
pub fn print(job: &Job, held: &[(Record, Holder)], gpus: &str, context: &mut RunContext) {
    if !context.config.table::<usage::Settings>().summary {
        return;
    }
    // Slurm has yet to end the job's other processes, so they are no leftovers.
    context.config.leftovers = Leftovers::Ignore;
    let environment = Environment::imagined([("SLURM_JOB_GPUS", gpus.into())]);
    let args = HookArgs::default();
    let adapter = (slurm::SCHEDULER.adapter)(Stage::Epilog, &args, &environment);
    let report = epilog::work_on_node(&*adapter, job, context, true);

    // The step's device cgroup may hide the job's other GPUs, which then look lost.
    let sees_all = task::numbers(gpus).len() >= held.len();
    let seems_lost = |card: &CardId| {
        report
            .findings()
            .any(|it| it.signal == SignalName::Lost && it.gpu.as_ref() == Some(&card.uuid))
    };
    let news = owner::news(&report, job, |notice| {
        sees_all || !notice.card.as_ref().is_some_and(seems_lost)
    });
    let summary = owner::summary(&report, job, &context.config);
    let texts = [summary.map(|usage| format!("\n{usage}")), news];
    texts.into_iter().flatten().for_each(output::print);
}
