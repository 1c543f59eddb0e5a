//! Adds a job's other GPU types to the one type that Slurm tells a prolog of.

use super::job_gpus::{self, AnswerError, JobGpus};
use super::layout;
use super::layout_error::LayoutError;
use super::settings::Settings;
use crate::config::Config;
use crate::gpu::{GpuRef, Inventory};
use crate::job::Job;
use crate::os::environment::Environment;
use crate::os::worker::Deadline;
use crate::scheduler::{Allocation, Gpus, SchedulerError};

/// Why the job's other GPUs are not known.
#[derive(Debug, thiserror::Error)]
enum OtherTypesError {
    #[error(transparent)]
    Answer(#[from] AnswerError),
    #[error("Slurm's controller does not list the GPUs that the prolog was told of")]
    OtherGpus,
    #[error(transparent)]
    Layout(#[from] LayoutError),
    #[error("Slurm's files do not show for certain which cards the controller has named")]
    Ambiguous,
}

/// Returns all of the job's GPUs on this node, or else the GPUs that the prolog was `told` of. Only
/// trouble with the node's own cards is an error.
pub fn complete(
    told: Allocation,
    job: &Job,
    environment: &Environment,
    config: &Config,
    inventory: &Inventory,
    deadline: Deadline,
) -> Result<Allocation, SchedulerError> {
    let (Some(known), Some(on_node)) = (&told.partial_view, job.on_node()) else { return Ok(told) };
    // A job with the gres `mps` has only one GPU on a node.
    let is_pointless = told.is_mps_client || !inventory.may_have_gpus();
    if is_pointless || config.table::<Settings>().spare_controller {
        return Ok(told);
    }
    let found = match job_gpus::ask(on_node, job.run, config, deadline) {
        // The job has shards, and the answer does not say which GPUs they are on.
        Ok(answer) if answer.numbers.is_empty() && told.shared => return Ok(told),
        Ok(answer) if answer.numbers == *known => {
            return Ok(Allocation { partial_view: None, ..told });
        }
        Ok(answer) if known.iter().all(|number| answer.numbers.contains(number)) => {
            find_cards(&answer, &told, environment, config, inventory)
        }
        Ok(_) => Err(OtherTypesError::OtherGpus),
        Err(error) => Err(error.into()),
    };
    match found {
        Ok(Allocation { gpus, numbers, .. }) => {
            Ok(Allocation { gpus, numbers, partial_view: None, ..told })
        }
        Err(OtherTypesError::Layout(error)) if error.is_fault() => Err(error.into()),
        Err(error) => {
            let remark = format!("any other GPU types of this job are left out: {error}");
            Ok(Allocation { remark: Some(remark), ..told })
        }
    }
}

fn find_cards(
    answer: &JobGpus,
    told: &Allocation,
    environment: &Environment,
    config: &Config,
    inventory: &Inventory,
) -> Result<Allocation, OtherTypesError> {
    let order = &config.table::<Settings>().gpu_order;
    let all = layout::allocation_of(&answer.numbers, environment, order, inventory)?;
    // `slurm.gpu_order` or a device cgroup can turn the number of an instance into a whole card.
    let instances = names(&all).iter().filter(|name| matches!(name, GpuRef::MigInstance(_)));
    let is_certain = instances.count() >= answer.mig_instances && includes(&all, told, inventory);
    if is_certain { Ok(all) } else { Err(OtherTypesError::Ambiguous) }
}

/// Whether `all` has the `told` cards, under the same numbers. Where Slurm has named those cards by
/// UUID, this is the only test of the list that names the other cards.
fn includes(all: &Allocation, told: &Allocation, inventory: &Inventory) -> bool {
    let uuid = |name: &GpuRef| inventory.find(name).ok().map(|gpu| gpu.uuid);
    let is_same = |a: &GpuRef, b: &GpuRef| a == b || uuid(a).is_some_and(|a| uuid(b) == Some(a));
    match all.numbers.is_empty() || told.numbers.is_empty() {
        true => names(told).iter().all(|name| names(all).iter().any(|it| is_same(name, it))),
        false => told.numbers.iter().all(|(name, number)| {
            all.numbers.iter().any(|(other, its)| its == number && is_same(name, other))
        }),
    }
}

fn names(allocation: &Allocation) -> &[GpuRef] {
    if let Gpus::Named(names) = &allocation.gpus { names } else { &[] }
}
