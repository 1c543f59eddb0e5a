//! Whether Grid Engine will be able to start a prolog with the job's variables.
//!
//! The shepherd starts the prolog with those variables, and under the job's limits. If it cannot, it
//! puts the queue in error, and none of gpumode has run. So only the JSV can prevent that.

use super::Rejection;
use super::protocol::Described;
use super::resources::{Hard, as_number};
use crate::scheduler::gridengine::amount::Amount;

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

pub fn check(job: &Described) -> Result<(), Rejection> {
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
    for (name, written) in Hard::of(job, &[]).all() {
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
