//! `gpumode job-env`: the variables that a job needs to reach its MPS daemon.

use std::collections::BTreeMap;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use crate::environment::Environment;
use crate::job::JobId;
use crate::mps::PIPE_VARIABLE;
use crate::site::Site;
use crate::spool::{Holder, Record};
use crate::{output, text};

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// Print the variables that a job needs to use its MPS daemon, if it has one
#[derive(clap::Args)]
#[command(after_help = "\
Example, in a Torque job's script:
  eval \"$(gpumode job-env --job \"$PBS_JOBID\")\"")]
pub struct Args {
    /// The job's id
    #[arg(long, value_name = "ID")]
    job: JobId,
    /// Print a JSON object instead of shell commands
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, site: &Site, environment: &Environment) -> u8 {
    let variables = variables(&site.spool.held_by(|holder| holder.job == args.job), environment);
    if args.json {
        output::print(serde_json::to_string(&variables).unwrap_or_default());
        return 0;
    }
    for (name, value) in variables {
        output::print(format!("export {name}='{}'", value.replace('\'', r"'\''")));
    }
    0
}

/// A client numbers GPUs within its daemon's set, so the node's numbers would be the wrong ones,
/// or none. UUIDs mean the same to both.
pub fn variables(
    held: &[(Record, Holder)],
    environment: &Environment,
) -> BTreeMap<&'static str, String> {
    let Some(daemon) = held.iter().find_map(|(_, holder)| holder.wants.mps.as_ref()) else {
        return BTreeMap::new();
    };
    let served =
        daemon.gpus.iter().filter_map(|uuid| held.iter().find(|(record, _)| record.uuid == *uuid));
    let reachable: Vec<_> =
        served.filter(|(record, _)| !record.minor.is_some_and(is_barred)).collect();

    // A task may have been bound to some of the job's GPUs, and stays so.
    let is_renumbered = (0..=u32::from(u8::MAX)).any(is_barred);
    let find = |name: &str| match name.parse::<u32>() {
        Ok(place) if is_renumbered => reachable.get(place as usize).copied(),
        Ok(number) => reachable.iter().copied().find(|(_, holder)| holder.number == Some(number)),
        Err(_) => reachable.iter().copied().find(|(record, _)| record.uuid.as_str() == name),
    };
    let own =
        environment.text(VISIBLE).and_then(|list| text::split_list(&list).map(find).collect());
    let uuids: Vec<&str> =
        own.unwrap_or(reachable).into_iter().map(|(record, _)| record.uuid.as_str()).collect();
    let pipe = daemon.pipe_folder().to_string_lossy().into_owned();
    BTreeMap::from([(PIPE_VARIABLE, pipe), (VISIBLE, uuids.join(","))])
}

/// By a device cgroup, within which the GPUs count from 0.
fn is_barred(minor: u32) -> bool {
    access(format!("/dev/nvidia{minor}").as_str(), AccessFlags::R_OK) == Err(Errno::EPERM)
}
