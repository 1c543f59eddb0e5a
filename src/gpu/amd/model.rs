//! Tells an Instinct card from AMD's other chips, which are no job's GPUs.

use std::path::Path;

use crate::gpu::kernel::hexadecimal;

const AMD: u32 = 0x1002;
/// Instinct cards are of this PCI class from the MI300 on. Display chips are not.
const ACCELERATOR: u32 = 0x12_0000;

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    Mi100,
    Mi210,
    /// Each half of an MI250 or an MI250X is a PCI device.
    HalfOfMi250,
    Mi300OrLater,
}

impl Model {
    /// `device` is the folder of a PCI device from this `vendor`.
    pub fn of(vendor: u32, device: &Path) -> Option<Self> {
        if vendor != AMD {
            return None;
        }
        match hexadecimal(&device.join("device"))? {
            0x7388 | 0x738c | 0x738e | 0x7390 => Some(Self::Mi100),
            0x740f | 0x7410 => Some(Self::Mi210),
            0x7408 | 0x740c => Some(Self::HalfOfMi250),
            0x74a0..=0x74bf => Some(Self::Mi300OrLater),
            _ => (hexadecimal(&device.join("class"))? == ACCELERATOR).then_some(Self::Mi300OrLater),
        }
    }

    /// The name of a card that has none in its own memory.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mi100 => "AMD Instinct MI100",
            Self::Mi210 => "AMD Instinct MI210",
            Self::HalfOfMi250 => "AMD Instinct MI250",
            Self::Mi300OrLater => "AMD Instinct",
        }
    }
}
