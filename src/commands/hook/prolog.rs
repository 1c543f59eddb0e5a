//! `gpumode prolog`

use std::fmt::Display;

use super::{doubt, neighbours, note, other_hosts};
use crate::config::OnFault;
use crate::gpu::{Gpu, GpuError, GpuRef};
use crate::job::policy::{Grant, Policy, Rules};
use crate::job::request::Source;
use crate::job::{Job, Outcome};
use crate::node::health::Moment;
use crate::node::mps::{Daemon, PIPE_VARIABLE};
use crate::node::report::{Event, Report};
use crate::node::site::Site;
use crate::node::{Chosen, HoldOptions, Node, NodeError, in_mig_mode, job_maps};
use crate::os::{accounts, parallel};
use crate::scheduler::{Adapter, Allocation, Gpus, SchedulerError};

/// What a job or a step that asks for something is told under `observe`.
pub const ONLY_OBSERVES: &str =
    "the GPU request has no effect, since gpumode only observes this job";

pub fn run(adapter: &dyn Adapter, job: &Job, site: &Site, dry_run: bool) -> Report {
    let keeps_notes = adapter.needs_notes() && !dry_run;
    if !adapter.may_have_gpus() {
        // Ids are used again, and an earlier job's refusal must not stop this one.
        let _ = keeps_notes.then(|| site.spool.remove_own_note(job));
        return Report::default();
    }
    let (mut report, finished) = site.try_with_node(dry_run, |node| {
        let work = || node.while_reading_kernel_log(|| prepare(node, adapter, job));
        job_maps::with_head_start(site, node, work);
    });
    let has_allocation = report.events.iter().any(|event| matches!(event, Event::Allocated));
    match finished {
        // The scheduler's files may be on a file server that has stalled.
        Err(error) if error.is_stall() && !has_allocation => {
            let (cause, config) =
                (format!("cannot tell which GPUs are the job's: {error}"), &site.config);
            let requests = adapter.known_requests(config);
            report.events.push(doubt::event(&cause, config));
            report.events.extend(doubt::for_job(&cause, requests.as_deref(), job, config));
        }
        finished => report.events.extend(finished.err().map(Event::fault)),
    }
    if site.config.observe {
        report.only_observe();
    }
    // A job that is turned away may get no epilog, which would leave its file behind.
    let is_forgiven = site.config.on_fault == OnFault::Continue && report.refusal().is_none();
    let may_run = report.outcome() == Outcome::Done || is_forgiven;
    if let Some(mig_job) = report.mig_job().filter(|_| may_run && !dry_run) {
        let stored = site.spool.store_mig_job(mig_job);
        report.events.extend(stored.err().map(|error| Event::Remark(error.to_string())));
    }
    if keeps_notes {
        note::leave(&mut report, job, site);
    }
    report
}

/// Does the prolog's work on the node.
pub fn prepare(node: &Node, adapter: &dyn Adapter, job: &Job) {
    if let Err(failure) = (Prolog { node, adapter, job }).run() {
        failure.report(node);
    }
}

struct Prolog<'a> {
    node: &'a Node<'a>,
    adapter: &'a dyn Adapter,
    job: &'a Job,
}

