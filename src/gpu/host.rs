//! Chooses a node's backend, by the GPUs on its PCI bus.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Backend;
use super::amd::AmdBackend;
use super::kernel::hexadecimal;
use super::nvidia::{self, NvidiaBackend};
use super::simulator::{SimulatedNode, SimulatorError};
use crate::os::{files, trust};

/// A node without GPUs gets NVIDIA's backend, which then finds none.
pub fn real_backend(nvml_library: &Path) -> Arc<dyn Backend> {
    let root = Path::new("/");
    // Reading the bus takes a large server milliseconds, and its drivers mostly show the vendor.
    let is_plainly_nvidias = nvidia::is_loaded() && !AmdBackend::is_loaded(root);
    match (!is_plainly_nvidias).then(|| amd_backend(root)).flatten() {
        Some(amd) => Arc::new(amd),
        None => Arc::new(NvidiaBackend { nvml_library: nvml_library.to_owned() }),
    }
}

/// A folder with AMD's cards under `sys` stands for the root of the file system.
pub fn simulated_backend(folder: &Path) -> Result<Arc<dyn Backend>, SimulatorError> {
    trust::make_folder(folder, 0o755)?;
    Ok(match amd_backend(folder) {
        Some(amd) => Arc::new(amd),
        None => Arc::new(SimulatedNode::open(folder)?),
    })
}

/// A node with GPUs of both vendors is NVIDIA's.
fn amd_backend(root: &Path) -> Option<AmdBackend> {
    let with_vendor = |device: PathBuf| Some((hexadecimal(&device.join("vendor"))?, device));
    let devices = files::entries(root.join("sys/bus/pci/devices"));
    let bus = Vec::from_iter(devices.filter_map(with_vendor));
    let has_nvidia_gpu = || bus.iter().any(|(vendor, device)| nvidia::is_gpu(*vendor, device));
    AmdBackend::find(root, &bus).filter(|_| !has_nvidia_gpu())
}
