//! `gpumode check`

use serde_json::json;

use super::service::{self, Account, Caller, Steward, own_flag, site_test};
use super::{open_context, verdict};
use crate::node::context::{ContextArgs, RunContext};
use crate::node::health::{Finding, Level, SignalName};
use crate::node::site;
use crate::node::survey::Survey;
use crate::os::environment::Environment;
use crate::os::{output, text};
use crate::scheduler::{Scheduler, slurm, torque};

const CRITICAL: u8 = 2;
pub const UNKNOWN: u8 = 3;
pub const LONGEST_LINE: usize = 2000;

#[derive(clap::Args, Default)]
#[command(after_help = "\
Exit status: 0 OK, 1 WARNING, 2 CRITICAL, 3 UNKNOWN

Examples:
  gpumode check
  gpumode check --expect 8
  gpumode check --json
  gpumode check --apply --dry-run
  gpumode check --reason")]
pub struct Args {
    /// The node should have this many GPUs [default: expected_gpus, or else as Slurm's files say]
    #[arg(long, value_name = "COUNT")]
    expect: Option<usize>,
    /// Print every finding as JSON instead of one line
    #[arg(long)]
    json: bool,
    /// Make the scheduler agree with the verdict: drain, reboot, test or resume the node
    #[arg(long)]
    apply: bool,
    /// The node's scheduler [default: the one that is installed]
    #[arg(
        long,
        value_name = "NAME",
        ignore_case = true,
        requires = "apply",
        hide_possible_values = true
    )]
    scheduler: Option<&'static Scheduler>,
    /// Print what --apply would do, and leave the scheduler alone
    #[arg(long, requires = "apply")]
    dry_run: bool,
    /// Only print why gpumode keeps this PBS, Torque or Grid Engine node out of service, if it does
    #[arg(long, conflicts_with_all = ["expect", "json", "apply"])]
    reason: bool,
    #[arg(long = site_test::OPTION, requires = "scheduler", conflicts_with = "dry_run", hide = true)]
    run_test: bool,
    /// slurmd logs any status but 0 as a failure of the program.
    #[arg(skip)]
    always_succeeds: bool,
}

impl Args {
    /// What Slurm's HealthCheckProgram, which can have no arguments, stands for.
    pub fn of_health_check() -> Self {
        let scheduler = Some(&slurm::SCHEDULER);
        Self { apply: true, scheduler, always_succeeds: true, ..Self::default() }
    }
}

pub fn run(args: &Args, context_args: &ContextArgs, environment: &Environment) -> u8 {
    if args.reason {
        return print_reason(context_args);
    }
    let (survey, account) = match open_context(context_args) {
        Ok(mut context) => {
            let (survey, account) = look_and_apply(args, &mut context, context_args, environment);
            match account.as_ref().filter(|_| !args.dry_run) {
                Some(account) => site::send_verdict(&context, &survey, account.reason.clone()),
                None => site::send_news(&context),
            }
            (survey, account)
        }
        Err(error) => {
            let finding =
                Finding::new(SignalName::Simulator, Level::Unknown, error, "mend its folder");
            (Survey::of(finding), None)
        }
    };
    let (word, status) = nagios_state(survey.level());
    let log_problem = &survey.cards.log_problem;
    if args.json {
        let report = json!({
            "level": word,
            "findings": survey.findings,
            "kernel_log_error": log_problem,
            "service": account,
        });
        output::print(format_args!("{report:#}"));
    } else {
        output::print(format_args!("GPUMODE {word}: {}", line(&survey)));
        account.iter().flat_map(|it| &it.actions).for_each(output::print);
    }
    let error = account.and_then(|account| account.error);
    error.iter().for_each(output::complain);
    match error {
        _ if args.always_succeeds => 0,
        Some(_) if word != "CRITICAL" => UNKNOWN,
        _ => status,
    }
}

