//! The time in which the power cap or heat held the GPU's clocks down.

use serde::{Deserialize, Serialize};

use super::{Figure, Reason, Span, Usage, in_words, sum, to_tenths};
use crate::gpu::{Field, Gpu};

pub const FIGURE: Figure =
    Figure { field: "slowed_seconds", noun: "time slowed", measure, add, show };

/// In nanoseconds since the driver was loaded. Older drivers count only the time at the cap.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counters {
    cap: u64,
    software_heat: Option<u64>,
    hardware_heat: Option<u64>,
}

impl Counters {
    pub fn read(gpu: &Gpu) -> Option<Self> {
        let fields = gpu.fields();
        Some(Self {
            cap: fields.get(Field::CapSlowdownNanoseconds)?,
            software_heat: fields.get(Field::SoftwareHeatSlowdownNanoseconds),
            hardware_heat: fields.get(Field::HeatSlowdownNanoseconds),
        })
    }
}

/// A slow card slows every job on it, so the figure is true on a shared GPU too.
fn measure(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    if span.has_not_read(|meter| meter.slowed.is_some()) {
        return Err("not read");
    }
    let whole_job = span.seconds().ok_or("clock")?;
    let seconds = |counter: fn(Counters) -> Option<u64>| {
        span.rise(|meter| counter(meter.slowed?)).map(|nanoseconds| nanoseconds as f64 / 1e9)
    };
    let capped = seconds(|counters| Some(counters.cap))?;
    usage.capped_seconds = Some(to_tenths(capped.min(whole_job)));
    usage.at_highest_cap = capped > 0.0 && is_at_highest_cap(span) == Some(true);
    // The hardware steps in only while the software is already slowing a hot card.
    let hot = seconds(|counters| counters.software_heat)?
        .max(seconds(|counters| counters.hardware_heat)?);
    usage.slowed_seconds = Some(to_tenths((capped + hot).min(whole_job)));
    Ok(())
}

fn is_at_highest_cap(Span { gpu, cap, .. }: &Span) -> Option<bool> {
    let cap = cap.or_else(|| gpu.read_if_possible(|device| device.power_limit()))?;
    Some(cap >= gpu.read_if_possible(|device| device.power_range())?.most)
}

fn add(total: &mut Usage, other: &Usage) {
    total.slowed_seconds = sum(total.slowed_seconds, other.slowed_seconds);
    total.capped_seconds = sum(total.capped_seconds, other.capped_seconds);
    total.at_highest_cap &= other.at_highest_cap;
}

fn show(usage: &Usage) -> Option<String> {
    let seconds = usage.slowed_seconds.or(usage.capped_seconds)?;
    Some(if seconds < 1.0 { String::new() } else { format!("slowed for {}", in_words(seconds)) })
}
