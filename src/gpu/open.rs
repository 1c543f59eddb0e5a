//! One open GPU, and what can go wrong with it.

use std::io;

use super::{Device, DriverError, GpuRef, GpuUuid, PciId, if_supported};
use crate::os::worker;

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("the NVIDIA driver is not usable: {0}")]
    Driver(DriverError),
    #[error("cannot open {name}: {cause}")]
    Open { name: GpuRef, cause: DriverError },
    #[error("{0} is the start of several GPUs' UUIDs")]
    Ambiguous(GpuUuid),
    #[error("cannot read the {what} of {gpu}: {cause}")]
    Read { what: &'static str, gpu: GpuUuid, cause: DriverError },
    #[error("cannot set {gpu} to {value}: {cause}")]
    Write { gpu: GpuUuid, value: String, cause: DriverError },
    #[error("cannot read the boot id: {0}")]
    BootId(io::Error),
}

impl GpuError {
    pub fn cause(&self) -> Option<&DriverError> {
        match self {
            Self::Driver(cause)
            | Self::Open { cause, .. }
            | Self::Read { cause, .. }
            | Self::Write { cause, .. } => Some(cause),
            Self::Ambiguous(_) | Self::BootId(_) => None,
        }
    }

    /// The driver works, and no one GPU has this name.
    pub fn is_unknown_name(&self) -> bool {
        matches!(self, Self::Open { cause: DriverError::NotFound, .. } | Self::Ambiguous(_))
    }

    /// Some drivers leave a GPU that a device cgroup hides out of their count, and others answer so.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Open { cause: DriverError::NoPermission, .. })
    }
}

/// An open GPU.
pub struct Gpu<'m> {
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
    pub minor: Option<u32>,
    device: Box<dyn Device + 'm>,
}

impl<'m> Gpu<'m> {
    pub(super) fn identify(device: Box<dyn Device + 'm>) -> Result<Self, DriverError> {
        let uuid = GpuUuid::try_from(device.uuid()?)
            .map_err(|_| DriverError::Other("its UUID is malformed".to_owned()))?;
        let pci = if_supported(device.pci())?.and_then(|id| id.parse().ok());
        let minor = if_supported(device.minor())?;
        Ok(Self { uuid, pci, minor, device })
    }

    /// Asks the driver for the thing that `what` names. `None` if the card or the driver lacks it.
    pub fn read<T>(
        &self,
        what: &'static str,
        ask: impl FnOnce(&dyn Device) -> Result<T, DriverError>,
    ) -> Result<Option<T>, GpuError> {
        let _waiting = worker::waiting_for(&self.uuid);
        if_supported(ask(&*self.device)).map_err(|cause| GpuError::Read {
            what,
            gpu: self.uuid.clone(),
            cause,
        })
    }

    /// For a value that the caller can do without. Any error gives `None`.
    pub fn read_if_possible<T>(
        &self,
        ask: impl FnOnce(&dyn Device) -> Result<T, DriverError>,
    ) -> Option<T> {
        self.read("value", ask).ok()?
    }

    /// The same for a change, which the caller must read back.
    pub fn write(
        &mut self,
        value: &dyn ToString,
        tell: impl FnOnce(&mut dyn Device) -> Result<(), DriverError>,
    ) -> Result<Option<()>, GpuError> {
        let _waiting = worker::waiting_for(&self.uuid);
        if_supported(tell(&mut *self.device)).map_err(|cause| GpuError::Write {
            gpu: self.uuid.clone(),
            value: value.to_string(),
            cause,
        })
    }

    pub fn is_in_mig_mode(&self) -> Result<bool, GpuError> {
        Ok(self.read("MIG mode", |device| device.mig_enabled())? == Some(true))
    }
}
