//! `gpumode recover`

use super::{FAILURE, announce, print_changes};
use crate::cli::RecoverArgs;
use crate::node::Leavers;
use crate::report::Outcome;
use crate::site::Site;

pub fn run(args: &RecoverArgs, site: &Site) -> u8 {
    let (leavers, whose) = match &args.job {
        Some(id) => (Leavers::WithId(id), format!("job={id}")),
        None if args.all => (Leavers::All, "jobs=all".to_owned()),
        None => (Leavers::Stale, "jobs=stale".to_owned()),
    };
    let mut report = site.with_node(args.dry_run, |node| Ok(node.release(&leavers)?));
    if let Some(error) = &site.config_error {
        report.fail(error);
    }
    print_changes(&report, args.dry_run);
    announce(site, &format!("recover {whose}"), &report, args.dry_run);
    if report.outcome() == Outcome::Done { 0 } else { FAILURE }
}
