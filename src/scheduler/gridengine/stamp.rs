//! What the server JSV tells the prolog, in one of the job's variables, to spare it `qstat`.
//!
//! Users can add any line to the job's `environment` file, through a newline in a variable's name
//! for instance. But they cannot take one away: the JSV stamps every job, under a name that they
//! cannot foresee and so cannot overwrite. A stamp is believed only if it is the only one.

use std::hash::{BuildHasher, RandomState};

use super::amount;
use super::job_xml::{Description, Share};
use crate::job::request::{Request, Source, Syntax};

pub const PREFIX: &str = "GPUMODE_JSV_";
/// Only `qstat` has the ids that the scheduler grants. Imitating this variable gains a user nothing.
const GRANT_PREFIX: &str = "SGE_HGR_";

/// What the JSV is certain of.
pub struct Facts<'a> {
    pub complex: &'a str,
    /// The count may be a fraction. A prolog that cannot read the count asks `qstat`.
    pub count: f64,
    pub is_per_slot: bool,
    pub request: &'a Request,
}

/// The variable's name and value, such as `17:gpu:2:slot:gpu_mode=shared`. Without facts, the
/// value is a placeholder, so that a forged stamp shows as a second one.
pub fn write(job: &str, facts: Option<&Facts>) -> (String, String) {
    let name = format!("{PREFIX}{:016X}", RandomState::new().hash_one(job));
    let Some(Facts { complex, count, is_per_slot, request }) = facts else {
        return (name, job.to_owned());
    };
    let per = if *is_per_slot { "slot" } else { "job" };
    (name, format!("{job}:{complex}:{count}:{per}:{request}"))
}

/// Returns `None` unless the stamp is certainly the JSV's own, and for this job.
pub fn read(environment: &str, job: &str, complex: &str, slots: u32) -> Option<Description> {
    if environment.matches(PREFIX).count() != 1 || environment.contains(GRANT_PREFIX) {
        return None;
    }
    let line = environment.lines().find(|line| line.starts_with(PREFIX))?;
    let fields: Vec<&str> = line.split_once('=')?.1.split(':').collect();
    let [its_job, its_complex, count, per, request] = fields[..] else { return None };
    let times = match per {
        "slot" => slots,
        "job" => 1,
        _ => return None,
    };
    let count = amount::whole(count.parse::<f64>().ok()? * f64::from(times))?;
    (its_job == job && its_complex == complex).then(|| Description {
        share: Ok(Share::Count(count as usize)),
        requests: vec![Source::new("-l", Syntax::Request, request)],
    })
}
