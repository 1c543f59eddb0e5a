//! The energy that the GPU used, and its mean power.

use super::{Figure, Reason, Span, Usage, sum, to_tenths};

pub const FIGURE: Figure = Figure { field: "energy_joules", noun: "energy", measure, add, show };

fn measure(span: &Span, usage: &mut Usage) -> Result<(), Reason> {
    span.start.energy_millijoules.ok_or("unsupported")?;
    span.require_own_gpu()?;
    let joules = span.rise(|meter| meter.energy_millijoules)? as f64 / 1000.0;
    let seconds = span.seconds().filter(|seconds| *seconds > 0.0);
    usage.energy_joules = Some(joules);
    usage.mean_watts = seconds.map(|seconds| to_tenths(joules / seconds));
    Ok(())
}

fn add(total: &mut Usage, other: &Usage) {
    total.energy_joules = sum(total.energy_joules, other.energy_joules);
    total.mean_watts = sum(total.mean_watts, other.mean_watts);
}

fn show(usage: &Usage) -> Option<String> {
    let energy = match usage.energy_joules? / 3600.0 {
        watt_hours if watt_hours < 9.95 => format!("{watt_hours:.1} Wh"),
        watt_hours if watt_hours < 999.5 => format!("{watt_hours:.0} Wh"),
        watt_hours => format!("{:.1} kWh", watt_hours / 1000.0),
    };
    let power = usage.mean_watts.map(|watts| format!(" at {watts:.0} W"));
    Some(energy + &power.unwrap_or_default())
}
