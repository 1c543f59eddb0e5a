//! Prepares a Slurm job's GPUs of the types that the prolog did not hear of.

use crate::commands::ended_holders;
use crate::commands::hook::prolog::rules;
use crate::gpu::GpuRef;
use crate::job::Job;
use crate::job::policy::{Grant, Refusal};
use crate::job::request::{Request, Source, Syntax};
use crate::node::event::Event;
use crate::node::mps::Daemon;
use crate::node::spool::{Holder, Record};
use crate::node::{HoldOptions, NodeError, WorkerContext};
use crate::scheduler::Gpus;
use crate::scheduler::slurm::all_types;
use crate::setting::SettingError;

/// Returns the `numbers` that neither the prolog nor a step has prepared. The prolog knew `seen`.
pub fn unprepared(numbers: &[u32], seen: &[u32], held: &[(Record, Holder)]) -> Vec<u32> {
    let known: Vec<u32> = held.iter().filter_map(|(_, holder)| holder.number).collect();
    // A device cgroup can hide which GPU has which number. Then only the count tells.
    let needed = if seen.is_empty() { numbers.len() } else { seen.len() + 1 };
    if known.len() < held.len() && held.len() >= needed {
        return Vec::new();
    }
    let is_missed = |number: &u32| !known.contains(number) && !seen.contains(number);
    numbers.iter().copied().filter(is_missed).collect()
}

/// Gives the job's other GPUs the settings that the prolog gave the GPUs in `held`.
///
/// A daemon that is started here ends with the step. Only a batch script's step lasts as long as
/// the job. So only that step replaces the job's MPS daemon with a daemon for all GPUs.
pub fn prepare(
    job: &Job,
    held: &[(Record, Holder)],
    is_batch: bool,
    node: &WorkerContext,
) -> Result<(), NodeError> {
    let WorkerContext { config, inventory, deadline, .. } = *node;
    let give_up = |cause: &dyn std::fmt::Display| {
        node.send(Event::for_user(format!("cannot prepare the job's other GPU types: {cause}")));
        Ok(())
    };
    let (Some((_, first)), Some(on_node)) = (held.first(), job.on_node()) else { return Ok(()) };
    if let Some(mistake) = config.policy_doubt() {
        return give_up(&mistake);
    }
    let known = held.iter().filter_map(|(record, own)| Some((record.uuid.clone(), own.number?)));
    let known: Vec<_> = known.collect();
    let found = all_types::allocation(&on_node, job.run, &known, config, inventory, deadline);
    let allocation = match found {
        Ok(Some(allocation)) => allocation,
        Ok(None) => return Ok(()),
        Err(error) => return give_up(&error),
    };
    let Gpus::Named(mut names) = allocation.gpus else { return Ok(()) };
    names.retain(|name| !matches!(name, GpuRef::MigInstance(_)));
    let mut chosen = node.open(&names, &allocation.numbers)?;
    let is_held = |uuid: &_| held.iter().any(|(record, _)| record.uuid == *uuid);
    if chosen.uuids().iter().all(is_held) {
        return Ok(());
    }

    let refuse = |why: String| NodeError::from(SettingError::Refused(why));
    let grant = grant_of(first, job, node).map_err(|refusal| refuse(refusal.to_string()))?;
    let has_steps = held.iter().any(|(_, holder)| !holder.steps.is_empty());
    let plan = || Daemon::plan(job, chosen.uuids(), &config.mps, deadline);
    let daemon = (grant.mps && is_batch && !has_steps).then(plan);
    let daemon = daemon.transpose().map_err(|why| refuse(format!("cannot start MPS: {why}")))?;
    if daemon.is_none() {
        chosen.gpus.retain(|(gpu, _)| !is_held(&gpu.uuid));
    }
    // A job whose epilog was missed is still on record.
    let others = node.other_holders(job, &chosen.uuids());
    let ended = ended_holders(others, config, deadline);
    let options = HoldOptions {
        grant: &grant,
        daemon: daemon.as_ref(),
        shared: allocation.shared || config.shared_gpus,
        is_mps_client: false,
        observes: config.observe || first.observes,
        keeps_mode: false,
        reserves: false,
        outlasts_faults: false,
        may_take_over: false,
        ended: &ended,
    };
    match node.hold(job, &options, chosen) {
        Err(NodeError::Taken { by }) => give_up(&format!("job {by} still holds one of them")),
        held => held,
    }
}

/// Returns the prolog's grant. A site's default stays a default, which fits itself to each card.
fn grant_of(holder: &Holder, job: &Job, node: &WorkerContext) -> Result<Grant, Refusal> {
    let rules = rules(job, node);
    let source = |text: String| [Source::new("the job", Syntax::Request, text)];
    let granted = source(holder.granted.clone().unwrap_or_default());
    let (mut asked, defaults) = (Request::read(&granted).unwrap_or_default(), rules.judge(&[])?);
    asked.mode.take_if(|mode| defaults.settings.mode == Some(*mode));
    asked.power.take_if(|cap| defaults.settings.power == Some(*cap));
    rules.judge(&source(asked.to_string()))
}
