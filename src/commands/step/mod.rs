//! `gpumode step`: what the SPANK plugin runs, as root, when a step starts and when it ends.
//!
//! A step's user can forge all that the step says of itself. So a step can only choose among the
//! GPUs that the spool shows its job to hold. The job's owner comes from the spool too.

mod report;

use clap::ValueEnum;

use super::hook::prolog::{ONLY_OBSERVES, rules};
use crate::gpu::{GpuUuid, Mode};
use crate::job::request::{Source, Syntax};
use crate::job::{Job, JobId, Outcome};
use crate::node::context::RunContext;
use crate::node::event::Event;
use crate::node::history::{Action, Invocation};
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::node::spool::{Holder, Record};
use crate::node::{WorkerContext, audit};
use crate::os::text::any_bytes;
use crate::os::{output, sys};
use crate::scheduler::slurm::{self, task};
use crate::setting::Key;

const FAULT: u8 = 1;
/// On this exit status, the plugin stops even a step that asked for nothing.
const STOP: u8 = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode step start --job 42 --step 0 --gpus 0,1 --mode shared
  gpumode step end --job 42 --step 0")]
pub struct Args {
    moment: Moment,
    /// The job's id
    #[arg(long, value_name = "ID")]
    job: JobId,
    /// The step's number
    #[arg(long, value_name = "N")]
    step: u32,
    /// Slurm's numbers for the step's GPUs
    #[arg(long, value_name = "LIST", default_value = "", value_parser = any_bytes())]
    gpus: String,
    /// The step's own mode [default: the job's]
    #[arg(long, value_parser = any_bytes())]
    mode: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Moment {
    Start,
    End,
    /// The end of a job that has no output file: print its report, if usage.summary is on
    Report,
}

pub fn run(args: &Args, context: &mut RunContext) -> u8 {
    // A fault must not fail a step that asked for nothing.
    let asks_nothing = args.moment != Moment::End && args.mode.is_none();
    let stops_at_faults = Strictness::of(&context.config).effect_of_fault() != Outcome::Done;
    let fault = if stops_at_faults && !asks_nothing { FAULT } else { 0 };
    sys::exit_after(context.config.timeout, fault);

    let mut job = Job::new(slurm::SCHEDULER.name, args.job.clone());
    let held = context.spool.held_by(|holder| holder.is(&job));
    // A job on MIG instances holds no GPU, and has nothing but its report to get from here.
    let on_mig = (args.moment == Moment::Report).then(|| context.spool.mig_job(&job)).flatten();
    let holder = held.first().map(|(_, holder)| holder).or(on_mig.as_ref().map(|it| &it.holder));
    if let Some(holder) = holder {
        (job.user, job.queue) = (holder.owner.clone(), holder.queue.clone());
        (job.account, job.qos) = (holder.account.clone(), holder.qos.clone());
        (job.uid, job.gid) = (holder.uid, holder.gid);
        (job.run, job.leader) = (holder.run, holder.leader.clone());
        (job.cluster, job.node_name) = (holder.cluster.clone(), holder.node_name.clone());
    }
    if args.moment == Moment::Report {
        if holder.is_some() {
            report::print(&job, &held, &args.gpus, context);
        }
        return 0;
    }
    let observes = is_observed(&held, context);
    let strictness = Strictness { observes, ..Strictness::of(&context.config) };
    if (held.is_empty() && args.mode.is_none()) || (observes && asks_nothing) {
        return 0;
    }
    let events = context.work_on_node(false, |node| {
        if args.moment == Moment::Start {
            start(args, &job, &held, context, node);
        } else {
            let gpus = uuids(&held, |holder| holder.steps.contains_key(&args.step));
            node.end_step(&job, args.step, &gpus);
        }
    });
    let report = Report::new(events, strictness);
    log(args, &job, context, &report);
    match report.decide().effect {
        Outcome::Done => 0,
        _ if report.refusal().is_some() => STOP,
        _ => fault,
    }
}

/// A job that started under `observe` stays observed. The end of a step from before `observe` is
/// still undone.
fn is_observed(held: &[(Record, Holder)], context: &RunContext) -> bool {
    context.config.observe || held.iter().any(|(_, holder)| holder.observes)
}

fn start(
    args: &Args,
    job: &Job,
    held: &[(Record, Holder)],
    context: &RunContext,
    node: &WorkerContext,
) {
    let numbers = task::numbers(&args.gpus);
    // If the prolog could not tell which GPU has which number, a step is on all of the job's GPUs.
    let gpus = uuids(held, |holder| holder.number.is_none_or(|number| numbers.contains(&number)));
    let Some(mode) = &args.mode else { return node.begin_step(job, args.step, None, &gpus) };
    let has_gpus = !gpus.is_empty() || (!numbers.is_empty() && node.inventory.may_have_gpus());
    let observes = is_observed(held, context);
    if observes && has_gpus {
        node.send(Event::for_user(ONLY_OBSERVES));
    }
    if let Some(mistake) = context.policy_doubt().filter(|_| has_gpus) {
        return node.send(Event::refusal(format!("the site's policy is not known: {mistake}")));
    }
    if gpus.is_empty() {
        // The task prolog tells of a refusal.
        let notes = context.spool.notes();
        let is_told =
            notes.iter().any(|note| note.job == job.id && note.messages.refusal.is_some());
        if has_gpus && !is_told {
            let why =
                "--gpu_cmode has no effect: gpumode's Prolog has prepared none of this step's GPUs";
            node.send(Event::for_user(why));
        }
        return;
    }
    let has_mps = held.iter().any(|(_, holder)| holder.wants.mps.is_some());
    let source = Source::new("--gpu_cmode", Syntax::Values(Key::Mode), mode);
    match rules(job, node).judge(&[source]).map(|grant| grant.request.mode) {
        Err(refusal) => node.send(Event::refusal(refusal)),
        Ok(Some(mode)) if has_mps && mode != Mode::Exclusive => {
            node.send(Event::refusal(format!("the job's MPS needs exclusive mode, not {mode}")));
        }
        Ok(Some(mode)) if observes => {
            node.send(Event::for_admin(format!("would have given the step {mode} mode")));
        }
        Ok(None) if observes => {}
        Ok(mode) => node.begin_step(job, args.step, mode, &gpus),
    }
}

fn uuids(held: &[(Record, Holder)], is_chosen: impl Fn(&Holder) -> bool) -> Vec<GpuUuid> {
    let chosen = held.iter().filter(|(_, holder)| is_chosen(holder));
    chosen.map(|(record, _)| record.uuid.clone()).collect()
}

/// A job may run thousands of steps, so a step that changes nothing is not logged.
fn log(args: &Args, job: &Job, context: &RunContext, report: &Report) {
    if !report.events().is_empty() {
        let action = if args.moment == Moment::End { Action::StepEnd } else { Action::StepStart };
        let step = Some(args.step);
        let run = Invocation { action, job: Some(job), step, ..Invocation::default() };
        audit::log(context, &run, "", report, run.entries(report));
    }
    // The task prolog tells of overrulings.
    let for_user = report.refusal().into_iter().chain(report.first_fault()).chain(report.notices());
    for_user.for_each(output::complain);
}
