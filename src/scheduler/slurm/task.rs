//! What a task's environment says of the task itself.
//!
//! A batch script may have a SLURM_STEP_ID that is not its own. A job inherits the variables of the
//! step that submitted the job, and Slurm replaces only the variables that the new job needs.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};

use crate::os::environment::Environment;
use crate::os::process::Process;
use crate::os::worker::Deadline;
use crate::os::{text, wait};

/// Slurm's own steps, such as salloc's interactive step, have higher numbers.
const LAST_ORDINARY_STEP: u32 = 0xffff_fff0;
const TIME_FOR_FIRST_TASK: Duration = Duration::from_secs(10);

pub struct Task {
    /// A batch script or an interactive shell has no step, and has all of the job's GPUs.
    pub step: Option<u32>,
    /// Slurm's numbers for the GPUs of the step, or else of the job, whatever their types.
    pub gpus: Vec<u32>,
}

impl Task {
    pub fn of(environment: &Environment) -> Self {
        let step = environment.number("SLURM_STEP_ID");
        let step = step.filter(|step| *step <= LAST_ORDINARY_STEP && !is_batch_script(environment));
        let variable = if step.is_some() { "SLURM_STEP_GPUS" } else { "SLURM_JOB_GPUS" };
        Self { step, gpus: numbers(&environment.text(variable).unwrap_or_default()) }
    }
}

/// Waits for the step's first task on this node to end, and says whether it has. slurmstepd puts the
/// other tasks in the process group of that task.
pub fn await_end_of_first(environment: &Environment, deadline: Deadline) -> bool {
    let own = environment.number("SLURM_TASK_PID").and_then(|pid| pid.try_into().ok());
    let own = own.map(Pid::from_raw);
    let first = own.and_then(|own| getpgid(Some(own)).ok()).filter(|first| Some(*first) != own);
    let time = deadline.share(2, TIME_FOR_FIRST_TASK);
    first.is_some_and(|first| wait::until(time, || kill(first, None) == Err(Errno::ESRCH)))
}

/// The numbers in a list such as `0,2`.
pub fn numbers(list: &str) -> Vec<u32> {
    text::split_list(list).filter_map(|word| word.parse().ok()).collect()
}

/// The slurmstepd of a batch script has a title such as `slurmstepd: [42.batch]`.
fn is_batch_script(environment: &Environment) -> bool {
    let title =
        |ancestor: Process| Some(ancestor.title().strip_prefix("slurmstepd: [")?.to_owned());
    let batch = format!("{}.batch", environment.text("SLURM_JOB_ID").unwrap_or_default());
    Process::ancestors().find_map(title).is_some_and(|title| title.starts_with(&batch))
}
