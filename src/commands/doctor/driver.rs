//! Examines the driver and each GPU, without changing any GPU.

use crate::gpu::Vendor;
use crate::node::survey::Cards;
use crate::os::output::or_dash;
use crate::os::text;
use crate::scheduler::examine::Findings;

pub fn examine(cards: &Cards, expected: Option<usize>, findings: &Findings) {
    let found = cards.gpus.len();
    match (&cards.problem, &cards.driver) {
        (Some(problem), _) => return findings.error(problem, &problem.remedy),
        (None, None) => findings.note(
            "this node has no NVIDIA GPU and no AMD Instinct GPU, so the hooks do nothing here; if it \
             should have one, check lspci, the driver and nvml_library",
        ),
        (None, Some(driver)) => {
            let version = driver.version.as_deref().unwrap_or("of unknown version");
            let gpus = text::counted(found, "GPU");
            findings.ok(format!("driver {version} answers, and counts {gpus}"));
        }
    }
    for gpu in cards.gpus.iter().filter(|gpu| gpu.lacks_mode() && gpu.problem.is_none()) {
        let reason = match gpu.is_in_mig_mode() {
            true => "it is in MIG mode",
            false => "the card or its driver does not support it",
        };
        let uuid = or_dash(gpu.uuid.as_ref());
        findings.note(format!("{uuid} cannot take a compute mode: {reason}; jobs skip it"));
    }
    examine_persistence(cards, findings);
    if cards.is_confined() {
        return findings.warning(
            "some GPUs are closed to this process, so the scheduler's numbers are not shown",
            "run doctor as root, outside any job",
        );
    }
    if cards.uncounted() > 0 {
        let (counter, sign) =
            (cards.vendor.counter(), if cards.vendor == Vendor::Nvidia { " (Xid 79)" } else { "" });
        findings.error(
            format!("{counter} counts fewer GPUs than the kernel, so its indexes have shifted"),
            format!("look for the lost GPU in dmesg{sign}, and reboot the node"),
        );
    }
    if let Some(expected) = expected.filter(|expected| found < *expected) {
        findings.error(
            format!("expected_gpus is {expected}, but the driver counts {found}"),
            "look for the others with lspci and dmesg, or mend that setting",
        );
    }
}

fn examine_persistence(cards: &Cards, findings: &Findings) {
    let not_persistent = cards.gpus.iter().filter(|gpu| gpu.is_persistent == Some(false));
    let indexes: Vec<String> = not_persistent.map(|gpu| or_dash(gpu.index)).collect();
    if !indexes.is_empty() {
        findings.warning(
            format!(
                "persistence mode is off on GPU {}: each takes seconds to wake, and may forget its \
                 mode while idle",
                indexes.join(", ")
            ),
            "systemctl enable --now nvidia-persistenced, or until the next boot: nvidia-smi -pm 1",
        );
    } else if cards.gpus.iter().any(|gpu| gpu.is_persistent.is_some()) {
        findings.ok("persistence mode is on");
    }
}
