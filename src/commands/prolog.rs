//! `gpumode prolog`

use std::error::Error;
use std::fmt::Display;

use crate::config::OnFault;
use crate::gpu::{GpuRef, Inventory};
use crate::groups;
use crate::job::Job;
use crate::mps::{Daemon, PIPE_VARIABLE};
use crate::node::{Chosen, Node, NodeError, Terms, in_mig_mode};
use crate::policy::{Grant, Rules};
use crate::report::{Event, Report};
use crate::scheduler::{Claim, Gpus, Scheduler, SchedulerError};
use crate::setting::Order;
use crate::site::Site;
use crate::spool::Tidings;

pub fn run(scheduler: &dyn Scheduler, job: &Job, site: &Site, dry_run: bool) -> Report {
    if !scheduler.may_have_gpus() {
        return Report::default();
    }
    let mut report = site.with_node(dry_run, |node| Prolog { node, scheduler, job, site }.run());
    if scheduler.needs_notes() && !dry_run {
        leave_note(&mut report, job, site);
    }
    report
}

struct Prolog<'a, 's> {
    node: &'a Node<'a>,
    scheduler: &'a dyn Scheduler,
    job: &'a Job,
    site: &'s Site,
}

impl<'s> Prolog<'_, 's> {
    fn run(&self) -> Result<(), Box<dyn Error + 's>> {
        let Some(claim) = self.claim()? else { return Ok(()) };
        if let Gpus::Named(names) = &claim.gpus {
            self.send(Event::Assigned(names.iter().map(GpuRef::label).collect()));
        }
        let grant = match rules(self.job, self.node).judge(&claim.requests) {
            Ok(grant) => grant,
            Err(refusal) => {
                self.send(Event::refusal(refusal));
                if !self.must_undo_preset(&claim) {
                    return Ok(());
                }
                Grant::default()
            }
        };
        for notice in claim.notices.iter().chain(&grant.request.notices) {
            self.send(Event::Notice(notice.clone()));
        }
        if let Err(Failure(event)) = self.hold(&claim, &claim.gpus, &grant) {
            self.send(*event);
            self.hold_those_that_answer(&claim);
        }
        Ok(())
    }

    /// After a failure, which is already known: the other GPUs still need their preset undone.
    fn hold_those_that_answer(&self, claim: &Claim) {
        if let Gpus::Named(names) = &claim.gpus
            && self.must_undo_preset(claim)
        {
            for name in names {
                let _ = self.hold(claim, &Gpus::Named(vec![name.clone()]), &Grant::default());
            }
        }
    }

    /// The scheduler has changed the mode even of a job that will not run. That job must still
    /// hold its GPUs, so that its epilog takes them to `idle_mode`.
    fn must_undo_preset(&self, claim: &Claim) -> bool {
        claim.mode_is_preset && self.node.config.idle_mode.is_some()
    }

    /// `None` if there is no more to do.
    fn claim(&self) -> Result<Option<Claim>, Box<dyn Error + 's>> {
        // An error here counts only once the node turns out to be NVIDIA's.
        let claim = self.scheduler.claim(&self.site.config, self.node.machine);
        if let Ok(Claim { gpus: Gpus::None, .. }) = claim {
            return Ok(None);
        }
        if let Some(error) = &self.site.config_error {
            return Err(error.into());
        }
        match claim {
            Ok(claim @ Claim { gpus: Gpus::NotHere, .. }) => Ok(Some(claim)),
            _ if !self.node.machine.is_nvidia()? => Ok(None),
            Err(SchedulerError::UsersDoing(why)) => {
                self.send(Event::refusal(why));
                Ok(None)
            }
            claim => Ok(Some(claim?)),
        }
    }

    fn hold(&self, claim: &Claim, gpus: &Gpus, grant: &Grant) -> Result<(), Failure> {
        let has_asked = !grant.request.is_empty();
        let mut instances = Vec::new();
        let chosen = match gpus {
            Gpus::None | Gpus::NotHere => return Ok(()),
            Gpus::Unnamed(why) => {
                self.send(if has_asked { Event::refusal(why) } else { Event::Remark(why.clone()) });
                return Ok(());
            }
            Gpus::Named(names) => {
                instances
                    .extend(names.iter().filter(|name| matches!(name, GpuRef::MigInstance(_))));
                self.node.open(names, &claim.numbers)?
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
        let has_wishes = grant.mode.is_some() || grant.power.is_some();
        if let Some(numbers) = claim.partial_view.clone().filter(|_| has_wishes) {
            self.send(Event::PartialView(numbers));
        }
        let shared = claim.shared || self.site.config.shared_gpus;
        let daemon = self.daemon(grant, &chosen, shared)?;
        if !self.node.dry_run {
            self.export(&chosen, &instances, daemon.as_ref())
                .map_err(|error| Failure::from(Event::fault(error)))?;
        }

        let runs_regardless = self.site.config.on_fault == OnFault::Continue;
        let terms = Terms {
            order: Order { grant, daemon: daemon.as_ref() },
            shared,
            keeps_mode: claim.mode_is_preset,
            reserves: matches!(gpus, Gpus::AnyFree { .. }),
            outlasts_faults: runs_regardless || self.must_undo_preset(claim),
        };
        Ok(self.node.hold(self.job, &terms, chosen)?)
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
        let planned =
            Daemon::plan(self.job, chosen.uuids(), &self.site.config.mps, self.node.deadline);
        planned.map(Some).map_err(|error| refuse(&error))
    }

    /// By UUID, which an MPS client too can use: its numbers count within the daemon's GPUs.
    fn export(
        &self,
        chosen: &Chosen,
        instances: &[&GpuRef],
        daemon: Option<&Daemon>,
    ) -> Result<(), SchedulerError> {
        let uuids = [chosen.uuids(), chosen.in_mig_mode.clone()].concat();
        let names =
            uuids.iter().map(ToString::to_string).chain(instances.iter().map(ToString::to_string));
        self.scheduler.export("CUDA_VISIBLE_DEVICES", &names.collect::<Vec<_>>().join(","))?;
        daemon.map_or(Ok(()), |daemon| {
            self.scheduler.export(PIPE_VARIABLE, &daemon.pipe_folder().to_string_lossy())
        })
    }

    fn send(&self, event: Event) {
        self.node.send(event);
    }
}

/// A refusal, a shortage or a fault.
struct Failure(Box<Event>);

impl From<Event> for Failure {
    fn from(event: Event) -> Self {
        Self(Box::new(event))
    }
}

impl From<NodeError> for Failure {
    fn from(error: NodeError) -> Self {
        Event::from(error).into()
    }
}

/// The policy for a job that is starting, or for one of its steps.
pub fn rules(job: &Job, node: &Node) -> Rules {
    let policy = &node.config.policy;
    let groups = groups::of(job, policy.groups(), node.deadline.time_left() / 4);
    let groups = groups.map_err(|error| node.send(Event::Remark(error.to_string())));
    policy.rules_for(job, &groups.unwrap_or_default())
}

fn leave_note(report: &mut Report, job: &Job, site: &Site) {
    let mut notices: Vec<String> = report.notices().map(str::to_owned).collect();
    // Read only under `on_fault = "continue"`: otherwise the job does not start.
    notices.extend(report.first_fault().map(|fault| {
        format!("this job's GPUs may not be in the mode it expects, because of a fault: {fault}")
    }));
    let refusal = report.refusal().map(str::to_owned);
    let tidings = Tidings { refusal, notices, prepared_gpus: report.partial_view().cloned() };
    let (is_refusal, is_empty) = (tidings.refusal.is_some(), tidings.is_empty());
    match site.spool.leave_note(job, tidings) {
        _ if is_empty => {}
        // Nothing else would stop the job.
        Err(error) if is_refusal => report.fail(error),
        Err(error) => report.events.push(Event::Remark(error.to_string())),
        Ok(()) => report.events.extend(site.closed_to_users().map(|path| {
            Event::Remark(format!(
                "users cannot read {}, so this may not reach the job",
                path.display()
            ))
        })),
    }
}
