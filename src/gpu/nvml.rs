//! NVIDIA's driver, through NVML.

use std::error::Error;
use std::path::Path;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::error::NvmlError;

use super::{Device, Driver, DriverError, PciId};
use crate::mode::Mode;

// Return codes that are newer than nvml-wrapper.
const DEPRECATED: u32 = 26;
const GPU_NOT_FOUND: u32 = 28;

pub fn start(library: &Path) -> Result<Box<dyn Driver>, DriverError> {
    Ok(Box::new(Nvml::builder().lib_path(library.as_os_str()).init()?))
}

impl Driver for Nvml {
    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.device_count()?)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(self.device_by_index(index)?))
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        Ok(Box::new(self.device_by_pci_bus_id(pci.to_string())?))
    }
}

impl Device for nvml_wrapper::Device<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(self.uuid()?)
    }

    fn pci(&self) -> Result<String, DriverError> {
        Ok(self.pci_info()?.bus_id)
    }

    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.minor_number()?)
    }

    fn name(&self) -> Result<String, DriverError> {
        Ok(self.name()?)
    }

    fn mig_enabled(&self) -> Result<bool, DriverError> {
        Ok(self.mig_mode()?.current != 0)
    }

    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        // The count is the most there could be. Like Slurm, stop at the first gap.
        (0..self.mig_device_count()?)
            .map_while(|index| self.mig_device_by_index(index).ok())
            .map(|instance| Ok(instance.name()?))
            .collect()
    }

    fn mode(&self) -> Result<Mode, DriverError> {
        Ok(match self.compute_mode()? {
            ComputeMode::Default => Mode::Shared,
            ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread => Mode::Exclusive,
            ComputeMode::Prohibited => Mode::Prohibited,
        })
    }

    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError> {
        Ok(self.set_compute_mode(match mode {
            Mode::Shared => ComputeMode::Default,
            Mode::Exclusive => ComputeMode::ExclusiveProcess,
            Mode::Prohibited => ComputeMode::Prohibited,
        })?)
    }
}

impl From<NvmlError> for DriverError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(error) => Self::NoLibrary(
                error.source().map_or_else(|| error.to_string(), ToString::to_string),
            ),
            NvmlError::LibraryNotFound => Self::NoLibrary(error.to_string()),
            NvmlError::DriverNotLoaded => Self::NotLoaded,
            NvmlError::LibRmVersionMismatch => Self::VersionMismatch,
            NvmlError::NotSupported
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::UnexpectedVariant(DEPRECATED) => Self::NotSupported,
            NvmlError::NoPermission => Self::NoPermission,
            NvmlError::GpuLost | NvmlError::ResetRequired => Self::Lost,
            NvmlError::NotFound | NvmlError::UnexpectedVariant(GPU_NOT_FOUND) => Self::NotFound,
            other => Self::Other(format!("NVML: {other}")),
        }
    }
}
