//! `gpumode set`, and the changes that `qgpumode` and `qgpureset` make.

use std::error::Error;
use std::fmt::Display;
use std::str::FromStr;

use super::{USAGE, exit_status, print_changes};
use crate::gpu::{EccCounter, EccKind, Gpu, GpuList, GpuRef, LONGEST_SAMPLE_PERIOD, Mode};
use crate::node::context::RunContext;
use crate::node::event::{Change, Event};
use crate::node::history::{Action, Invocation};
use crate::node::report::Report;
use crate::node::{NodeError, Order, Pin, WorkerContext, audit};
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
    /// Indexes, UUIDs, PCI ids, device files, ranges or all
    #[arg(long, value_name = "LIST")]
    gpus: GpuList,
    /// shared, exclusive or prohibited, or none to remove this pin
    #[arg(long, required_unless_present_any = ["clear", "power"], conflicts_with = "clear")]
    mode: Option<String>,
    /// A ceiling that no job exceeds, such as 250 or 60%, or none to remove this pin
    #[arg(long, value_name = "CAP", conflicts_with = "clear", value_parser = order::<Cap>)]
    power: Option<Order<Cap>>,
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
    let mode = match args.mode.as_deref().map(order::<Mode>).transpose() {
        Ok(mode) => mode.unwrap_or(Order::Keep),
        Err(error) => {
            output::complain(error);
            return USAGE;
        }
    };
    if args.mode.as_deref().is_some_and(Mode::is_withdrawn) {
        output::complain(Mode::WITHDRAWN);
    }
    let gpus = &args.gpus.0;
    let wanted = if args.clear {
        Pin::CLEAR
    } else {
        Pin { mode, power: args.power.unwrap_or(Order::Keep) }
    };
    let report = match args.dry_run {
        true => pin_on(context, gpus, wanted, args.now, true),
        false => pin(context, gpus, wanted, args.now),
    };
    print_changes(&report, args.dry_run);
    report.all_messages().into_iter().for_each(output::complain);
    exit_status(&report)
}

fn order<T: FromStr>(text: &str) -> Result<Order<T>, T::Err> {
    if text.trim().eq_ignore_ascii_case("none") {
        Ok(Order::Drop)
    } else {
        text.parse().map(Order::Set)
    }
}

fn detail(key: &str, order: Order<impl Display>) -> Option<String> {
    match order {
        Order::Keep => None,
        Order::Set(value) => Some(format!("{key}={value}")),
        Order::Drop => Some(format!("{key}=none")),
    }
}

/// Sets or removes pins. The run is logged, and prints nothing.
pub fn pin(context: &RunContext, gpus: &[GpuRef], pin: Pin, now: bool) -> Report {
    let report = pin_on(context, gpus, pin, now, false);
    let (action, mut details) = match (pin.mode, pin.power) {
        (Order::Drop, Order::Drop) => (Action::Clear, Vec::new()),
        _ => (
            Action::Set,
            Vec::from_iter(detail("mode", pin.mode).into_iter().chain(detail("power", pin.power))),
        ),
    };
    details.extend(now.then(|| "when=now".to_owned()));
    log(context, action, &details.join(" "), &report);
    report
}

/// Clears ECC error counts. The run is logged, and prints nothing.
pub fn clear_ecc(context: &RunContext, gpus: &[GpuRef], counter: EccCounter) -> Report {
    let report = change(context, gpus, false, |node| {
        refuse_mistake(context)?;
        let names = node.inventory.expand(without_instances(gpus)?)?;
        Ok(names
            .iter()
            .try_for_each(|name| clear_counts(node, node.inventory.find(name)?, counter))?)
    });
    let which =
        if counter == EccCounter::Volatile { "counts=volatile" } else { "counts=aggregate" };
    log(context, Action::EccReset, which, &report);
    report
}

type Failure = Box<dyn Error>;

fn change(
    context: &RunContext,
    gpus: &[GpuRef],
    dry_run: bool,
    work: impl FnOnce(&WorkerContext) -> Result<(), Failure>,
) -> Report {
    context.with_node(dry_run, |node| {
        node.send(Event::Assigned(gpus.iter().map(GpuRef::label).collect()));
        work(node)
    })
}

fn pin_on(context: &RunContext, gpus: &[GpuRef], pin: Pin, now: bool, dry_run: bool) -> Report {
    change(context, gpus, dry_run, |node| {
        // A ceiling may be for an emergency, and needs nothing from the policy.
        match (pin.mode, pin.power) {
            (Order::Set(_), _) | (_, Order::Keep) => refuse_mistake(context)?,
            _ => context.config_error.iter().for_each(|it| node.send(Event::for_admin(it))),
        }
        Ok(node.pin(without_instances(gpus)?, pin, now)?)
    })
}

fn refuse_mistake(context: &RunContext) -> Result<(), Failure> {
    context.config_error.as_ref().map_or(Ok(()), |error| Err(error.to_string().into()))
}

fn without_instances(gpus: &[GpuRef]) -> Result<&[GpuRef], Failure> {
    match gpus.iter().find(|name| matches!(name, GpuRef::MigInstance(_))) {
        Some(instance) => Err(format!("{instance} is a MIG instance; name a whole GPU").into()),
        None => Ok(gpus),
    }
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
