//! `gpumode jsv`

use std::io::{self, Write};
use std::time::Duration;

use nix::unistd::alarm;

use super::{FAILURE, open_context};
use crate::node::context::ContextArgs;
use crate::os::{output, sys};
use crate::scheduler::gridengine::jsv::{self, Cell, Conversation, Input, Step};

/// The answer must be read within this time. A qmaster that is still sending would wait for ever.
const ANSWER_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "\
It speaks the JSV protocol on standard input and output. Grid Engine cannot pass it an argument, so
name the script hooks/gridengine/jsv.

Examples:
  qsub -jsv /etc/gpumode/jsv -l gpu=1,gpu_mode=shared job.sh
  printf '%s\\n' START 'PARAM l_hard gpu=1,gpu_mode=shared' BEGIN | gpumode jsv")]
pub struct Args {}

pub fn run(_args: &Args, context_args: &ContextArgs) -> u8 {
    let complain = |error| output::complain(format!("cannot talk to Grid Engine: {error}"));
    serve(context_args).map_err(complain).map_or(FAILURE, |()| 0)
}

fn serve(context_args: &ContextArgs) -> io::Result<()> {
    let mut input = Input::open()?;
    let (mut conversation, mut cell) = (Conversation::default(), Cell::default());
    if input.is_qmasters {
        cell.prepare(open_context(context_args).map_err(io::Error::other)?.config.table());
    }
    while let Some(line) = input.line()? {
        let answer = match conversation.hear(&line) {
            Step::Listen => continue,
            Step::Start | Step::Quit if !input.is_peers_turn() => continue,
            Step::Quit => break,
            Step::Start => conversation.start(),
            Step::Verify(job) if input.has_ended_early(&job) => jsv::imitation(),
            // The node is opened for each job, so a new configuration needs no restart of the qmaster.
            Step::Verify(job) => jsv::verify(
                &job,
                &open_context(context_args).map_err(io::Error::other)?.config,
                &mut cell,
            ),
        };
        sys::exit_after(ANSWER_WAIT, FAILURE);
        // Each line is one write, because the qmaster takes whatever has arrived for a whole line.
        answer.into_iter().try_for_each(|line| io::stdout().write_all((line + "\n").as_bytes()))?;
        alarm::cancel();
    }
    Ok(())
}
