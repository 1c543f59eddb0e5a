//! The driver shows fewer GPUs than the site or the kernel counts. Hooks do not look at this, since
//! another job's GPU must not fail them.

use super::{Counts, Level, Look, Signal, SignalName, Symptom};

pub const SIGNAL: Signal = Signal {
    name: SignalName::GpuCount,
    default_level: Level::Fail,
    remedy: "check nvidia-smi, lspci and dmesg, and reboot",
    look: Look::AtNode(look),
};

fn look(Counts { shown, in_kernel, expected }: &Counts) -> Option<Symptom> {
    // A card that was gone at boot is missing from the kernel's count as well.
    let due = expected.unwrap_or(0).max(*in_kernel);
    (*shown < due).then(|| Symptom::grave(format!("the driver shows {shown} of {due} GPUs")))
}
