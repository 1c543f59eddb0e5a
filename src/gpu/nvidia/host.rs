//! The backend for a real node, with NVIDIA's driver.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{library, nvml, procfs};
use crate::gpu::kernel::{hexadecimal, is_barred};
use crate::gpu::{Backend, Driver, DriverError, KernelCard};
use crate::os::files::entries;

const PROCFS: &str = "/proc/driver/nvidia";
const DRIVER: &str = "/sys/bus/pci/drivers/nvidia";
const NVIDIA_VENDOR: u32 = 0x10de;
/// The PCI class of display controllers. NVIDIA also makes bridges and switches.
const DISPLAY_CLASS: u32 = 0x03;

pub struct NvidiaBackend {
    pub nvml_library: PathBuf,
}

impl Backend for NvidiaBackend {
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError> {
        library::load(&self.nvml_library, nvml::start)
    }

    fn has_gpu(&self) -> bool {
        let is_gpu = |device: PathBuf| {
            hexadecimal(&device.join("vendor")).is_some_and(|vendor| is_gpu(vendor, &device))
        };
        // A card that has dropped off the bus still leaves its device file.
        device_files().next().is_some() || entries("/sys/bus/pci/devices").any(is_gpu)
    }

    fn has_driver_library(&self) -> bool {
        !matches!(library::load(&self.nvml_library, |_| Ok(())), Err(DriverError::NoLibrary(_)))
    }

    fn gpus_in_kernel(&self) -> usize {
        // This is the lower of two counts, since either alone may be too high: a container sees
        // the host's /sys, and sites make spare device files.
        let bound = entries(DRIVER).filter(|entry| entry.join("vendor").exists());
        device_files().take(bound.count()).count()
    }

    fn kernel_cards(&self) -> Vec<KernelCard> {
        procfs::read(Path::new(PROCFS))
    }

    fn hides_gpus(&self) -> bool {
        device_files().any(|file| is_barred(&file))
    }

    /// Each load makes the folder anew, and sysfs gives no two folders the same inode.
    fn driver_load(&self) -> Option<u64> {
        Some(fs::metadata("/sys/module/nvidia").ok()?.ino())
    }

    fn kernel_module(&self) -> Result<String, DriverError> {
        match fs::read_to_string(Path::new(PROCFS).join("version")) {
            Ok(text) => Ok(procfs::module_version(&text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(DriverError::NotLoaded),
            Err(error) => Err(DriverError::Other(error.to_string())),
        }
    }

    fn library_name(&self) -> Result<String, DriverError> {
        library::load(&self.nvml_library, |path| Ok(library::public_name(path)))
    }
}

fn device_files() -> impl Iterator<Item = PathBuf> {
    // Most entries are of other devices, so only the names are looked at.
    let minor =
        |entry: &DirEntry| entry.file_name().to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok();
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    entries.filter(move |entry| minor(entry).is_some()).map(|entry| entry.path())
}

pub fn is_loaded() -> bool {
    Path::new(DRIVER).exists()
}

/// `device` is the folder of a PCI device from this `vendor`.
pub fn is_gpu(vendor: u32, device: &Path) -> bool {
    let class = || hexadecimal(&device.join("class"));
    vendor == NVIDIA_VENDOR && class().is_some_and(|class| class >> 16 == DISPLAY_CLASS)
}
