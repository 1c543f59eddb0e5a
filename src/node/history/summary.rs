//! The part of an entry that totals need. It reads several times as fast as a whole entry, because
//! it borrows its text from the line.

use std::borrow::Cow;
use std::hash::Hash;

use serde::Deserialize;

use super::entry::VERSION;
use crate::node::spool::HoldId;

#[derive(Deserialize)]
pub struct Summary<'a> {
    version: u64,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    #[serde(borrow)]
    pub node: Option<Text<'a>>,
    pub scheduler: Option<Text<'a>>,
    pub job: Option<Text<'a>>,
    pub user: Option<Text<'a>>,
    pub account: Option<Text<'a>>,
    pub queue: Option<Text<'a>>,
    pub gpu: Option<Text<'a>>,
    hold: Option<Text<'a>>,
    over_before: Option<u64>,
    pub usage: Option<Figures<'a>>,
}

/// These fields are those of a [`Usage`](crate::node::usage::Usage).
#[derive(Default, Deserialize)]
pub struct Figures<'a> {
    pub seconds: Option<f64>,
    pub busy_percent: Option<f64>,
    pub busy_at_most_percent: Option<f64>,
    #[serde(default)]
    pub lower_bounds: bool,
    pub energy_joules: Option<f64>,
    #[serde(borrow)]
    unmeasured: Option<Text<'a>>,
    unknown: Option<Reasons<'a>>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
}

#[derive(Deserialize)]
struct Reasons<'a> {
    #[serde(borrow)]
    energy_joules: Option<Text<'a>>,
}

impl Figures<'_> {
    pub fn is_of_mig_job(&self) -> bool {
        let reason = self.unknown.as_ref().and_then(|reasons| text(&reasons.energy_joules));
        reason.or(text(&self.unmeasured)) == Some("mig")
    }
}

/// serde copies a `Cow` that is directly inside an `Option`.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub fn text<'a>(field: &'a Option<Text>) -> Option<&'a str> {
    field.as_ref().map(|text| &*text.0)
}

/// All that totals need of an entry without a usage. Half of all entries are such.
pub struct Outline<'a> {
    pub time: &'a [u8],
    pub node: &'a [u8],
    pub hold: Option<HoldId>,
    pub over_before: Option<u64>,
}

impl<'a> Outline<'a> {
    /// Reads only the two ends of a line that gpumode wrote with no usage. Returns `None` for any
    /// other line.
    pub fn without_parsing(line: &'a [u8]) -> Option<Self> {
        let line = line.strip_suffix(br#","usage":null}"#)?;
        let (time, rest) = until_quote(line.strip_prefix(br#"{"version":1,"time":""#)?)?;
        let (node, _) = until_quote(rest.strip_prefix(br#","node":""#)?)?;
        let (line, over_before) = after_last(b':', line)?;
        let Some(line) = line.strip_suffix(br#"","over_before""#) else {
            return Some(Self { time, node, hold: None, over_before: None });
        };
        let (hold, over_before) = (HoldId::parse(after_last(b'"', line)?.1), over_before.parse());
        Some(Self { time, node, hold, over_before: over_before.ok() })
    }
}

/// The text after `start`, such as `,"job":"`, if it is near the line's start and has no escape.
pub fn plain_field<'a>(line: &'a [u8], start: &[u8]) -> Option<&'a str> {
    const NEAR: usize = 512;
    let place =
        line.windows(start.len()).take(NEAR).position(|it| it[2] == start[2] && it == start)?;
    str::from_utf8(until_quote(&line[place + start.len()..])?.0).ok()
}

/// Returns what is before and after the next quote, unless there is an escape before that.
fn until_quote(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (before, rest) = text.split_at(text.iter().position(|byte| b"\"\\".contains(byte))?);
    Some((before, rest.strip_prefix(b"\"")?))
}

fn after_last(mark: u8, text: &[u8]) -> Option<(&[u8], &str)> {
    let place = text.iter().rposition(|byte| *byte == mark)?;
    Some((&text[..place], str::from_utf8(&text[place + 1..]).ok()?))
}

impl<'a> Summary<'a> {
    /// Returns `None` for a line that is torn, or of a newer format.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let summary: Self = serde_json::from_str(str::from_utf8(line).ok()?).ok()?;
        (summary.version <= VERSION).then_some(summary)
    }

    pub fn outline(&self) -> Outline<'_> {
        let (node, hold) = (text(&self.node).unwrap_or_default(), text(&self.hold));
        let (hold, over_before) = (hold.and_then(HoldId::parse), self.over_before);
        Outline { time: self.time.as_bytes(), node: node.as_bytes(), hold, over_before }
    }

    /// What tells this usage from any other. It is much shorter than the line, and so quicker to hash.
    pub fn identity(&self) -> impl Hash {
        let without_hold = || {
            let names = [&self.node, &self.scheduler, &self.job, &self.user, &self.gpu].map(text);
            let seconds = self.usage.as_ref().and_then(|usage| usage.seconds);
            (&*self.time, names, seconds.map(f64::to_bits))
        };
        text(&self.hold).map(|hold| (hold, text(&self.job))).ok_or_else(without_hold)
    }
}
