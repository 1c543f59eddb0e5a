//! An open GPU, and the errors of opening, reading and changing a GPU.

use std::io;
use std::sync::OnceLock;
use std::thread;

use super::{
    CardId, Device, DriverError, Fields, GpuRef, GpuUuid, PciId, ProcessAccount, Slowdown,
    USUAL_SAMPLE_PERIOD, Vendor, if_supported,
};
use crate::os::worker::{self, Deadline};

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("{} is not usable: {}", driver_with(.0), .0)]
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

/// amdgpu has only one way not to start.
fn driver_with(error: &DriverError) -> &'static str {
    if *error == DriverError::NoAmdgpu { Vendor::Amd } else { Vendor::Nvidia }.driver()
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

    /// Whether the driver works, but the name matches no GPU or several GPUs.
    pub fn is_unknown_name(&self) -> bool {
        matches!(self, Self::Open { cause: DriverError::NotFound, .. } | Self::Ambiguous(_))
    }

    /// Whether a device cgroup denies the GPU. Some drivers omit such a GPU from the count instead.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Open { cause: DriverError::NoPermission, .. })
    }
}

/// Why nothing is known of the processes that have used a GPU.
#[derive(Clone, Copy)]
pub enum NoAccounts {
    Off,
    Unreadable,
}

pub struct Gpu<'a> {
    pub uuid: GpuUuid,
    pub pci: Option<PciId>,
    pub minor: Option<u32>,
    /// Set if the GPU was opened by its index.
    pub(super) index: Option<u32>,
    device: Box<dyn Device + 'a>,
    fields: OnceLock<Fields>,
    slowdown: OnceLock<Result<Slowdown, DriverError>>,
    process_accounts: OnceLock<Result<Vec<ProcessAccount>, NoAccounts>>,
}

impl<'a> Gpu<'a> {
    /// `pci` is the id by which the device was looked up, if it was.
    pub(super) fn identify(
        device: Box<dyn Device + 'a>,
        pci: Option<PciId>,
    ) -> Result<Self, DriverError> {
        let uuid = GpuUuid::try_from(device.uuid()?)
            .map_err(|_| DriverError::Other("its UUID is malformed".to_owned()))?;
        let pci = match pci {
            Some(pci) => Some(pci),
            None => if_supported(device.pci())?.and_then(|id| id.parse().ok()),
        };
        let minor = if_supported(device.minor())?;
        Ok(Self {
            uuid,
            pci,
            minor,
            index: None,
            device,
            fields: OnceLock::new(),
            slowdown: OnceLock::new(),
            process_accounts: OnceLock::new(),
        })
    }

    pub fn vendor(&self) -> Vendor {
        Vendor::of_card(self.minor)
    }

    /// Whether a job with the GPUs `minors` has every part of this GPU's card.
    pub fn is_whole_card_among(&self, minors: &[u32]) -> bool {
        let is_among = |all: Vec<u32>| all.iter().all(|minor| minors.contains(minor));
        self.ask(|device| device.part()).ok().is_none_or(|part| part.minors.is_some_and(is_among))
    }

    /// The minor number of the GPU that has the power limit of this GPU's card, if that is another GPU.
    pub fn holder_of_limit(&self) -> Option<u32> {
        let minors = self.read_if_possible(|device| device.part())?.minors?;
        minors.first().copied().filter(|first| Some(*first) != self.minor)
    }

    pub fn card(&self) -> CardId {
        CardId { uuid: self.uuid.clone(), pci: self.pci, minor: self.minor }
    }

    /// Returns the driver's answer as it is.
    pub fn ask<T>(
        &self,
        get: impl FnOnce(&dyn Device) -> Result<T, DriverError>,
    ) -> Result<T, DriverError> {
        let _waiting = worker::waiting_for(&self.uuid);
        get(&*self.device)
    }

    /// Reads the value that `what` names. Returns `None` if the GPU or the driver lacks the value.
    pub fn read<T>(
        &self,
        what: &'static str,
        get: impl FnOnce(&dyn Device) -> Result<T, DriverError>,
    ) -> Result<Option<T>, GpuError> {
        if_supported(self.ask(get)).map_err(|cause| GpuError::Read {
            what,
            gpu: self.uuid.clone(),
            cause,
        })
    }

    /// Reads a value that the caller can do without. Any error gives `None`.
    pub fn read_if_possible<T>(
        &self,
        get: impl FnOnce(&dyn Device) -> Result<T, DriverError>,
    ) -> Option<T> {
        self.ask(get).ok()
    }

    /// Sets a value, which the caller must read back. Returns `None` if the GPU or the driver lacks
    /// the setting.
    pub fn write(
        &mut self,
        value: &dyn ToString,
        set: impl FnOnce(&mut dyn Device) -> Result<(), DriverError>,
    ) -> Result<Option<()>, GpuError> {
        let _waiting = worker::waiting_for(&self.uuid);
        if_supported(set(&mut *self.device)).map_err(|cause| GpuError::Write {
            gpu: self.uuid.clone(),
            value: value.to_string(),
            cause,
        })
    }

    /// The fields as they were at the first call, so that health and usage share one reading.
    pub fn fields(&self) -> &Fields {
        self.fields
            .get_or_init(|| self.ask(|device| device.fields()).unwrap_or_else(Fields::failed))
    }

    /// The causes of a slowdown that two of the driver's samples show, since a change of clocks can
    /// look like a slowdown for a moment. Only the first call waits for the second sample.
    pub fn lasting_slowdown(&self, deadline: Deadline) -> Result<Slowdown, DriverError> {
        let read_twice = || {
            let first = self.ask(|device| device.slowdown())?;
            let pause = 2 * USUAL_SAMPLE_PERIOD;
            // A job's load can heat the card, and that must not make a hook run out of time.
            if first == Slowdown::default() || deadline.time_left() < 2 * pause {
                return Ok(Slowdown::default());
            }
            thread::sleep(pause);
            let second = self.ask(|device| device.slowdown())?;
            Ok(Slowdown {
                for_heat: first.for_heat && second.for_heat,
                for_power: first.for_power && second.for_power,
            })
        };
        self.slowdown.get_or_init(read_twice).clone()
    }

    /// The accounting records as they were at the first call, even if they have been erased since.
    pub fn process_accounts(&self) -> Result<&[ProcessAccount], NoAccounts> {
        self.process_accounts.get_or_init(|| self.read_accounts()).as_deref().map_err(|why| *why)
    }

    /// Call this before turning accounting on. Otherwise an epilog that has just turned it back on
    /// would take the empty list of records for an unused GPU.
    pub fn note_that_accounting_was_off(&self) {
        self.process_accounts.get_or_init(|| Err(NoAccounts::Off));
    }

    fn read_accounts(&self) -> Result<Vec<ProcessAccount>, NoAccounts> {
        let accounts = self.read_if_possible(|device| device.process_accounts());
        let accounts = accounts.ok_or(NoAccounts::Unreadable)?;
        // The driver gives an empty list both for an unused GPU and while accounting is off.
        match self.read_if_possible(|device| device.is_accounting()) {
            Some(true) => Ok(accounts),
            Some(false) => Err(NoAccounts::Off),
            None => Err(NoAccounts::Unreadable),
        }
    }

    pub fn is_in_mig_mode(&self) -> Result<bool, GpuError> {
        Ok(self.read("MIG mode", |device| device.mig_enabled())? == Some(true))
    }
}
