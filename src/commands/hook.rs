//! What the prolog and the epilog share: finding the job, and ending as its scheduler expects.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{announce, epilog, print_changes, prolog};
use crate::cli::{HookArgs, SiteArgs};
use crate::config::OnFault;
use crate::environment::Environment;
use crate::job::Job;
use crate::report::{Outcome, Report};
use crate::scheduler::{self, Scheduler, Stage};
use crate::site::Site;
use crate::{output, text};

pub fn run(stage: Stage, args: &HookArgs, site: &SiteArgs, environment: &Environment) -> u8 {
    let scheduler = scheduler::select(args, environment);
    let outcome = catch_unwind(AssertUnwindSafe(|| match Site::open(site) {
        Ok(site) => outcome(stage, &*scheduler, &site, args.dry_run),
        Err(error) => {
            output::complain(error);
            Outcome::Fault
        }
    }));
    scheduler.exit_status(stage, outcome.unwrap_or(Outcome::Fault))
}

fn outcome(stage: Stage, scheduler: &dyn Scheduler, site: &Site, dry_run: bool) -> Outcome {
    let mut report = Report::default();
    let job = scheduler.job().map_err(|error| report.fail(error)).ok();
    if let Some(job) = &job {
        report = match stage {
            Stage::Prolog => prolog::run(scheduler, job, site, dry_run),
            Stage::Epilog => epilog::run(scheduler, job, site, dry_run),
        };
    }
    if dry_run {
        print_changes(&report, dry_run);
    }
    let subject = job.as_ref().map_or_else(|| stage.to_string(), |job| subject(stage, job));
    announce(site, &subject, &report, dry_run);
    match report.outcome() {
        Outcome::Fault if site.config.on_fault == OnFault::Continue => Outcome::Done,
        outcome => outcome,
    }
}

fn subject(stage: Stage, job: &Job) -> String {
    let is_plain =
        |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    let user = job.user.as_deref().map(|name| match is_plain(name) {
        true => text::escaped(name),
        false => text::quoted(name),
    });
    format!("{stage} scheduler={} job={} user={}", job.scheduler, job.id, output::or_dash(user))
}
