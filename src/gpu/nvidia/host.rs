//! The backend for a real node, with NVIDIA's driver.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::{library, nvml, procfs};
use crate::gpu::{Backend, Driver, DriverError, KernelCard};

const PROCFS: &str = "/proc/driver/nvidia";
const NVIDIA_VENDOR: &str = "0x10de";
/// The PCI class of display controllers. NVIDIA also makes bridges and switches.
const DISPLAY_CLASS: &str = "0x03";
/// The kernel gives its first PID namespace this fixed inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct NvidiaBackend {
    pub nvml_library: PathBuf,
}

impl Backend for NvidiaBackend {
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError> {
        library::load(&self.nvml_library, nvml::start)
    }

    fn has_gpu(&self) -> bool {
        let is_gpu = |device: PathBuf| {
            let starts_with = |file, prefix| {
                fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(prefix))
            };
            starts_with("vendor", NVIDIA_VENDOR) && starts_with("class", DISPLAY_CLASS)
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
        let bound =
            entries("/sys/bus/pci/drivers/nvidia").filter(|entry| entry.join("vendor").exists());
        device_files().take(bound.count()).count()
    }

    fn kernel_cards(&self) -> Vec<KernelCard> {
        procfs::read(Path::new(PROCFS))
    }

    fn hides_gpus(&self) -> bool {
        device_files().any(|file| is_barred(&file))
    }

    fn is_in_first_pid_namespace(&self) -> bool {
        fs::metadata("/proc/self/ns/pid").is_ok_and(|own| own.ino() == FIRST_PID_NAMESPACE)
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
    }

    fn uptime(&self) -> io::Result<f64> {
        crate::os::host::uptime()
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

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Only a device cgroup answers EPERM. Unlike open, access does not wake the GPU.
pub fn is_barred(device_file: &Path) -> bool {
    access(device_file, AccessFlags::R_OK) == Err(Errno::EPERM)
}
