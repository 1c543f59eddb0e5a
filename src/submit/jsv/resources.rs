//! What a job's hard `-l` list and its queues say.

use super::Rejection;
use super::protocol::Described;
use crate::config::schedulers::Amount;
use crate::scheduler::gridengine::qconf::Complex;
use crate::scheduler::gridengine::requests::Pairs;
use crate::text;

pub fn spell_out<'a>(resources: &mut Pairs<'a>, complexes: &'a [Complex]) {
    for (name, _) in resources {
        if let Some(complex) = complexes.iter().find(|complex| complex.shortcut == *name) {
            *name = &complex.name;
        }
    }
}

/// As it was written, or `0`. Of several, Grid Engine keeps the last.
pub fn gpu_count<'a>(hard: &Pairs<'a>, complex: &str) -> Result<&'a str, Rejection> {
    let Some((_, count)) = hard.iter().rfind(|(name, _)| *name == complex) else { return Ok("0") };
    match count.parse().map(|amount: Amount| amount.value) {
        Ok(0.0) => Ok("0"),
        Ok(number) if number.fract() == 0.0 => Ok(count),
        _ => Err(Rejection::new(format!(
            "-l {complex}: {} is not a whole number",
            text::quoted(count)
        ))),
    }
}

/// The queues where the job's prolog may run. None if a pattern leaves that open.
pub fn queues(job: &Described) -> Vec<String> {
    let list = if job.parameter("masterq").is_some() { "masterq" } else { "q_hard" };
    let mut names: Vec<&str> = job.items(list).filter_map(|item| item.split('@').next()).collect();
    names.sort_unstable();
    names.dedup();
    if names.iter().any(|name| name.contains(['*', '?', '[', '|', '&', '!'])) {
        return Vec::new();
    }
    names.into_iter().map(str::to_owned).collect()
}

/// In a form that the qmaster can only read as it was read here.
pub fn list(resources: &Pairs) -> String {
    let items: Vec<String> =
        resources.iter().map(|(name, value)| format!("{name}={value}")).collect();
    items.join(",")
}

/// Whether an edition of Grid Engine might read the job's requests otherwise.
pub fn is_in_doubt(job: &Described) -> bool {
    job.has_scoped_requests() || job.items("l_hard").any(|item| item.contains(['"', '\'', '\\']))
}

/// Only an imitation can fail this. At a line that it cannot parse the qmaster stops reading, and
/// takes the rest of the answer for that to the next job.
pub fn can_be_sent_back(job: &Described) -> bool {
    let is_count = |slots: &str| slots.parse::<u32>().is_ok_and(|count| count.to_string() == slots);
    job.resources("l_hard").iter().all(|(name, _)| !name.is_empty())
        && ["pe_min", "pe_max"].iter().all(|name| job.parameter(name).is_none_or(is_count))
}
