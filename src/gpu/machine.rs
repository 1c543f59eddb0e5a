//! Finds GPUs by name, on a driver that is started once, and only if it is needed.

use std::io;
use std::sync::OnceLock;

use super::{Device, Driver, DriverError, GpuRef, GpuUuid, Hardware, PciId, if_supported};
use crate::mode::Mode;
use crate::worker;

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("the NVIDIA driver is not usable: {0}")]
    Driver(DriverError),
    #[error("cannot open {name}: {cause}")]
    Open { name: GpuRef, cause: DriverError },
    #[error("{0} is the start of several GPUs' UUIDs")]
    Ambiguous(GpuUuid),
    #[error("cannot read the mode of {gpu}: {cause}")]
    Read { gpu: GpuUuid, cause: DriverError },
    #[error("cannot set {gpu} to {mode}: {cause}")]
    Set { gpu: GpuUuid, mode: Mode, cause: DriverError },
    #[error("{gpu} was set to {mode}, but reads back as {found}")]
    DidNotTake { gpu: GpuUuid, mode: Mode, found: Mode },
    /// Neither a refusal nor a fault: such a GPU is skipped with a notice.
    #[error("{gpu} cannot take a compute mode: {reason}")]
    Modeless { gpu: GpuUuid, reason: &'static str },
    #[error("cannot read the boot id: {0}")]
    BootId(io::Error),
}

const UNSUPPORTED: &str = "the card or its driver does not support it";

pub struct Machine {
    hardware: Box<dyn Hardware>,
    driver: OnceLock<Result<Box<dyn Driver>, DriverError>>,
}

impl Machine {
    pub fn new(hardware: impl Hardware + 'static) -> Self {
        Self { hardware: Box::new(hardware), driver: OnceLock::new() }
    }

    pub fn boot_id(&self) -> Result<String, GpuError> {
        self.hardware.boot_id().map_err(GpuError::BootId)
    }

    /// Tells a node without NVIDIA GPUs (`false`) from one whose driver is broken (an error).
    /// The former may well have the library, from a system image that all nodes share.
    pub fn is_nvidia(&self) -> Result<bool, GpuError> {
        use DriverError::{NoLibrary, NotLoaded};
        match self.count() {
            Ok(0) | Err(GpuError::Driver(NoLibrary(_) | NotLoaded))
                if !self.hardware.has_nvidia_gpu() =>
            {
                Ok(false)
            }
            count => count.map(|_| true),
        }
    }

    pub fn count(&self) -> Result<u32, GpuError> {
        let driver = self.driver()?;
        let _waiting = worker::waiting_for("the NVIDIA driver");
        driver.count().map_err(GpuError::Driver)
    }

    /// The GPUs that a name stands for: one, but for `all`, and none for a MIG instance.
    pub fn find(&self, name: &GpuRef) -> Result<Vec<Gpu<'_>>, GpuError> {
        let gpu = match name {
            GpuRef::All => return (0..self.count()?).map(|index| self.at(index)).collect(),
            GpuRef::MigInstance(_) => return Ok(Vec::new()),
            GpuRef::Index(index) if *index < self.count()? => self.at(*index)?,
            GpuRef::Index(_) => return Err(not_opened(name, DriverError::NotFound)),
            GpuRef::Minor(minor) => self.search(name, *minor, |gpu| gpu.minor == Some(*minor))?,
            GpuRef::Pci(pci) => self.open(name, |driver| driver.by_pci(*pci))?,
            GpuRef::Uuid(start) => self.by_uuid(start)?,
        };
        log::debug!("{name} is {}", gpu.uuid);
        Ok(vec![gpu])
    }

    /// Opens a GPU from its record. NVML's own look-up by UUID wakes every GPU and fails if any
    /// is lost; one by PCI id concerns only the GPU in question.
    pub fn reopen(&self, uuid: &GpuUuid, pci: Option<PciId>) -> Result<Gpu<'_>, GpuError> {
        let name = GpuRef::Uuid(uuid.clone());
        match pci.map(|pci| self.open(&name, |driver| driver.by_pci(pci))) {
            Some(Ok(gpu)) if gpu.uuid == *uuid => Ok(gpu),
            Some(Err(error @ GpuError::Open { cause: DriverError::Lost, .. })) => Err(error),
            _ => self.search(&name, 0, |gpu| gpu.uuid == *uuid),
        }
    }

    pub fn at(&self, index: u32) -> Result<Gpu<'_>, GpuError> {
        self.open(&GpuRef::Index(index), |driver| driver.by_index(index))
    }

    fn by_uuid(&self, start: &GpuUuid) -> Result<Gpu<'_>, GpuError> {
        let is_match = |gpu: &Gpu| {
            let head = gpu.uuid.as_str().get(..start.as_str().len());
            head.is_some_and(|head| head.eq_ignore_ascii_case(start.as_str()))
        };
        let gpu = self.search(&GpuRef::Uuid(start.clone()), 0, is_match)?;
        if gpu.uuid.as_str().len() > start.as_str().len() {
            let mut all = (0..self.count()?).filter_map(|index| self.at(index).ok());
            if all.any(|other| is_match(&other) && other.uuid != gpu.uuid) {
                return Err(GpuError::Ambiguous(start.clone()));
            }
        }
        Ok(gpu)
    }

    /// Tries the likeliest index first, since each GPU opened may take seconds to wake. Other
    /// GPUs' troubles matter only when the one wanted may be among them.
    fn search(
        &self,
        name: &GpuRef,
        likeliest: u32,
        is_match: impl Fn(&Gpu) -> bool,
    ) -> Result<Gpu<'_>, GpuError> {
        let mut indexes: Vec<u32> = (0..self.count()?).collect();
        indexes.sort_by_key(|index| *index != likeliest);
        let mut trouble = None;
        for index in indexes {
            match self.at(index) {
                Ok(gpu) if is_match(&gpu) => return Ok(gpu),
                Ok(_) => {}
                Err(error) => trouble = trouble.or(Some(error)),
            }
        }
        let cause = trouble.map_or(DriverError::NotFound, |error| {
            DriverError::Other(format!("it is not among the GPUs that answer ({error})"))
        });
        Err(not_opened(name, cause))
    }

    fn open<'m>(
        &'m self,
        name: &GpuRef,
        look_up: impl FnOnce(&'m dyn Driver) -> Result<Box<dyn Device + 'm>, DriverError>,
    ) -> Result<Gpu<'m>, GpuError> {
        let driver = self.driver()?;
        let _waiting = worker::waiting_for(name);
        look_up(driver).and_then(Gpu::identify).map_err(|cause| not_opened(name, cause))
    }

    fn driver(&self) -> Result<&dyn Driver, GpuError> {
        let started = self.driver.get_or_init(|| {
            let _waiting = worker::waiting_for("the NVIDIA driver");
            self.hardware.start_driver()
        });
        started.as_deref().map_err(|error| GpuError::Driver(error.clone()))
    }
}

