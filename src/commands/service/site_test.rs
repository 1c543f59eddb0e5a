//! Runs the site's own test of a drained node, in a process that outlives the health check.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use super::{Steward, log};
use crate::gpu::{GpuRef, Mode};
use crate::job::Job;
use crate::job::policy::Grant;
use crate::node::context::RunContext;
use crate::node::health::{Finding, Settings, TestState};
use crate::node::history::Action;
use crate::node::{EndedJobs, HoldOptions};
use crate::os::program::Running;
use crate::os::{sys, trust};
use crate::setting::Choice;

/// The hidden option of `check` that makes a process the test's runner.
pub const OPTION: &str = "run-test";
/// The name under which `status` shows the test as a job.
const JOB: &str = "health-test";
const OUTPUT: &str = "test.log";

/// The runner inherits `lock` as its standard input, so the lock is never free while a test is under way.
pub(super) fn start(steward: &Steward, lock: Option<&File>) -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([
        "check",
        "--apply",
        &format!("--{OPTION}"),
        "--scheduler",
        steward.scheduler.name,
    ]);
    let args = steward.context_args;
    for (option, path) in [("--config", &args.config), ("--simulate", &args.simulate)] {
        command.args(path.iter().flat_map(|path| [option.as_ref(), path.as_os_str()]));
    }
    command.stdin(lock.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from));
    // A scheduler waits for its health check's output, and kills the check's process group.
    command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().map(drop)
}

pub fn inherited_lock() -> Option<File> {
    io::stdin().as_fd().try_clone_to_owned().ok().map(File::from)
}

/// Runs the test, and stores its result. A result that cannot be stored is no pass.
pub fn run(steward: &mut Steward) {
    let tested = test_in_shared_mode(steward.context).and_then(|()| {
        // A fault that only the test's load brings out would otherwise have the test run for ever.
        let survey = steward.new_verdict(steward.context.config.expected_gpus);
        let failure = Finding::most_telling(&survey.findings);
        failure.map_or(Ok(()), |it| Err(format!("has left the node sick: {}", it.text)))
    });
    let (state, message) = match tested {
        Ok(()) => (TestState::Passed, "health.test has passed".to_owned()),
        Err(failure) => (TestState::Failed(failure.clone()), format!("health.test {failure}")),
    };
    log(steward.context, Action::Test, message, &[]);
    let _ = steward.store(|service| service.test = Some(state.clone()));
    steward.context.renew_deadline();
}

/// The test holds the cards as a job would, so that they are put back even if this process is killed.
/// An error goes on from the words "health.test".
fn test_in_shared_mode(context: &mut RunContext) -> Result<(), String> {
    let mut job = Job::new("manual", JOB.parse().map_err(|error| format!("{error}"))?);
    job.alive_while = Some(format!("/proc/{}", std::process::id()).into());
    let settings = Choice { mode: Some(Mode::Shared), ..Choice::default() };
    let options = HoldOptions {
        grant: &Grant { settings, ..Grant::default() },
        daemon: None,
        shared: false,
        is_mps_client: false,
        observes: context.config.observe,
        keeps_mode: false,
        outlasts_faults: false,
        is_still_well: &|_| true,
        ended: &[],
    };
    let held = context
        .with_node(false, |node| Ok(node.hold(&job, &options, node.open(&[GpuRef::All], &[])?)?));
    let tested = match held.first_fault().or(held.refusal()) {
        Some(fault) => Err(format!("could not have the GPUs: {fault}")),
        None => run_program(context),
    };
    context.renew_deadline();
    // The verdict that follows shows a card that was not put back.
    context.with_node(false, |node| Ok(node.release(&EndedJobs::WithId(&job.id)).map(drop)?));
    tested
}

fn run_program(context: &RunContext) -> Result<(), String> {
    let Settings { test, time_for_test, .. } = context.config.table();
    let output = context.config.state_dir.join(OUTPUT);
    let run = || -> Result<_, Box<dyn Error>> {
        let (program, arguments) = test.split_first().ok_or("it is no longer set")?;
        trust::check_path(program.as_ref())?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir("/").process_group(0).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        // Without its runner the test would have no time limit.
        sys::end_with_parent(&mut command);
        // A state_dir that is full or missing must not fail the test.
        if let Ok(file) =
            trust::check_path(&output).map_err(io::Error::other).and_then(|_| File::create(&output))
        {
            command.stderr(file.try_clone()?).stdout(file);
        }
        Ok(Running::start(&mut command, "")?.wait(Instant::now() + *time_for_test)?)
    };
    match run() {
        Ok(Some(ended)) if ended.status.success() => Ok(()),
        Ok(Some(ended)) => {
            Err(format!("has failed ({}), as {} shows", ended.status, output.display()))
        }
        Ok(None) => Err("did not end within health.test_minutes".to_owned()),
        Err(error) => Err(format!("could not be run: {error}")),
    }
}
