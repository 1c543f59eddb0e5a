//! Starts a delivery that nobody waits for, and tells whether deliveries keep up.
//!
//! The shared file system may hang. So only a detached process touches it, and a lock on the node's own
//! spool keeps that process the only one.

use std::fs::{self, File};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::delivery::Delivery;
use super::{Site, SiteError, Verdict};
use crate::node::context::RunContext;
use crate::node::health::{Finding, Level, SignalName};
use crate::node::survey::Survey;
use crate::os::worker::Deadline;
use crate::os::{files, sys, trust};

const LOCK: &str = "site.lock";
/// This file exists while there is news that no delivery has started on.
const DUE: &str = "site-due";
/// The site has lacked something since this file was made. The file has the last delivery's error.
const BEHIND: &str = "site-behind";
const VERDICT: &str = "verdict.json";
/// A delivery that hangs is ended after this time, so that a later one can try again.
const LONGEST_DELIVERY: Duration = Duration::from_secs(600);
const LARGEST_FILE: u64 = 4 * 1024 * 1024;

/// Sends what this run has added to the history, if anything.
pub fn send_news(context: &RunContext) {
    if context.has_news.swap(false, Ordering::Relaxed) {
        start_delivery(context, None);
    }
}

/// Sends the verdict, and any entries that the site lacks. `reason` says why the node is out of service.
pub fn send_verdict(context: &RunContext, survey: &Survey, reason: Option<String>) {
    if context.config.site_dir.is_none() || survey.cards.is_confined() {
        return;
    }
    let story = context.story_file().read();
    let verdict = Verdict::of(survey, &story, reason);
    // A node without GPUs has no place among the site's.
    if !verdict.cards.is_empty()
        || verdict.reason.is_some()
        || context.config.expected_gpus > Some(0)
        || story.most_cards > 0
    {
        start_delivery(context, Some(&verdict));
    }
}

/// Returns at once. Any failure is left for [`lag`] to tell, and for the next delivery to mend.
fn start_delivery(context: &RunContext, verdict: Option<&Verdict>) {
    let folder = context.spool.health_folder();
    if context.config.site_dir.is_none()
        || context.spool.is_another_users()
        || trust::make_folder(&folder, 0o755).is_err()
    {
        return;
    }
    if let Some(verdict) = verdict {
        let _lock = context.spool.lock_briefly("verdict.lock");
        let _ = files::replace_json(&folder.join(VERDICT), verdict, 0o644);
    }
    let _ = (File::create(folder.join(DUE)), File::create_new(folder.join(BEHIND)));
    if let Err(error) = sys::detach(LONGEST_DELIVERY, || deliver_all(context)) {
        log::debug!("no delivery was started: {error}");
    }
}

/// Whoever has the lock looks for more after giving it up, so the others need not wait for it.
fn deliver_all(context: &RunContext) {
    let [due, behind] = [DUE, BEHIND].map(|name| context.spool.health_folder().join(name));
    while let Some(lock) = context.spool.lock_if_free(LOCK) {
        let _ = fs::remove_file(&due);
        if let Err(error) = deliver(context) {
            let _ = fs::write(&behind, error.to_string());
            return;
        }
        let _ = fs::remove_file(&behind);
        drop(lock);
        if !due.exists() {
            return;
        }
        let _ = File::create_new(&behind);
    }
}

fn deliver(context: &RunContext) -> Result<(), SiteError> {
    let Some(folder) = &context.config.site_dir else { return Ok(()) };
    let deadline = Deadline::after(Instant::now(), LONGEST_DELIVERY);
    let site = &Site::at(folder, context.is_simulated(), deadline)?;
    let verdict = files::read(&context.spool.health_folder().join(VERDICT), LARGEST_FILE).ok();
    let verdict = verdict.and_then(|bytes| serde_json::from_slice::<Verdict>(&bytes).ok());
    let verdict = verdict.map(|it| it.with_failures_of(&context.story_file().read()));
    let (history, node_name) = (&context.config.history_file, context.spool.node_name());
    Delivery { site, history, node_name, deadline }.run(verdict)
}

/// The finding for a node whose last delivery has failed, or is taking longer than a run may.
pub fn lag(context: &RunContext) -> Option<Finding> {
    let (folder, behind) =
        (context.config.site_dir.as_ref()?, context.spool.health_folder().join(BEHIND));
    let age = behind.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    let cause = match files::read_text(&behind, LARGEST_FILE).ok()? {
        error if !error.is_empty() => error,
        _ if age > context.config.timeout => {
            format!("{} has not answered for {} s", folder.display(), age.as_secs())
        }
        _ => return None,
    };
    let text = format!("the site's folder lacks this node's latest entries: {cause}");
    Some(Finding::new(
        SignalName::Site,
        Level::Warn,
        text,
        "mend that, and the node catches up by itself",
    ))
}
