//! `gpumode close-files`, which the packages run after an upgrade.

use super::FAILURE;
use crate::node::context::RunContext;
use crate::node::history;
use crate::os::{output, worker};

pub fn run(context: &RunContext) -> u8 {
    close(context).map_err(output::complain).map_or(FAILURE, |()| 0)
}

/// Closes what release 0.1.0 and earlier have left open to all, and gives each user their own part.
pub fn close(context: &RunContext) -> Result<(), String> {
    let file = &context.config.history_file;
    worker::ask(context.deadline, || context.spool.close_old_files())?;
    worker::ask(context.deadline, || history::hand_out_old_entries(file, context.deadline))
        .map_err(|error| format!("cannot give users their entries of {}: {error}", file.display()))
}
