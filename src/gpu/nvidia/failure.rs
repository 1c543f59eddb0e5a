//! NVML's return codes, and what they mean to gpumode.

use crate::gpu::DriverError;

/// A value of `nvmlReturn_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure(u32);

impl Failure {
    const INVALID_ARGUMENT: Self = Self(2);
    const NOT_SUPPORTED: Self = Self(3);
    const NO_PERMISSION: Self = Self(4);
    pub const NOT_FOUND: Self = Self(6);
    pub const INSUFFICIENT_SIZE: Self = Self(7);
    const INSUFFICIENT_POWER: Self = Self(8);
    const DRIVER_NOT_LOADED: Self = Self(9);
    pub const TIMEOUT: Self = Self(10);
    const IRQ_ISSUE: Self = Self(11);
    const LIBRARY_NOT_FOUND: Self = Self(12);
    pub const FUNCTION_NOT_FOUND: Self = Self(13);
    const CORRUPTED_INFOROM: Self = Self(14);
    const GPU_IS_LOST: Self = Self(15);
    const RESET_REQUIRED: Self = Self(16);
    const OPERATING_SYSTEM: Self = Self(17);
    const LIB_RM_VERSION_MISMATCH: Self = Self(18);
    const IN_USE: Self = Self(19);
    const MEMORY: Self = Self(20);
    pub const ARGUMENT_VERSION_MISMATCH: Self = Self(25);
    const DEPRECATED: Self = Self(26);
    const GPU_NOT_FOUND: Self = Self(28);

    pub fn check(code: u32) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }

    fn cause(self) -> &'static str {
        match self {
            Self::INSUFFICIENT_SIZE => "a list has outgrown its buffer",
            Self::INSUFFICIENT_POWER => "a card's power cables are not connected properly",
            Self::TIMEOUT => "the driver has timed out",
            Self::IRQ_ISSUE => "the kernel has trouble with a card's interrupts",
            Self::LIBRARY_NOT_FOUND => "a library that NVML needs cannot be loaded",
            Self::CORRUPTED_INFOROM => "a card's infoROM is corrupt",
            Self::OPERATING_SYSTEM => "the operating system blocks access to the card",
            Self::IN_USE => "the card is in use",
            Self::MEMORY => "memory has run out",
            _ => "the driver has failed",
        }
    }
}

impl From<Failure> for DriverError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::LIBRARY_NOT_FOUND => Self::NoLibrary(failure.cause().to_owned()),
            Failure::DRIVER_NOT_LOADED => Self::NotLoaded,
            Failure::LIB_RM_VERSION_MISMATCH => Self::VersionMismatch,
            Failure::NOT_SUPPORTED | Failure::FUNCTION_NOT_FOUND | Failure::DEPRECATED => {
                Self::NotSupported
            }
            Failure::INVALID_ARGUMENT => Self::BadValue,
            Failure::NO_PERMISSION => Self::NoPermission,
            Failure::GPU_IS_LOST | Failure::RESET_REQUIRED => Self::Lost,
            Failure::NOT_FOUND | Failure::GPU_NOT_FOUND => Self::NotFound,
            Failure(code) => Self::Other(format!("NVML: {} (error {code})", failure.cause())),
        }
    }
}
