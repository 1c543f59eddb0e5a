//! The driver shows fewer GPUs than the site or the kernel counts, or than the node has had. Hooks do
//! not look at this, since another job's GPU must not fail them.

use super::signal::{Remedy, Signal, Symptom};
use super::{Level, Need, SignalName};
use crate::gpu::Vendor;

pub const SIGNAL: Signal = Signal {
    name: SignalName::GpuCount,
    default_level: Level::Fail,
    remedy: Remedy("check nvidia-smi, lspci and dmesg, and reboot", None),
    look: None,
};

pub struct Counts {
    pub shown: usize,
    pub in_kernel: usize,
    pub expected: Option<usize>,
}

pub fn shortfall(
    Counts { shown, in_kernel, expected }: &Counts,
    vendor: Vendor,
) -> Option<Symptom> {
    // A card that was gone at boot is missing from the kernel's count as well.
    let due = expected.unwrap_or(0).max(*in_kernel);
    // Only the kernel's count shows that a reboot may help. The site's may just be wrong.
    let words = match vendor {
        Vendor::Nvidia => SIGNAL.remedy.0,
        Vendor::Amd => "check amd-smi, lspci and dmesg, and reboot",
    };
    let remedy = Some(Remedy(words, (shown < in_kernel).then_some(Need::Reset)));
    (*shown < due).then(|| Symptom {
        remedy,
        ..Symptom::grave(format!("the driver shows {shown} of {due} GPUs"))
    })
}

/// The symptom of a card that the node has had, and lacks now.
pub fn missing() -> Symptom {
    let remedy = Remedy(
        "look for it with lspci and dmesg, or run gpumode recover --forget on it if it is gone for good",
        None,
    );
    Symptom { remedy: Some(remedy), ..Symptom::mild("has been in this node, and is missing") }
}