impl Prolog<'_> {
    fn run(&self) -> Result<(), Failure> {
        let Some(allocation) = self.allocation()? else { return Ok(()) };
        if let Gpus::Named(names) = &allocation.gpus {
            self.send(Event::Assigned(names.iter().map(GpuRef::label).collect()));
        }
        let observes = self.node.config.observe;
        let judged = rules(self.job, self.node).judge(&allocation.requests).and_then(|grant| {
            let rules_under = |policy: &Policy| rules_under(policy, self.job, self.node);
            other_hosts::judge(self.node.config, &allocation, rules_under).map(|()| grant)
        });
        if observes && !judged.as_ref().is_ok_and(|grant| grant.request.is_empty()) {
            self.send(Event::Notice(ONLY_OBSERVES.to_owned()));
        }
        let grant = match judged {
            Ok(grant) => grant,
            Err(refusal) => {
                self.send(Event::refusal(refusal));
                if !self.must_undo_preset(&allocation) && !observes {
                    return Ok(());
                }
                Grant::default()
            }
        };
        for notice in allocation.notices.iter().chain(&grant.request.notices) {
            self.send(Event::Notice(notice.clone()));
        }
        if let Err(failure) = self.hold(&allocation, &allocation.gpus, &grant, true) {
            failure.report(self.node);
            self.hold_those_that_answer(&allocation);
        }
        Ok(())
    }

    /// One GPU has failed and been reported. The job holds the others, so that its epilog undoes
    /// the mode that the scheduler has set on them.
    fn hold_those_that_answer(&self, allocation: &Allocation) {
        if let Gpus::Named(names) = &allocation.gpus
            && self.must_undo_preset(allocation)
        {
            for name in names {
                let _ = self.hold(
                    allocation,
                    &Gpus::Named(vec![name.clone()]),
                    &Grant::default(),
                    false,
                );
            }
        }
    }

    /// The scheduler has changed the mode even of a job that will not run. That job must still
    /// hold its GPUs, so that its epilog takes them to `idle_mode`.
    fn must_undo_preset(&self, allocation: &Allocation) -> bool {
        allocation.mode_is_preset && self.node.config.idle_mode.is_some()
    }

    /// Returns `None` if the prolog has no more to do.
    fn allocation(&self) -> Result<Option<Allocation>, Failure> {
        let (config, inventory) = (self.node.config, self.node.inventory);
        let allocation = self.adapter.allocation(config, inventory);
        self.send(Event::Allocated);
        // Nothing can fail before the job is known to have GPUs, and the node to be NVIDIA's.
        let is_served = match &allocation {
            Ok(Allocation { gpus: Gpus::None, .. }) => false,
            Ok(Allocation { gpus: Gpus::NotHere, .. }) => true,
            // The job may have no GPUs, so a driver that hangs or crashes must not be started.
            Err(error) if !error.concerns_gpus() => inventory.may_be_nvidia(),
            _ => inventory.is_nvidia().map_err(NodeError::from)?,
        };
        if !is_served {
            return Ok(None);
        }
        if let Some(mistake) = config.fatal_mistake() {
            return Err(Event::fault(mistake).into());
        }
        config.mistake.iter().for_each(|mistake| self.send(Event::Remark(mistake.to_string())));
        match (allocation, config.policy_doubt()) {
            (Ok(allocation), Some(mistake)) => self.tell_job(mistake, Some(&allocation.requests)),
            (Ok(allocation), None) => return Ok(Some(allocation)),
            (Err(error), _) => self.classify(error)?,
        }
        Ok(None)
    }

    /// Reports the adapter's error as a refusal, a fault or a doubt.
    fn classify(&self, error: SchedulerError) -> Result<(), Failure> {
        let (config, inventory, cause) = (self.node.config, self.node.inventory, error.to_string());
        let lacks_gpu = || !inventory.is_confined() && matches!(inventory.uncounted(), Ok(1..));
        match error {
            SchedulerError::UsersDoing(_) => return Err(Event::refusal(cause).into()),
            _ if matches!(error, SchedulerError::Fault(_)) || self.adapter.fails_on_usage() => {
                return Err(Event::fault(cause).into());
            }
            _ if error.concerns_gpus() && lacks_gpu() => {
                let cause =
                    format!("NVML counts fewer GPUs than the kernel, so check nvidia-smi; {cause}");
                return Err(Event::fault(cause).into());
            }
            _ => self.send(doubt::event(&cause, config)),
        }
        self.tell_job(&cause, self.adapter.known_requests(config).as_deref());
        Ok(())
    }

    fn tell_job(&self, cause: &str, requests: Option<&[Source]>) {
        let events = doubt::for_job(cause, requests, self.job, self.node.config);
        events.into_iter().for_each(|event| self.send(event));
    }

    fn hold(
        &self,
        allocation: &Allocation,
        gpus: &Gpus,
        grant: &Grant,
        is_gated: bool,
    ) -> Result<(), Failure> {
        let has_asked = !grant.request.is_empty();
        let mut instances = Vec::new();
        let chosen = match gpus {
            Gpus::None | Gpus::NotHere => return Ok(()),
            Gpus::Named(names) => {
                instances
                    .extend(names.iter().filter(|name| matches!(name, GpuRef::MigInstance(_))));
                match self.node.open(names, &allocation.numbers) {
                    Err(NodeError::Gpu(error)) if self.is_misnamed(&error, allocation) => {
                        let cause = format!("the site's list of cards is out of date: {error}");
                        self.send(doubt::event(&cause, self.node.config));
                        self.tell_job(&cause, Some(&allocation.requests));
                        return Ok(());
                    }
                    chosen => chosen?,
                }
            }
            Gpus::AnyFree { count, among } => self.node.allocate(self.job, *count, among)?,
        };
        for instance in &instances {
            let why = format!(
                "{instance} cannot take a compute mode or any other setting: it is a MIG instance"
            );
            self.send(Event::skipped(why, has_asked));
        }
        for uuid in &chosen.in_mig_mode {
            self.send(Event::skipped(in_mig_mode(uuid.clone()), has_asked));
        }
        let has_settings = !grant.settings.is_empty() && !self.node.config.observe;
        if let Some(numbers) = allocation.partial_view.clone().filter(|_| has_settings) {
            self.send(Event::PartialView(numbers));
        }
        let shared = allocation.shared || self.node.config.shared_gpus;
        let parents = self.node.open_mig_parents(&instances, &chosen.in_mig_mode);
        let mig_job = self.node.new_mig_job(self.job, &instances, &parents, shared)?;
        let (uuids, mig_job) = (chosen.uuids(), mig_job.filter(|_| is_gated));
        let mut others = self.node.other_holders(self.job, |record| uuids.contains(&record.uuid));
        others.extend(mig_job.iter().flat_map(|own| self.node.other_holders_of_instances(own)));
        let ended = neighbours::ended_before(self.job, others, shared, self.node, self.adapter)?;
        self.node.drop_mig_jobs_on(&uuids);
        if let Some(mig_job) = mig_job {
            self.node.admit_mig_job(mig_job, &ended);
        }
        let observes = self.node.config.observe;
        let runs_regardless = self.node.config.on_fault == OnFault::Continue || observes;
        if is_gated && !self.pass_gate(&chosen, &parents, shared) && !runs_regardless {
            return Err(Failure::Reported);
        }
        let daemon = match self.daemon(grant, &chosen, shared) {
            Err(refusal) if observes => {
                refusal.report(self.node);
                None
            }
            daemon => daemon?,
        };
        if !self.node.dry_run {
            self.export(&chosen, &instances, daemon.as_ref().filter(|_| !observes))
                .map_err(|error| Failure::from(Event::fault(error)))?;
        }

        let options = HoldOptions {
            grant,
            daemon: daemon.as_ref(),
            shared,
            is_mps_client: allocation.is_mps_client,
            observes,
            keeps_mode: allocation.mode_is_preset,
            reserves: matches!(gpus, Gpus::AnyFree { .. }),
            outlasts_faults: runs_regardless || self.must_undo_preset(allocation),
            may_take_over: true,
            ended: &ended,
        };
        Ok(self.node.hold(self.job, &options, chosen)?)
    }

    /// Looks at every GPU, even after one has failed, so that the log names all that are sick.
    fn pass_gate(&self, chosen: &Chosen, parents: &[Gpu], shared: bool) -> bool {
        let (node, moment) =
            (self.node, if shared { Moment::BeforeSharing } else { Moment::BeforeJob });
        let passed = parallel::map_if_slow(&chosen.gpus, |(gpu, _)| node.pass_gate(gpu, moment));
        node.pass_mig_gate(parents) && passed.into_iter().all(|has_passed| has_passed)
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

    fn daemon(
        &self,
        grant: &Grant,
        chosen: &Chosen,
        shared: bool,
    ) -> Result<Option<Daemon>, Failure> {
        if !grant.mps || chosen.gpus.is_empty() {
            return Ok(None);
        }
        let refuse =
            |why: &dyn Display| Failure::from(Event::refusal(format!("cannot start MPS: {why}")));
        if shared {
            return Err(refuse(
                &"it needs the GPUs to itself, and this node lets jobs share them \
                (through Slurm's gres/mps or shard, or shared_gpus); leave gpu_mps out",
            ));
        }
        if let Some(obstacle) = self.adapter.mps_obstacle() {
            return Err(refuse(&obstacle));
        }
        let planned =
            Daemon::plan(self.job, chosen.uuids(), &self.node.config.mps, self.node.deadline);
        Ok(Some(self.node.daemon_to_keep(self.job, planned.map_err(|error| refuse(&error))?)))
    }

    /// Names the GPUs by UUID, because an MPS client numbers only the GPUs of its daemon.
    fn export(
        &self,
        chosen: &Chosen,
        instances: &[&GpuRef],
        daemon: Option<&Daemon>,
    ) -> Result<(), SchedulerError> {
        let uuids = [chosen.uuids(), chosen.in_mig_mode.clone()].concat();
        let names =
            uuids.iter().map(ToString::to_string).chain(instances.iter().map(ToString::to_string));
        self.adapter.export("CUDA_VISIBLE_DEVICES", &names.collect::<Vec<_>>().join(","))?;
        daemon.map_or(Ok(()), |daemon| {
            self.adapter.export(PIPE_VARIABLE, &daemon.pipe_folder().to_string_lossy())
        })
    }

    fn send(&self, event: Event) {
        self.node.send(event);
    }
}

/// The refusal, shortage or fault that ends a prolog.
enum Failure {
    Unreported(Box<Event>),
    Reported,
}

impl Failure {
    fn report(self, node: &Node) {
        if let Self::Unreported(event) = self {
            node.send(*event);
        }
    }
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

/// Returns the policy's rules for a job that is starting, or for one of its steps.
pub fn rules(job: &Job, node: &Node) -> Rules {
    rules_under(&node.config.policy, job, node)
}

fn rules_under(policy: &Policy, job: &Job, node: &Node) -> Rules {
    let time = node.deadline.time_left() / 4;
    let groups = accounts::memberships(job.user.clone(), job.gid, policy.groups(), time);
    if groups.is_none() {
        let remark = "the name service did not say which groups the user is in, so no group's policy applies";
        node.send(Event::Remark(remark.to_owned()));
    }
    policy.rules_for(job, &groups.unwrap_or_default())
}
