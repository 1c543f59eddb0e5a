//! What the kernel says of any vendor's GPU.

use std::fs;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// Reads one of a PCI device's ids, such as `0x10de`.
pub fn hexadecimal(file: &Path) -> Option<u32> {
    u32::from_str_radix(fs::read_to_string(file).ok()?.trim().strip_prefix("0x")?, 16).ok()
}

/// Only a device cgroup answers EPERM. Unlike open, access does not wake the GPU.
pub fn is_barred(device_file: &Path) -> bool {
    access(device_file, AccessFlags::R_OK) == Err(Errno::EPERM)
}
