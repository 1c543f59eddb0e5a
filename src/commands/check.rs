//! `gpumode check`

use serde_json::json;

use super::{open_context, verdict};
use crate::node::context::ContextArgs;
use crate::node::health::{Finding, Level, SignalName};
use crate::os::{output, text};

pub const UNKNOWN: u8 = 3;
const LONGEST_LINE: usize = 2000;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN

Examples:
  gpumode check
  gpumode check --expect 8
  gpumode check --json")]
pub struct Args {
    /// The node should have this many GPUs [default: expected_gpus, or else as Slurm's files say]
    #[arg(long, value_name = "COUNT")]
    expect: Option<usize>,
    /// Print every finding as JSON instead of one line
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, context_args: &ContextArgs) -> u8 {
    let (findings, summary) = match open_context(context_args) {
        Ok(context) => {
            let survey = verdict::take(&context, args.expect.or(context.config.expected_gpus));
            let held = survey.gpus.iter().filter(|row| !row.holders.is_empty()).count();
            (survey.findings, format!("{}, {held} held", text::counted(survey.gpus.len(), "GPU")))
        }
        Err(error) => (
            vec![Finding::new(SignalName::Simulator, Level::Unknown, error, "mend its folder")],
            String::new(),
        ),
    };
    let (word, status) = nagios_state(&findings);
    if args.json {
        output::print(format_args!("{:#}", json!({ "level": word, "findings": findings })));
        return status;
    }
    let texts: Vec<String> = findings.iter().map(ToString::to_string).collect();
    let text = if texts.is_empty() { summary } else { texts.join("; ") };
    // Nagios would read what follows a bar as performance data.
    output::print(format!(
        "GPUMODE {word}: {}",
        text::one_line(&text, LONGEST_LINE).replace('|', "/")
    ));
    status
}

/// Returns Nagios's word and exit status for the gravest finding.
pub fn nagios_state(findings: &[Finding]) -> (&'static str, u8) {
    match findings.iter().map(|finding| finding.level).max() {
        None | Some(Level::Ignore) => ("OK", 0),
        Some(Level::Warn) => ("WARNING", 1),
        Some(Level::Fail) => ("CRITICAL", 2),
        Some(Level::Unknown) => ("UNKNOWN", UNKNOWN),
    }
}
