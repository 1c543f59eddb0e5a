//! NVML's return codes, and what they mean to gpumode.

use nvml_wrapper_sys::bindings as header;

use crate::gpu::DriverError;

/// A value of `nvmlReturn_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure(u32);

impl Failure {
    const INVALID_ARGUMENT: Self = Self(header::nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT);
    const NOT_SUPPORTED: Self = Self(header::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED);
    const NO_PERMISSION: Self = Self(header::nvmlReturn_enum_NVML_ERROR_NO_PERMISSION);
    pub const NOT_FOUND: Self = Self(header::nvmlReturn_enum_NVML_ERROR_NOT_FOUND);
    pub const INSUFFICIENT_SIZE: Self = Self(header::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE);
    const INSUFFICIENT_POWER: Self = Self(header::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_POWER);
    const DRIVER_NOT_LOADED: Self = Self(header::nvmlReturn_enum_NVML_ERROR_DRIVER_NOT_LOADED);
    pub const TIMEOUT: Self = Self(header::nvmlReturn_enum_NVML_ERROR_TIMEOUT);
    const IRQ_ISSUE: Self = Self(header::nvmlReturn_enum_NVML_ERROR_IRQ_ISSUE);
    const LIBRARY_NOT_FOUND: Self = Self(header::nvmlReturn_enum_NVML_ERROR_LIBRARY_NOT_FOUND);
    pub const FUNCTION_NOT_FOUND: Self =
        Self(header::nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND);
    const CORRUPTED_INFOROM: Self = Self(header::nvmlReturn_enum_NVML_ERROR_CORRUPTED_INFOROM);
    const GPU_IS_LOST: Self = Self(header::nvmlReturn_enum_NVML_ERROR_GPU_IS_LOST);
    const RESET_REQUIRED: Self = Self(header::nvmlReturn_enum_NVML_ERROR_RESET_REQUIRED);
    const OPERATING_SYSTEM: Self = Self(header::nvmlReturn_enum_NVML_ERROR_OPERATING_SYSTEM);
    const LIB_RM_VERSION_MISMATCH: Self =
        Self(header::nvmlReturn_enum_NVML_ERROR_LIB_RM_VERSION_MISMATCH);
    const IN_USE: Self = Self(header::nvmlReturn_enum_NVML_ERROR_IN_USE);
    const MEMORY: Self = Self(header::nvmlReturn_enum_NVML_ERROR_MEMORY);
    pub const ARGUMENT_VERSION_MISMATCH: Self =
        Self(header::nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    const DEPRECATED: Self = Self(header::nvmlReturn_enum_NVML_ERROR_DEPRECATED);
    const GPU_NOT_FOUND: Self = Self(header::nvmlReturn_enum_NVML_ERROR_GPU_NOT_FOUND);

    pub fn check(code: u32) -> Result<(), Self> {
        if code == header::nvmlReturn_enum_NVML_SUCCESS { Ok(()) } else { Err(Self(code)) }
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