/// This asks no driver, so a hook has time for it even after a card has hung.
fn print_reason(context_args: &ContextArgs) -> u8 {
    match open_context(context_args).map(|context| own_flag::reason(&context)) {
        Ok(None) => 0,
        Ok(Some(reason)) => {
            output::print(text::one_line(&reason, LONGEST_LINE));
            CRITICAL
        }
        Err(error) => {
            output::complain(error);
            UNKNOWN
        }
    }
}

fn look_and_apply(
    args: &Args,
    context: &mut RunContext,
    context_args: &ContextArgs,
    environment: &Environment,
) -> (Survey, Option<Account>) {
    let expected = args.expect.or(context.config.expected_gpus);
    if !args.apply {
        return (verdict::take(context, expected), None);
    }
    let Some(scheduler) =
        args.scheduler.or_else(|| service::scheduler_of_node(context, environment))
    else {
        let error = Some(
            "found no scheduler to tell; give --scheduler, or see slurm.drain_reason".to_owned(),
        );
        return (verdict::take(context, expected), Some(Account { error, ..Account::default() }));
    };
    own_flag::keep_descriptors_from_runner();
    let dry_run = args.dry_run;
    let mut steward = Steward {
        context,
        context_args,
        environment,
        scheduler,
        caller: Caller::HealthCheck,
        dry_run,
    };
    if args.run_test {
        site_test::run(&mut steward);
    }
    let mut survey = verdict::take(steward.context, expected);
    let mut account = match args.run_test {
        true => steward.apply_locked(&mut survey, expected, site_test::inherited_lock().as_ref()),
        false => steward.apply(&mut survey, expected),
    };
    if !(dry_run || args.run_test) {
        own_flag::note_check(context, scheduler, &mut account);
        if scheduler.name == torque::SCHEDULER.name {
            note_idle_modes(context, &survey);
        }
    }
    (survey, Some(account))
}

/// Torque's mom sets a job's mode before the prologue runs, so only its node check sees a card's own.
fn note_idle_modes(context: &mut RunContext, survey: &Survey) {
    let Some(boot_id) = survey.cards.boot_id.as_ref().filter(|_| !survey.cards.has_hung) else {
        return;
    };
    let changed = survey.gpus.iter().filter_map(|row| {
        let (uuid, mode) = (row.uuid.as_ref()?, row.mode.filter(|_| row.baseline_mode.is_none())?);
        let is_known = context.spool.idle_mode(uuid, boot_id).is_some_and(|seen| seen.mode == mode);
        (!is_known).then_some((uuid, row.pci))
    });
    let changed = Vec::from_iter(changed);
    if !changed.is_empty() {
        context.renew_deadline();
        // The verdict has reported any trouble, and the next check tries again.
        context.work_on_node(false, |node| {
            changed.iter().for_each(|(uuid, pci)| drop(node.note_idle_mode(uuid, *pci)));
        });
    }
}

fn line(survey: &Survey) -> String {
    let mut texts = Vec::from_iter(survey.findings.iter().map(ToString::to_string));
    if texts.is_empty() {
        let held = survey.gpus.iter().filter(|row| !row.holders.is_empty()).count();
        texts.push(format!("{}, {held} held", text::counted(survey.gpus.len(), "GPU")));
    }
    let unread = survey.cards.log_problem.iter();
    let errors = survey.cards.vendor.logged_errors();
    texts.extend(unread.map(|problem| format!("only stored {errors} count: {problem}")));
    nagios_line(&texts.join("; "))
}

/// Makes the text one printable line. Nagios would read what follows a bar as performance data.
pub fn nagios_line(line: &str) -> String {
    text::one_line(line, LONGEST_LINE).replace('|', "/")
}

/// Returns Nagios's word and exit status for the level of the gravest finding.
pub fn nagios_state(gravest: Option<Level>) -> (&'static str, u8) {
    match gravest {
        None | Some(Level::Ignore) => ("OK", 0),
        Some(Level::Warn) => ("WARNING", 1),
        Some(Level::Fail) => ("CRITICAL", CRITICAL),
        Some(Level::Unknown) => ("UNKNOWN", UNKNOWN),
    }
}
