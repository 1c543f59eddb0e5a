//! What a job used of a GPU, from the driver's counters at its start and its end.

mod settings;

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use settings::Settings;

use crate::config::TableParser;
use crate::gpu::{EccCounter, EccKind, Gpu};

pub const TABLE: TableParser = TableParser::of::<Settings>("usage");

/// One reading. What the card lacks, or could not say, is `None`: counting never fails a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Meter {
    unix_milliseconds: u64,
    energy_millijoules: Option<u64>,
    ecc_corrected: Option<u64>,
    ecc_uncorrected: Option<u64>,
    /// Another job has held the GPU at the same time.
    pub shared: bool,
}

/// These fields are part of the history's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    pub mean_watts: Option<f64>,
    /// Why there is no energy: `shared`, `restarted`, `not persistent`, `late` or `unsupported`.
    pub unmeasured: Option<String>,
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    pub busy_percent: Option<f64>,
}

impl Usage {
    /// The job ended at some unknown time, and the counters have run on.
    pub fn late() -> Self {
        Self::unknown("late")
    }

    /// No figure is known, for a reason such as `mig`.
    pub fn unknown(reason: &str) -> Self {
        Self { unmeasured: Some(reason.to_owned()), ..Self::default() }
    }

    /// Adds up two GPUs that were used at the same time. If one's energy is unknown, so is the sum.
    pub fn beside(self, other: Self) -> Self {
        let add =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            seconds: self.seconds.or(other.seconds),
            energy_joules: self.energy_joules.zip(other.energy_joules).map(|(a, b)| a + b),
            mean_watts: self.mean_watts.zip(other.mean_watts).map(|(a, b)| a + b),
            unmeasured: self.unmeasured.or(other.unmeasured),
            busy_percent: None,
            ecc_corrected: add(self.ecc_corrected, other.ecc_corrected),
            ecc_uncorrected: add(self.ecc_uncorrected, other.ecc_uncorrected),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.unmeasured.as_deref().unwrap_or_default();
        match self.energy_joules {
            Some(joules) => write!(formatter, "{joules:.0} J")?,
            None => write!(formatter, "energy not measured ({reason})")?,
        }
        if let Some(watts) = self.mean_watts {
            write!(formatter, ", a mean of {watts:.0} W")?;
        }
        let corrected = self.ecc_corrected.unwrap_or(0);
        let uncorrected = self.ecc_uncorrected.unwrap_or(0);
        if corrected > 0 || uncorrected > 0 {
            write!(
                formatter,
                "; new ECC errors: {corrected} corrected, {uncorrected} uncorrected"
            )?;
        }
        Ok(())
    }
}

impl Meter {
    pub fn read(gpu: &Gpu) -> Self {
        // The volatile counts would start again whenever the driver let go of the GPU.
        let errors =
            |kind| gpu.read_if_possible(|device| device.ecc_errors(kind, EccCounter::Aggregate));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            unix_milliseconds: now.as_millis() as u64,
            energy_millijoules: gpu.read_if_possible(|device| device.energy()),
            ecc_corrected: errors(EccKind::Corrected),
            ecc_uncorrected: errors(EccKind::Uncorrected),
            shared: false,
        }
    }

    pub fn usage_until(&self, end: &Self, is_persistent: bool) -> Usage {
        let rise = |start: Option<u64>, end: Option<u64>| end?.checked_sub(start?);
        let millijoules = match self.energy_millijoules.zip(end.energy_millijoules) {
            None => Err("unsupported"),
            Some(_) if self.shared => Err("shared"),
            // The driver may have let go of the GPU, and the counter have passed its start again.
            Some(_) if !is_persistent => Err("not persistent"),
            Some((start, end)) => end.checked_sub(start).ok_or("restarted"),
        };
        let milliseconds = end.unix_milliseconds.checked_sub(self.unix_milliseconds);
        let watts = millijoules.ok().zip(milliseconds.filter(|time| *time > 0));
        let thousandth = |number: u64| number as f64 / 1000.0;
        Usage {
            seconds: milliseconds.map(thousandth),
            energy_joules: millijoules.ok().map(thousandth),
            mean_watts: watts
                .map(|(energy, time)| (energy as f64 * 10.0 / time as f64).round() / 10.0),
            unmeasured: millijoules.err().map(str::to_owned),
            busy_percent: None,
            ecc_corrected: rise(self.ecc_corrected, end.ecc_corrected),
            ecc_uncorrected: rise(self.ecc_uncorrected, end.ecc_uncorrected),
        }
    }
}
