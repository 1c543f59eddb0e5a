//! Whether Grid Engine will be able to start a prolog with the job's variables.
//!
//! The shepherd starts the prolog with those variables, and under the job's limits. If it cannot, it
//! puts the queue in error, and none of gpumode has run. So only the JSV can prevent that.
//! No JSV is shown the variables that qsub adds by itself, so those go unchecked.

use super::Rejection;
use super::protocol::Described;
use super::resources::{Hard, as_number};
use crate::os::text;
use crate::scheduler::gridengine::amount::Amount;
use crate::scheduler::gridengine::qconf::Complex;

const KIB: f64 = 1024.0;
const MIB: f64 = 1024.0 * KIB;

/// Linux gives a program's arguments and variables a quarter of its stack limit, or at least this.
const LEAST_ROOM: f64 = 128.0 * KIB;
/// A queue may set this limit where the job does not.
const USUAL_STACK: f64 = 8.0 * MIB;
/// With less than this, the shepherd may have no memory for its copies of the variables.
const ENOUGH_MEMORY: f64 = 64.0 * MIB;
/// Grid Engine adds variables of its own.
const RESERVE: f64 = 32.0 * KIB;
/// The shepherd reads the variables in pieces of 9,999 bytes, and fails on one that is all equals signs.
const TOO_MANY_SIGNS: usize = 9000;

/// `complexes` is called only for a large job, whose limits may be written as shortcuts.
pub fn check(job: &Described, complexes: impl FnOnce() -> Vec<Complex>) -> Result<(), Rejection> {
    check_equals_signs(job)?;
    check_size(job, complexes)
}

fn check_equals_signs(job: &Described) -> Result<(), Rejection> {
    let is_unreadable =
        |value: &str| value.split(|c| c != '=').any(|run| run.len() >= TOO_MANY_SIGNS);
    match job.variables().into_iter().find(|(_, value)| is_unreadable(value)) {
        Some((name, _)) => Err(Rejection::new(format!(
            "the variable {} has {TOO_MANY_SIGNS} or more equals signs in a row, which Grid Engine \
             cannot pass to a job",
            text::quoted(name)
        ))),
        None => Ok(()),
    }
}

fn check_size(job: &Described, complexes: impl FnOnce() -> Vec<Complex>) -> Result<(), Rejection> {
    // The whole description counts, since a newline can make a variable look like any other line.
    let size = job.size() as f64;
    let refuse = |room: f64, cause: &str| {
        let (size, most) = ((size / KIB).ceil(), ((room - RESERVE) / KIB).floor());
        Err(Rejection::new(format!(
            "the job's variables and arguments take {size} KiB, and may take at most \
             {most} KiB{cause}; pass fewer, for example without -V"
        )))
    };
    let is_over = |room: f64| size + RESERVE > room;
    if is_over(USUAL_STACK / 4.0) {
        return refuse(USUAL_STACK / 4.0, "");
    }
    if !is_over(LEAST_ROOM) {
        return Ok(());
    }
    for (name, written) in Hard::of(job, &complexes()).all() {
        // A limit that cannot be read here may be as small as any.
        let limit = as_number(written).parse().map_or(0.0, |amount: Amount| amount.value);
        let room = match name {
            "h_stack" | "s_stack" => LEAST_ROOM.max(limit / 4.0),
            "h_vmem" | "s_vmem" | "h_data" | "s_data" if limit < ENOUGH_MEMORY => LEAST_ROOM,
            _ => continue,
        };
        if is_over(room) {
            return refuse(room, &format!(" under so small an {name}"));
        }
    }
    Ok(())
}