fn not_opened(name: &GpuRef, cause: DriverError) -> GpuError {
    GpuError::Open { name: name.clone(), cause }
}

/// What a scheduler's adapter may learn of the node, to work out what its GPU numbers mean.
pub trait Inventory {
    fn survey(&self) -> Result<Survey, GpuError>;
}

pub struct Survey {
    /// In NVML's order, with `None` for a GPU that does not answer.
    pub cards: Vec<Option<Card>>,
    /// A device cgroup hides some GPUs, so that NVML's indexes may not be the node's.
    pub confined: bool,
}

pub struct Card {
    pub minor: u32,
    pub name: String,
    /// Their names. Empty unless the GPU is in MIG mode.
    pub mig_instances: Vec<String>,
}

impl Inventory for Machine {
    fn survey(&self) -> Result<Survey, GpuError> {
        let mut survey = Survey { cards: Vec::new(), confined: self.hardware.hides_gpus() };
        for index in 0..self.count()? {
            let gpu = self.at(index);
            // Some drivers leave a hidden GPU out of the count, and others refuse to open it.
            survey.confined |=
                matches!(gpu, Err(GpuError::Open { cause: DriverError::NoPermission, .. }));
            survey.cards.push(gpu.ok().and_then(|gpu| gpu.card()));
        }
        Ok(survey)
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
    fn identify(device: Box<dyn Device + 'm>) -> Result<Self, DriverError> {
        let uuid = GpuUuid::try_from(device.uuid()?)
            .map_err(|_| DriverError::Other("its UUID is malformed".to_owned()))?;
        let pci = if_supported(device.pci())?.and_then(|id| id.parse().ok());
        let minor = if_supported(device.minor())?;
        Ok(Self { uuid, pci, minor, device })
    }

    pub fn name(&self) -> Option<String> {
        let _waiting = worker::waiting_for(&self.uuid);
        self.device.name().ok()
    }

    pub fn is_in_mig_mode(&self) -> Result<bool, GpuError> {
        let _waiting = worker::waiting_for(&self.uuid);
        let enabled = if_supported(self.device.mig_enabled());
        Ok(enabled.map_err(|cause| GpuError::Read { gpu: self.uuid.clone(), cause })? == Some(true))
    }

    fn card(&self) -> Option<Card> {
        let mut mig_instances = Vec::new();
        if self.is_in_mig_mode().ok()? {
            let _waiting = worker::waiting_for(&self.uuid);
            mig_instances = self.device.mig_instances().ok()?;
        }
        Some(Card { minor: self.minor?, name: self.name()?, mig_instances })
    }

    pub fn mode(&self) -> Result<Mode, GpuError> {
        if self.is_in_mig_mode()? {
            return Err(GpuError::Modeless { gpu: self.uuid.clone(), reason: "it is in MIG mode" });
        }
        self.read_mode()
    }

    fn read_mode(&self) -> Result<Mode, GpuError> {
        let _waiting = worker::waiting_for(&self.uuid);
        let gpu = self.uuid.clone();
        self.device.mode().map_err(|cause| match cause {
            DriverError::NotSupported => GpuError::Modeless { gpu, reason: UNSUPPORTED },
            cause => GpuError::Read { gpu, cause },
        })
    }

    /// Takes the GPU from the mode it is in to another, and reads that back. Sets nothing if
    /// they are the same.
    pub fn change_mode(&mut self, from: Mode, mode: Mode) -> Result<(), GpuError> {
        if from == mode {
            return Ok(());
        }
        let gpu = self.uuid.clone();
        let waiting = worker::waiting_for(&gpu);
        match self.device.set_mode(mode) {
            Ok(()) => drop(waiting),
            Err(DriverError::NotSupported) => {
                return Err(GpuError::Modeless { gpu, reason: UNSUPPORTED });
            }
            Err(cause) => return Err(GpuError::Set { gpu, mode, cause }),
        }
        match self.read_mode()? {
            found if found == mode => Ok(()),
            found => Err(GpuError::DidNotTake { gpu, mode, found }),
        }
    }
}
