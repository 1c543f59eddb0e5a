//! `gpumode set`, and the changes that `qgpumode` and `qgpureset` make.

use std::str::FromStr;

use super::{USAGE, exit_status, print_changes};
use crate::gpu::{EccCounter, EccKind, Gpu, GpuList, GpuRef, LONGEST_SAMPLE_PERIOD, Mode};
use crate::node::context::RunContext;
use crate::node::event::{Change, Event};
use crate::node::history::{Action, Invocation};
use crate::node::report::Report;
use crate::node::{NodeError, Pin, WorkerContext, audit};
use crate::os::{output, wait};
use crate::setting::{Cap, SettingError};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpumode set --gpus 3 --mode prohibited
  gpumode set --gpus all --mode shared --now
  gpumode set --gpus all --power 250 --now
  gpumode set --gpus 3 --clear")]
pub struct Args {
    /// NVML indexes, UUIDs, PCI ids, /dev/nvidiaN, ranges or all
    #[arg(long, value_name = "LIST")]
    gpus: GpuList,
    /// shared, exclusive or prohibited
    #[arg(long, required_unless_present_any = ["clear", "power"], conflicts_with = "clear")]
    mode: Option<String>,
    /// A ceiling that no job exceeds, such as 250 or 60%
    #[arg(long, value_name = "CAP", conflicts_with = "clear")]
    power: Option<Cap>,
    /// Remove the pins: the GPU goes back to idle_mode, or to the state it had before
    #[arg(long)]
    clear: bool,
    /// Do not wait for a job that holds the GPU to end
    #[arg(long)]
    now: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, context: &RunContext) -> u8 {
    let mode = match args.mode.as_deref().map(Mode::from_str).transpose() {
        Ok(mode) => mode,
        Err(error) => {
            output::complain(error);
            return USAGE;
        }
    };
    if args.mode.as_deref().is_some_and(Mode::is_withdrawn) {
        output::complain(Mode::WITHDRAWN);
    }
    let gpus = &args.gpus.0;
    let wanted = if args.clear { Pin::Clear } else { Pin::Set { mode, power: args.power } };
    let report = match args.dry_run {
        true => change(context, gpus, true, |node| pin_on(node, gpus, wanted, args.now)),
        false => pin(context, gpus, wanted, args.now),
    };
    print_changes(&report, args.dry_run);
    report.all_messages().into_iter().for_each(output::complain);
    exit_status(&report)
}

/// Sets or removes pins. The run is logged, and prints nothing.
pub fn pin(context: &RunContext, gpus: &[GpuRef], pin: Pin, now: bool) -> Report {
    let report = change(context, gpus, false, |node| pin_on(node, gpus, pin, now));
    let (action, mode, power) = match pin {
        Pin::Set { mode, power } => (Action::Set, mode, power),
        Pin::Clear => (Action::Clear, None, None),
    };
    let mut details = Vec::from_iter(mode.map(|mode| format!("mode={mode}")));
    details.extend(power.map(|cap| format!("power={cap}")));
    details.extend(now.then(|| "when=now".to_owned()));
    log(context, action, &details.join(" "), &report);
    report
}

/// Clears ECC error counts. The run is logged, and prints nothing.
pub fn clear_ecc(context: &RunContext, gpus: &[GpuRef], counter: EccCounter) -> Report {
    let report = change(context, gpus, false, |node| {
        let names = node.inventory.expand(gpus)?;
        names.iter().try_for_each(|name| clear_counts(node, node.inventory.find(name)?, counter))
    });
    let which =
        if counter == EccCounter::Volatile { "counts=volatile" } else { "counts=aggregate" };
    log(context, Action::EccReset, which, &report);
    report
}

fn change(
    context: &RunContext,
    gpus: &[GpuRef],
    dry_run: bool,
    work: impl FnOnce(&WorkerContext) -> Result<(), NodeError>,
) -> Report {
    context.with_node(dry_run, |node| {
        node.send(Event::Assigned(gpus.iter().map(GpuRef::label).collect()));
        if let Some(error) = &context.config_error {
            return Err(error.into());
        }
        match gpus.iter().find(|name| matches!(name, GpuRef::MigInstance(_))) {
            Some(instance) => Err(format!("{instance} is a MIG instance; name a whole GPU").into()),
            None => Ok(work(node)?),
        }
    })
}

fn pin_on(node: &WorkerContext, gpus: &[GpuRef], pin: Pin, now: bool) -> Result<(), NodeError> {
    node.pin(node.open(gpus, &[])?, pin, now)
}

fn clear_counts(node: &WorkerContext, mut gpu: Gpu, counter: EccCounter) -> Result<(), NodeError> {
    const NO_ERRORS: &str = "no ECC errors";
    if gpu.write(&NO_ERRORS, |device| device.clear_ecc_errors(counter))?.is_none() {
        let (what, reason) = ("an ECC reset", "it has no ECC, or ECC is off");
        return Err(SettingError::Lacking { gpu: gpu.uuid, what, reason }.into());
    }
    // Only uncorrected errors are read back, since corrected ones may recur at once.
    let left = || gpu.read("ECC errors", |device| device.ecc_errors(EccKind::Uncorrected, counter));
    // The driver's last sample may be older than the reset.
    let time = node.deadline.share(2, LONGEST_SAMPLE_PERIOD);
    wait::until(time, || !matches!(left(), Ok(Some(1..))));
    if let Some(found @ 1..) = left()? {
        let (wanted, found) = (NO_ERRORS.to_owned(), found.to_string());
        return Err(SettingError::DidNotTake { gpu: gpu.uuid, wanted, found }.into());
    }
    let (before, after) = Default::default();
    node.send(Event::Settled(Change { card: gpu.card(), before, after, undoes: false }));
    Ok(())
}

fn log(context: &RunContext, action: Action, details: &str, report: &Report) {
    let run = Invocation { action, operator: audit::operator(), ..Invocation::default() };
    let mut entries = run.entries(report);
    for entry in entries.iter_mut().filter(|_| !details.is_empty()) {
        let words: Vec<&str> = [details].into_iter().chain(entry.message.as_deref()).collect();
        entry.message = Some(words.join(" | "));
    }
    audit::log(context, &run, details, report, entries);
}
