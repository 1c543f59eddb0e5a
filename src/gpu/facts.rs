//! The one description of a GPU, for schedulers' adapters, `status`, `doctor` and `features`.

use serde::{Deserialize, Serialize};

use super::mode::Mode;
use super::{
    DriverError, EccCounter, EccKind, Gpu, GpuError, GpuRef, GpuUuid, Inventory, KernelCard, PciId,
    Vendor,
};
use crate::os::parallel;

/// A field is `None` if the GPU or its driver does not report the value.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GpuFacts {
    pub index: Option<u32>,
    pub minor: Option<u32>,
    pub pci: Option<PciId>,
    pub uuid: Option<GpuUuid>,
    /// The name comes unchanged from the driver, so it is not safe to print.
    pub name: Option<String>,
    /// For a GPU in MIG mode, the profiles of its instances, such as `3g.40gb`.
    pub mig_profiles: Option<Vec<String>>,
    pub mode: Option<Mode>,
    pub power_milliwatts: Option<u32>,
    /// The size is rounded up, because the driver reserves a little memory.
    pub memory_gib: Option<u64>,
    pub compute_capability: Option<(u32, u32)>,
    pub is_persistent: Option<bool>,
    /// The number of errors since the driver was loaded or the counter was cleared.
    pub ecc_uncorrected: Option<u64>,
    /// The error that kept gpumode from reading the GPU.
    pub problem: Option<Problem>,
}

/// An error of the driver, in a form that the worker can send to its parent.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct Problem {
    pub text: String,
    pub remedy: String,
    /// A device cgroup keeps this process from the GPU. The GPU itself may be healthy.
    pub is_denial: bool,
    /// What the driver answered, if it did.
    pub cause: Option<DriverError>,
}

impl GpuFacts {
    /// Reads only the facts that a scheduler would have seen. Reading them wakes every GPU.
    pub fn identify_all(inventory: &Inventory) -> Result<Vec<Self>, GpuError> {
        let indexes = Vec::from_iter(0..inventory.count()?);
        Ok(parallel::map(&indexes, |index| Self::identify(inventory, *index)))
    }

    pub fn identify(inventory: &Inventory, index: u32) -> Self {
        Self::read_with(inventory, index, |_, _| Ok(()))
    }

    /// Reads the card, and passes it to `look` while it is open.
    pub fn read(inventory: &Inventory, index: u32, look: impl FnOnce(&Gpu)) -> Self {
        Self::read_with(inventory, index, |facts, gpu| facts.read_details(gpu).map(|()| look(gpu)))
    }

    /// Takes from the kernel the names of the cards that did not open. NVML orders cards by PCI id.
    pub fn name_silent_cards(cards: &mut [Self], kernel_cards: &[KernelCard]) {
        let is_silent = |known: &&KernelCard| cards.iter().all(|card| card.pci != Some(known.pci));
        let mut silent: Vec<&KernelCard> = kernel_cards.iter().filter(is_silent).collect();
        silent.sort_by_key(|known| known.pci);
        let nameless: Vec<&mut Self> =
            cards.iter_mut().filter(|card| card.uuid.is_none()).collect();
        if nameless.len() == silent.len() {
            for (card, known) in nameless.into_iter().zip(silent) {
                (card.pci, card.minor, card.uuid) =
                    (Some(known.pci), Some(known.minor), known.uuid.clone());
            }
        }
    }

    fn read_with(
        inventory: &Inventory,
        index: u32,
        read_more: impl FnOnce(&mut Self, &Gpu) -> Result<(), GpuError>,
    ) -> Self {
        let mut facts = Self { index: Some(index), ..Self::default() };
        let read = inventory.at(index).and_then(|gpu| {
            facts.read_identity(&gpu)?;
            read_more(&mut facts, &gpu)
        });
        Self { problem: read.err().map(|error| Problem::of(&error, inventory.vendor())), ..facts }
    }

    fn read_identity(&mut self, gpu: &Gpu) -> Result<(), GpuError> {
        (self.uuid, self.minor, self.pci) = (Some(gpu.uuid.clone()), gpu.minor, gpu.pci);
        self.name = gpu.read("name", |device| device.name())?;
        if gpu.is_in_mig_mode()? {
            // An instance's name ends in its profile.
            let profile =
                |name: &String| name.rsplit(' ').next().unwrap_or_default().to_lowercase();
            let instances = gpu.read("MIG instances", |device| device.mig_instances())?;
            self.mig_profiles = Some(instances.iter().flatten().map(profile).collect());
        }
        Ok(())
    }

    fn read_details(&mut self, gpu: &Gpu) -> Result<(), GpuError> {
        self.power_milliwatts = gpu.read_if_possible(|device| device.power_limit());
        let memory = gpu.read_if_possible(|device| device.memory_bytes());
        self.memory_gib = memory.map(|bytes| bytes.div_ceil(1 << 30));
        self.compute_capability = gpu.read_if_possible(|device| device.compute_capability());
        self.is_persistent = gpu.read_if_possible(|device| device.is_persistent());
        self.ecc_uncorrected = gpu.read_if_possible(|device| {
            device.ecc_errors(EccKind::Uncorrected, EccCounter::Volatile)
        });
        if !self.is_in_mig_mode() {
            self.mode = gpu.read("mode", |device| device.mode())?;
        }
        Ok(())
    }

    /// Whether the card lacks a compute mode, though its vendor's cards have one.
    pub fn lacks_mode(&self) -> bool {
        self.mode.is_none() && Vendor::of_card(self.minor).has_modes()
    }

    pub fn is_in_mig_mode(&self) -> bool {
        self.mig_profiles.is_some()
    }

    pub fn is_denied(&self) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.is_denial)
    }

    pub fn has_name(&self, name: &GpuRef) -> bool {
        match name {
            GpuRef::All => true,
            GpuRef::Index(index) => self.index == Some(*index),
            GpuRef::Minor(minor) => self.minor == Some(*minor),
            GpuRef::Pci(pci) => self.pci == Some(*pci),
            GpuRef::Uuid(start) => self.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(start)),
            GpuRef::MigInstance(_) => false,
        }
    }
}

impl Problem {
    pub fn of(error: &GpuError, vendor: Vendor) -> Self {
        let remedy = match error.cause() {
            Some(DriverError::NoLibrary(_)) => {
                "install the driver's libnvidia-ml.so.1 and run ldconfig, or set nvml_library"
            }
            Some(DriverError::UntrustedLibrary(_)) => "let only root change it and its folders",
            Some(DriverError::NotLoaded) => "modprobe nvidia; dmesg says why if that fails",
            Some(DriverError::NoAmdgpu) => "modprobe amdgpu; dmesg says why if that fails",
            Some(DriverError::VersionMismatch) => "reboot, to finish the driver's upgrade",
            Some(DriverError::NoPermission) => "run this as root, outside any job",
            Some(DriverError::Lost | DriverError::NeedsReset) => {
                "drain the node, then reset the GPU or reboot"
            }
            _ => &vendor.where_to_look(),
        };
        Self {
            text: error.to_string(),
            remedy: remedy.to_owned(),
            is_denial: error.is_denial(),
            cause: error.cause().cloned(),
        }
    }
}
