//! The driver, and each GPU as far as it can be tried without changing it.

use super::Findings;
use super::cards::Card;
use crate::gpu::{DriverError, GpuError, Inventory, Machine};
use crate::parallel;

pub fn examine(machine: &Machine, expected: Option<usize>, findings: &Findings) {
    if let Err(error) = examine_driver(machine, findings) {
        return findings.error(&error, remedy(&error));
    }
    let found = machine.count().unwrap_or(0) as usize;
    if let Some(expected) = expected.filter(|expected| found < *expected && !machine.is_confined())
    {
        findings.error(
            format!("expected_gpus is {expected}, but the driver counts {found}"),
            "look for the others with lspci and dmesg, or mend that setting",
        );
    }
}

fn examine_driver(machine: &Machine, findings: &Findings) -> Result<(), GpuError> {
    if !machine.is_nvidia()? {
        findings.note(
            "this node has no NVIDIA GPU, so the hooks do nothing here; if it should have one, \
             check lspci, the driver and nvml_library",
        );
        findings.no_cards();
        return Ok(());
    }
    let indexes: Vec<u32> = (0..machine.count()?).collect();
    let version = machine.driver_version().unwrap_or_else(|_| "of unknown version".to_owned());
    findings.ok(format!("driver {version} answers, and counts {} GPUs", indexes.len()));

    let mut is_confined = machine.is_confined();
    let (mut cards, mut forgetful) = (Vec::new(), Vec::new());
    for (index, read) in indexes.iter().zip(parallel::map(&indexes, |at| read(machine, *at))) {
        match read {
            Ok(Reading { card, is_persistent, modeless }) => {
                modeless.into_iter().for_each(|why| findings.note(format!("{why}; jobs skip it")));
                forgetful.extend((is_persistent == Some(false)).then(|| index.to_string()));
                cards.push((card, is_persistent));
            }
            Err(error) if error.is_denial() => is_confined = true,
            Err(error) => {
                findings.error(&error, remedy(&error));
                cards.push((Card { index: Some(*index), ..Card::default() }, None));
            }
        }
    }
    if !forgetful.is_empty() {
        findings.warning(
            format!(
                "persistence mode is off on GPU {}: each takes seconds to wake, and may forget its \
                 mode while idle",
                forgetful.join(", ")
            ),
            "systemctl enable --now nvidia-persistenced, or until the next boot: nvidia-smi -pm 1",
        );
    } else if cards.iter().any(|(_, is_persistent)| is_persistent.is_some()) {
        findings.ok("persistence mode is on");
    }

    if is_confined {
        findings.warning(
            "some GPUs are closed to this process, so the scheduler's numbers are not shown",
            "run doctor as root, outside any job",
        );
    } else if machine.has_uncounted_gpu()? {
        findings.error(
            "NVML counts fewer GPUs than the kernel, so its indexes have shifted",
            "look for the lost GPU in dmesg (Xid 79), and reboot the node",
        );
    } else {
        cards.into_iter().for_each(|(card, _)| findings.card(card));
    }
    Ok(())
}

struct Reading {
    card: Card,
    is_persistent: Option<bool>,
    /// Why it cannot take a mode.
    modeless: Option<String>,
}

fn read(machine: &Machine, index: u32) -> Result<Reading, GpuError> {
    let gpu = machine.at(index)?;
    let mig = gpu.is_in_mig_mode()?;
    let reason = match mig {
        true => Some("it is in MIG mode"),
        false => gpu
            .read("mode", |device| device.mode())?
            .is_none()
            .then_some("the card or its driver does not support it"),
    };
    let modeless =
        reason.map(|reason| format!("{} cannot take a compute mode: {reason}", gpu.uuid));
    let card = Card {
        index: Some(index),
        minor: gpu.minor,
        pci: gpu.pci,
        uuid: Some(gpu.uuid.clone()),
        name: gpu.name(),
        mig,
    };
    let is_persistent = gpu.read("persistence mode", |device| device.is_persistent())?;
    Ok(Reading { card, is_persistent, modeless })
}

fn remedy(error: &GpuError) -> &'static str {
    let cause = match error {
        GpuError::Driver(cause) | GpuError::Open { cause, .. } | GpuError::Read { cause, .. } => {
            Some(cause)
        }
        _ => None,
    };
    match cause {
        Some(DriverError::NoLibrary(_)) => {
            "install the driver's libnvidia-ml.so.1 and run ldconfig, or set nvml_library"
        }
        Some(DriverError::UntrustedLibrary(_)) => "let only root change it and its folders",
        Some(DriverError::NotLoaded) => "modprobe nvidia; dmesg says why if that fails",
        Some(DriverError::VersionMismatch) => "reboot, to finish the driver's upgrade",
        Some(DriverError::NoPermission) => "run doctor as root, outside any job",
        Some(DriverError::Lost) => "drain the node, then reset the GPU or reboot",
        _ => "see what nvidia-smi and dmesg say",
    }
}
