//! Opens the job's GPUs, checks their health, and gives them to the job.

use std::fmt::Display;

use super::{Failure, Prolog};
use crate::commands::hook::neighbours;
use crate::config::OnFault;
use crate::gpu::{Gpu, GpuError, GpuRef};
use crate::job::policy::Grant;
use crate::node::health::Moment;
use crate::node::mps::{Daemon, PIPE_VARIABLE};
use crate::node::report::Event;
use crate::node::{Chosen, HoldOptions, NodeError, in_mig_mode};
use crate::os::parallel;
use crate::scheduler::{Allocation, Gpus, SchedulerError};

impl Prolog<'_> {
    pub(super) fn hold(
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
                        self.report_doubt(&cause);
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
        let passed = parallel::map(&chosen.gpus, |(gpu, _)| node.pass_gate(gpu, moment));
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
}
