//! What each user's jobs have used.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Entry;

/// The fields of a total are a public interface.
#[derive(Default, Serialize)]
pub struct Total {
    pub user: Option<String>,
    pub jobs: u64,
    pub gpu_seconds: f64,
    pub energy_joules: f64,
    /// How many times a job held a GPU whose energy is not in the sum.
    pub unmeasured: u64,
    pub ecc_corrected: u64,
    pub ecc_uncorrected: u64,
    /// A job's GPUs are logged together, so this is enough to count it once.
    #[serde(skip)]
    last_job: Option<String>,
}

#[derive(Default)]
pub struct Totals(BTreeMap<Option<String>, Total>);

impl Totals {
    pub fn add(&mut self, entry: &Entry) {
        let Some(usage) = &entry.usage else { return };
        let total = self.0.entry(entry.user.clone()).or_default();
        if total.last_job != entry.job {
            (total.user, total.last_job) = (entry.user.clone(), entry.job.clone());
            total.jobs += 1;
        }
        let sum =
            |sum: f64, more: Option<f64>| ((sum + more.unwrap_or(0.0)) * 1000.0).round() / 1000.0;
        total.gpu_seconds = sum(total.gpu_seconds, usage.seconds);
        total.energy_joules = sum(total.energy_joules, usage.energy_joules);
        total.unmeasured += u64::from(usage.energy_joules.is_none());
        total.ecc_corrected = total.ecc_corrected.saturating_add(usage.ecc_corrected.unwrap_or(0));
        total.ecc_uncorrected =
            total.ecc_uncorrected.saturating_add(usage.ecc_uncorrected.unwrap_or(0));
    }

    pub fn by_user(&self) -> impl Iterator<Item = &Total> {
        self.0.values()
    }
}
