//! The ways in which a call can fail or misbehave. This file is built twice, as `model.rs` is.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// As measured on an H100.
const SAMPLE_LASTS: Duration = Duration::from_millis(100);

/// Values of `nvmlReturn_t`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    InvalidArgument = 2,
    NotSupported = 3,
    NoPermission = 4,
    NotFound = 6,
    DriverNotLoaded = 9,
    GpuLost = 15,
    ResetRequired = 16,
    VersionMismatch = 18,
    Unknown = 999,
}

/// Makes one NVML function misbehave, for one GPU (by its position in `gpus`) or for all GPUs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quirk {
    call: String,
    gpu: Option<usize>,
    effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    DelayMs(f64),
    Hang,
    Crash,
    Panic,
    Fail(Failure),
    /// The setter reports success and changes nothing.
    Ignore,
    /// A read of a sampled value gives this number, until the driver takes its next sample.
    StaleSample(u64),
}

impl Quirk {
    pub fn effect_on(&self, call: &str, gpu: Option<usize>) -> Option<Effect> {
        (self.call == call && (self.gpu.is_none() || self.gpu == gpu)).then_some(self.effect)
    }
}

impl Effect {
    /// Does what comes before the call's own work.
    pub fn begin(self, call: &str) -> Result<(), Failure> {
        match self {
            Self::DelayMs(delay) => thread::sleep(Duration::from_micros((delay * 1000.0) as u64)),
            Self::Hang => loop {
                thread::park();
            },
            Self::Crash => std::process::abort(),
            Self::Panic => panic!("simulated panic in {call}"),
            Self::Fail(failure) => return Err(failure),
            Self::Ignore | Self::StaleSample(_) => {}
        }
        Ok(())
    }

    /// The stale number, if it still holds. Its time runs from the process's first read.
    pub fn stale_sample(self) -> Option<u64> {
        static FIRST_READ: LazyLock<Instant> = LazyLock::new(Instant::now);
        let Self::StaleSample(number) = self else { return None };
        (FIRST_READ.elapsed() < SAMPLE_LASTS).then_some(number)
    }
}
