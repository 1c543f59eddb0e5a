//! `gpumode prolog`

mod allocation;
mod cards;
mod note;
mod request;
mod turned_away;
mod variables;

pub use request::{ONLY_OBSERVES, rules};

use std::error::Error;

use super::{Hook, doubt, drain, owner, strictness};
use crate::commands::service::own_flag::requeue_status;
use crate::gpu::GpuRef;
use crate::job::policy::Grant;
use crate::job::{Job, Outcome};
use crate::node::event::Event;
use crate::node::health::{Gate, Moment};
use crate::node::history::Action;
use crate::node::mps::Plan;
use crate::node::outcome::Strictness;
use crate::node::report::Report;
use crate::node::spool::Holder;
use crate::node::{HoldOptions, NodeError, WorkerContext, audit, job_maps, mig};
use crate::os::{accounts, parallel};
use crate::scheduler::{Adapter, Allocation, Gpus, Stage};
use cards::Cards;

/// Returns the exit status.
pub fn run(mut hook: Hook) -> u8 {
    hook.keep_for_publishing(drain::time_needed(&hook));
    let job = match hook.find_job() {
        Ok(job) => job,
        Err(cause) => return hook.end_without_job(Action::Prolog, &cause),
    };
    let mut report = work_on_node(&hook, &job);
    let status = hook.decide(&mut report);
    publish(&hook, &job, &mut report);
    owner::relay_notices(&hook, &report);
    requeue_status(hook.context, (hook.scheduler, hook.adapter), &report).unwrap_or(status)
}

fn work_on_node(hook: &Hook, job: &Job) -> Report {
    let (adapter, context) = (hook.adapter, &*hook.context);
    let (config, keeps_notes) = (&context.config, adapter.needs_notes() && !hook.dry_run);
    if !adapter.may_have_gpus() {
        // Ids are used again, and an earlier job's refusal must not stop this one.
        let _ = keeps_notes.then(|| context.spool.remove_own_note(job));
        return Report::default();
    }
    let (events, finished) = context.try_on_node(hook.dry_run, |node| {
        let looked_up = || {
            accounts::uid_of(job.user.as_ref()?, node.deadline)
                .inspect(|uid| node.send(Event::Owner(*uid)))
        };
        let job = &Job { uid: job.uid.or_else(looked_up), ..job.clone() };
        let prolog = Prolog { node, adapter, job };
        prolog.prepare().unwrap_or_else(|failure| prolog.report(failure));
    });
    let has_allocation = events.iter().any(|event| matches!(event, Event::Allocated));
    let mut report = Report::new(events, strictness(config, adapter));
    match finished {
        Ok(()) => {}
        // The scheduler's files may be on a file server that has stalled.
        Err(error) if error.is_stall() && !has_allocation => {
            let cause = format!("cannot tell which GPUs are the job's: {error}");
            let requests = adapter.known_requests(config);
            report.extend(doubt::events(&cause, config));
            report.extend(doubt::for_job(&cause, requests.as_deref(), job, config));
        }
        Err(error) => report.add(context.fault_of(&error)),
    }
    turned_away::hold_to_ceiling(&mut report, hook, job);
    // A refusal stops the job only once it is in a note, so a note that cannot be written is a fault.
    if keeps_notes {
        note::leave(&mut report, job, context);
    }
    report
}

/// The part of a prolog that runs in its worker.
struct Prolog<'a> {
    node: &'a WorkerContext<'a>,
    adapter: &'a dyn Adapter,
    job: &'a Job,
}

impl<'a> Prolog<'a> {
    fn prepare(&self) -> Result<(), Failure> {
        self.reset_inherited_pipe();
        self.node.abandon_earlier_runs(self.job);
        let Some(allocation) = self.allocation()? else { return Ok(()) };
        if let Some(mistake) = self.node.config.policy_doubt() {
            return self.only_check_health(&allocation, mistake);
        }
        if let Gpus::Named(names) = &allocation.gpus {
            self.send(Event::Assigned(names.iter().map(GpuRef::label).collect()));
        }
        let Some(grant) = self.judge_request(&allocation) else { return Ok(()) };
        if let Err(failure) = self.give_gpus(&allocation, &grant) {
            self.report(failure);
            self.hold_those_that_answer(&allocation);
        }
        Ok(())
    }

    /// Without a policy no GPU changes, but a broken one still gets no job.
    fn only_check_health(&self, allocation: &Allocation, mistake: &str) -> Result<(), Failure> {
        self.tell_job(mistake, Some(&allocation.requests));
        if matches!(allocation.gpus, Gpus::Named(_))
            && self.node.health_settings().gate != Gate::Off
            && let Some(cards) = self.open_cards(allocation, &allocation.gpus, &Grant::default())?
        {
            self.pass_health_gate(&cards);
        }
        Ok(())
    }

