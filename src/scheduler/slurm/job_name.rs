//! Finds the name by which Slurm's programs take one job alone.

use crate::job::JobId;
use crate::os::program::{Program, ProgramError};

/// The id 42 may stand for a whole array or heterogeneous job. A name such as `42_7` or `42+0` does
/// not. Returns `None` if squeue does not list the job.
pub fn unambiguous(id: &JobId, squeue: &Program) -> Result<Option<String>, ProgramError> {
    let listing =
        squeue.ask(&["--noheader", "--all", "--format=%A %i", &format!("--jobs={id}")])?;
    let own = format!("{id} ");
    Ok(listing.lines().find_map(|line| line.strip_prefix(&own)).map(str::to_owned))
}
