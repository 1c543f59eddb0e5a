//! The part of an entry that totals need. It reads several times as fast as a whole entry, because
//! it borrows its text from the line.

use std::borrow::Cow;
use std::hash::Hash;

use serde::Deserialize;

use super::entry::VERSION;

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
    gpu: Option<Text<'a>>,
    pub usage: Option<Figures<'a>>,
}

/// These fields are those of a [`Usage`](crate::node::usage::Usage).
#[derive(Deserialize)]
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

/// Recognises, without parsing it, a line that gpumode wrote with no usage. Half of all lines are such.
pub fn plainly_lacks_usage(line: &[u8]) -> bool {
    line.starts_with(br#"{"version":1,"#) && line.ends_with(br#","usage":null}"#)
}

impl<'a> Summary<'a> {
    /// Returns `None` for a line that is torn, or of a newer format.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let summary: Self = serde_json::from_str(str::from_utf8(line).ok()?).ok()?;
        (summary.version <= VERSION).then_some(summary)
    }

    /// What tells this usage from any other. It is much shorter than the line, and so quicker to hash.
    pub fn identity(&self) -> impl Hash {
        let names = [&self.node, &self.scheduler, &self.job, &self.user, &self.gpu].map(text);
        let seconds = self.usage.as_ref().and_then(|usage| usage.seconds);
        (&*self.time, names, seconds.map(f64::to_bits))
    }
}