    fn give_gpus(&self, allocation: &Allocation, grant: &Grant) -> Result<(), Failure> {
        let node = self.node;
        let Some(cards) = self.open_cards(allocation, &allocation.gpus, grant)? else {
            return Ok(());
        };

        // A site's own list of GPUs, or a device cgroup, may give a card for one of its instances.
        let mut whole = cards.whole.in_mig_mode.clone();
        whole.retain(|_| {
            !cards.are_shared && allocation.listed_cards.is_none() && !node.inventory.is_confined()
        });
        let (instances, parents) = (&cards.instances, &cards.mig_parents);
        let mig_job = node.new_mig_job(self.job, instances, parents, &whole, cards.are_shared)?;
        // Earlier jobs may have missed their epilogs.
        let ended = self.ended_neighbours(&cards, mig_job.as_ref())?;
        node.drop_mig_jobs_on(&cards.whole.uuids());
        if let Some(mig_job) = mig_job {
            node.admit_mig_job(mig_job, &ended);
        }

        if !self.pass_health_gate(&cards) && !self.runs_after_faults() {
            return Err(Failure::Reported);
        }
        let daemon = match self.plan_mps(grant, &cards) {
            Ok(daemon) => daemon,
            Err(why) => {
                self.send(Event::refusal(format!("cannot start MPS: {why}")));
                if !node.config.observe {
                    return Err(Failure::Reported);
                }
                None
            }
        };
        self.export(&cards, daemon.as_ref()).map_err(Event::fault)?;
        self.hold(allocation, cards, grant, daemon.as_ref(), &ended)
    }

    /// Looks at every GPU, even after one has failed, so that the log names all that are sick.
    fn pass_health_gate(&self, cards: &Cards) -> bool {
        let node = self.node;
        let moment = if cards.are_shared { Moment::BeforeSharing } else { Moment::BeforeJob };
        let passed = parallel::map(&cards.whole.gpus, |(gpu, _)| node.pass_gate(gpu, moment));
        node.pass_mig_gate(&cards.mig_parents) && !passed.contains(&false)
    }

    /// Returns the daemon that the job is to have, or why it can have none.
    fn plan_mps(&self, grant: &Grant, cards: &Cards) -> Result<Option<Plan>, Box<dyn Error>> {
        if !grant.mps || cards.whole.gpus.is_empty() {
            return Ok(None);
        }
        if !self.node.inventory.vendor().has_modes() {
            self.send(Event::skipped(
                "this job runs without MPS, which AMD's cards do not have",
                true,
            ));
            return Ok(None);
        }
        if cards.are_shared {
            return Err("it needs the GPUs to itself, and this node lets jobs share them \
                (through Slurm's gres/mps or shard, or shared_gpus); leave gpu_mps out"
                .into());
        }
        if self.node.spool.is_hidden_from(self.job.uid) {
            return Err("the node's spool is on a file system without ACLs, so the job could not find its daemon".into());
        }
        let (node, gpus) = (self.node, cards.whole.uuids());
        if let Some(kept) = node.daemon_to_keep(self.job, &gpus) {
            return Ok(Some(kept));
        }
        let confinement = self.adapter.mps_confinement(node.config)?;
        Ok(Some(Plan::new(self.job, gpus, confinement, node.config, node.deadline)?))
    }

    /// Records the job on the spool, and then changes its whole GPUs: all of them, or none.
    fn hold(
        &self,
        allocation: &Allocation,
        cards: Cards<'a>,
        grant: &Grant,
        daemon: Option<&Plan>,
        ended: &[Holder],
    ) -> Result<(), Failure> {
        let options = HoldOptions {
            grant,
            daemon,
            shared: cards.are_shared,
            is_mps_client: allocation.is_mps_client,
            observes: self.node.config.observe,
            keeps_mode: allocation.mode_is_preset,
            outlasts_faults: self.runs_after_faults() || allocation.mode_is_preset,
            is_still_well: &|gpu| self.node.pass_gate_again(gpu) || self.runs_after_faults(),
            ended,
        };
        Ok(self.node.hold(self.job, &options, cards.whole)?)
    }

    fn runs_after_faults(&self) -> bool {
        Strictness::of(self.node.config).effect_of_fault() == Outcome::Done
    }

    fn send(&self, event: Event) {
        self.node.send(event);
    }

    fn report(&self, failure: Failure) {
        if let Failure::Unreported(event) = failure {
            self.send(*event);
        }
    }
}

fn publish(hook: &Hook, job: &Job, report: &mut Report) {
    // A job without GPUs must not pay for writes to the spool.
    if hook.dry_run || !report.concerns_gpus() {
        return hook.announce(Action::Prolog, Some(job), report);
    }
    // A job that is turned away may get no epilog, which would leave its file behind.
    if let Some(mig_job) = report.mig_job().filter(|_| report.decide().effect == Outcome::Done) {
        report.extend(mig::put_on_record(mig_job, hook.context));
    }
    job_maps::update_after(report, hook.context);
    audit::remember(hook.context, report.examinations(), |_| ());
    hook.announce(Action::Prolog, Some(job), report);
    hook.note_on_spool(Stage::Prolog);
    doubt::record(report, hook, Some(job));
    drain::after_fault(hook, report, Some(job));
}

/// The refusal, shortage or fault that ends a prolog's work.
enum Failure {
    Unreported(Box<Event>),
    Reported,
}

impl From<Event> for Failure {
    fn from(event: Event) -> Self {
        Self::Unreported(Box::new(event))
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        Event::from(error).into()
    }
}
