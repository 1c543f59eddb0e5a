//! What a job's owner is told of a card's health: one sentence, with what it means for their results.
//! The remedies are the administrator's, and the Xids of other jobs are none of the owner's concern.

use std::collections::BTreeMap;

use super::{Finding, Level, SignalName, xid};

/// More Xids than this would not fit a line, and the later ones mostly follow from the others.
const MOST_XIDS: usize = 4;

/// A job's time on one card, which has just ended.
#[derive(Clone, Copy, Default)]
pub struct JobsTime<'a> {
    /// How often the card had had each Xid when the job began, if that is known.
    pub xids_at_start: Option<&'a BTreeMap<u32, u64>>,
    /// Another job may have caused the card's Xids.
    pub was_shared: bool,
}

pub fn before_job(card: &str, findings: &[Finding], is_kept_off: bool) -> Option<String> {
    match findings.iter().any(|finding| finding.level == Level::Fail) {
        true if is_kept_off => Some(format!("{card} is faulty, so this job has not started on it")),
        true => Some(format!("{card} is faulty, so this job may fail or give wrong results")),
        false => hindrance(findings).map(|text| format!("{text}, which may slow this job down")),
    }
}

/// `xids` counts the card's Xids since the boot.
pub fn after_job(
    card: &str,
    findings: &[Finding],
    xids: &BTreeMap<u32, u64>,
    time: JobsTime,
) -> Option<String> {
    let rise = |(number, count): (&u32, &u64)| {
        let rise = count.saturating_sub(time.xids_at_start?.get(number).copied().unwrap_or(0));
        (rise > 0).then_some((*number, rise))
    };
    let own = BTreeMap::from_iter(xids.iter().filter_map(rise));
    let fails = |signal| findings.iter().any(|it| it.signal == signal && it.level == Level::Fail);
    let mut numbers = Vec::from_iter(own.keys().copied());
    numbers.sort_by_key(|number| !xid::signal_of(*number).is_some_and(fails));
    let described =
        Vec::from_iter(numbers.iter().take(MOST_XIDS).map(|it| xid::describe(*it, &own)));

    let is_earlier_xid =
        |it: &Finding| matches!(it.signal, SignalName::OneXid(xid) if !own.contains_key(&xid.0));
    let has_failed = findings.iter().any(|it| it.level == Level::Fail && !is_earlier_xid(it));
    let failure = if fails(SignalName::Lost) { "was lost" } else { "failed" };
    let cause = match time.was_shared {
        true => "; the cause may be another job on the card",
        false => "",
    };
    let results = "so the job's results may be wrong or incomplete";
    Some(match (has_failed, described.join(" and ")) {
        (true, xids) if xids.is_empty() => format!("during this job, {card} {failure}, {results}"),
        (true, xids) => format!("during this job, {card} had {xids}, and {failure}, {results}"),
        (false, xids) if xids.is_empty() => {
            format!("{}, which may have slowed this job down", hindrance(findings)?)
        }
        (false, xids) => format!(
            "during this job, {card} had {xids}, so check that the job's programs finished{cause}"
        ),
    })
}

/// The first warning that can cost a job time or memory. The others do not touch a job.
fn hindrance(findings: &[Finding]) -> Option<&str> {
    use SignalName::{Fabric, MemoryHeld, Nvlinks, PcieWidth, Slowdown, Temperature, XgmiLinks};
    let hinders = |it: &&Finding| {
        matches!(
            it.signal,
            Slowdown | Temperature | PcieWidth | Nvlinks | XgmiLinks | Fabric | MemoryHeld
        )
    };
    findings.iter().find(hinders).map(|finding| finding.text.as_str())
}
