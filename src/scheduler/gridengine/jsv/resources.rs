//! What a job's hard `-l` list and its queues say.

use std::collections::BTreeSet;

use super::Rejection;
use super::protocol::{Described, MASTER_LIST, SLAVE_LIST};
use crate::os::text;
use crate::scheduler::gridengine::amount::{self, Amount};
use crate::scheduler::gridengine::qconf::{Complex, Counting};
use crate::scheduler::gridengine::requests::Pairs;

/// No host has more slots than this. A job's range of slots may have no upper end.
const MOST_SLOTS: u32 = 4096;

/// A job's hard requests, by the tasks that they are for.
pub struct Hard<'a> {
    pub global: Pairs<'a>,
    pub master: Pairs<'a>,
    pub slave: Pairs<'a>,
}

impl<'a> Hard<'a> {
    /// Replaces the shortcut of each of `complexes` with its full name.
    pub fn of(job: &'a Described, complexes: &'a [Complex]) -> Self {
        let spell_out = |(name, value): (&'a str, &'a str)| {
            let complex = complexes.iter().find(|complex| complex.shortcut == name);
            (complex.map_or(name, |complex| complex.name.as_str()), value)
        };
        let read = |list| job.resources(list).into_iter().map(spell_out).collect();
        Self { global: read("l_hard"), master: read(MASTER_LIST), slave: read(SLAVE_LIST) }
    }

    pub fn all(&self) -> Pairs<'a> {
        [&self.global[..], &self.master, &self.slave].concat()
    }
}

/// Grid Engine takes `true` and `false` for 1 and 0 in any numeric complex.
pub fn as_number(written: &str) -> &str {
    match written {
        _ if written.eq_ignore_ascii_case("true") => "1",
        _ if written.eq_ignore_ascii_case("false") => "0",
        _ => written,
    }
}

/// The count of GPUs as the user wrote it, or `0`. Grid Engine keeps the last of several counts.
///
/// A fraction passes if some number of slots makes it whole: only the node knows its own share of
/// the job's slots.
pub fn gpu_count<'a>(
    job: &Described,
    hard: &Pairs<'a>,
    complex: &str,
    counting: Option<Counting>,
) -> Result<&'a str, Rejection> {
    let Some((_, count)) = hard.iter().rfind(|(name, _)| *name == complex) else { return Ok("0") };
    let count = as_number(count);
    let slots = job.parameter("pe_max").filter(|_| counting != Some(Counting::Once));
    let slots = slots.and_then(|slots| slots.parse().ok()).unwrap_or(1).min(MOST_SLOTS);
    let can_be_whole =
        |number: f64| (1..=slots).any(|slots| amount::whole(number * f64::from(slots)).is_some());
    match count.parse().map(|amount: Amount| amount.value) {
        Ok(0.0) => Ok("0"),
        Ok(number) if can_be_whole(number) => Ok(count),
        _ => Err(Rejection::new(format!(
            "-l {complex}: {} is not a whole number, and the job's slots do not make it one",
            text::quoted(count)
        ))),
    }
}

/// The queues where the job's prolog may run. None if a pattern leaves that open.
pub fn queues(job: &Described) -> Vec<String> {
    let list = if job.parameter("masterq").is_some() { "masterq" } else { "q_hard" };
    let names: BTreeSet<&str> = job.items(list).filter_map(|item| item.split('@').next()).collect();
    if names.iter().any(|name| name.contains(['*', '?', '[', '|', '&', '!'])) {
        return Vec::new();
    }
    names.into_iter().map(str::to_owned).collect()
}

/// Writes the resources in a form that the qmaster can read in only one way.
pub fn list(resources: &Pairs) -> String {
    Vec::from_iter(resources.iter().map(|(name, value)| format!("{name}={value}"))).join(",")
}

/// Whether an edition of Grid Engine might read the job's requests otherwise.
pub fn is_in_doubt(job: &Described) -> bool {
    let is_scoped = job.parameter(MASTER_LIST).or(job.parameter(SLAVE_LIST)).is_some();
    is_scoped || job.items("l_hard").any(|item| item.contains(['"', '\'', '\\']))
}

/// Only an imitation fails this check. The qmaster stops reading at a line that it cannot parse,
/// and takes the remaining lines for the answer to the next job.
pub fn can_be_sent_back(job: &Described) -> bool {
    let is_count = |slots: &str| slots.parse::<u32>().is_ok_and(|count| count.to_string() == slots);
    job.resources("l_hard").iter().all(|(name, _)| !name.is_empty())
        && ["pe_min", "pe_max"].iter().all(|name| job.parameter(name).is_none_or(is_count))
}
