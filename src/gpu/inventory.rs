//! Finds GPUs by name. The driver is started at most once, when it is first needed.

use std::sync::{Arc, OnceLock};

use super::{
    Backend, Driver, DriverError, Gpu, GpuError, GpuRef, GpuUuid, KernelCard, PciId, RenderNodes,
    Vendor,
};
use crate::os::worker;

pub struct Inventory {
    backend: Arc<dyn Backend>,
    driver: OnceLock<Result<Box<dyn Driver>, DriverError>>,
    kernel_cards: OnceLock<Vec<KernelCard>>,
    boot_id: OnceLock<String>,
    has_shifted_indexes: OnceLock<bool>,
    count: OnceLock<Result<u32, DriverError>>,
}

impl Inventory {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            driver: OnceLock::new(),
            kernel_cards: OnceLock::new(),
            boot_id: OnceLock::new(),
            has_shifted_indexes: OnceLock::new(),
            count: OnceLock::new(),
        }
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn vendor(&self) -> Vendor {
        self.backend.vendor()
    }

    pub fn render_nodes(&self) -> RenderNodes {
        self.backend.render_nodes()
    }

    pub fn boot_id(&self) -> Result<String, GpuError> {
        if let Some(id) = self.boot_id.get() {
            return Ok(id.clone());
        }
        let id = self.backend.boot_id().map_err(GpuError::BootId)?;
        Ok(self.boot_id.get_or_init(|| id).clone())
    }

    /// The seconds since the boot. A node that does not say counts as just booted.
    pub fn uptime(&self) -> f64 {
        self.backend.uptime().unwrap_or_default()
    }

    /// See [`Backend::driver_load`].
    pub fn driver_load(&self) -> Option<u64> {
        self.backend.driver_load()
    }

    pub fn count(&self) -> Result<u32, GpuError> {
        let driver = self.driver()?;
        let count = self.count.get_or_init(|| {
            let _waiting = worker::waiting_for(self.vendor().driver());
            driver.count()
        });
        count.clone().map_err(GpuError::Driver)
    }

    /// How many more GPUs the kernel has than NVML counts.
    pub fn uncounted(&self) -> Result<usize, GpuError> {
        Ok(self.backend.gpus_in_kernel().saturating_sub(self.count()? as usize))
    }

    /// The kernel's count of GPUs, or 0 if unknown. GPUs that a device cgroup hides count too.
    pub fn gpus_in_kernel(&self) -> usize {
        self.backend.gpus_in_kernel()
    }

    /// Returns `false` if the node plainly has no GPU. The driver is not started.
    pub fn may_have_gpus(&self) -> bool {
        self.backend.has_gpu() || self.backend.has_driver_library()
    }

    /// Tells a node without GPUs (`false`) from a node whose driver is broken (an error). A
    /// node without GPUs may still have the library, from a system image that all nodes share.
    pub fn has_gpus(&self) -> Result<bool, GpuError> {
        use DriverError::{NoLibrary, NotLoaded};
        match self.count() {
            Ok(0) | Err(GpuError::Driver(NoLibrary(_) | NotLoaded)) if !self.backend.has_gpu() => {
                Ok(false)
            }
            count => count.map(|_| true),
        }
    }

    /// Whether a device cgroup hides some GPUs, so that NVML's indexes may not be the node's.
    pub fn is_confined(&self) -> bool {
        self.backend.hides_gpus()
    }

    pub fn is_in_first_pid_namespace(&self) -> bool {
        self.backend.is_in_first_pid_namespace()
    }

    /// Returns the minor numbers in ascending order, if the kernel shows that all GPUs are of one
    /// model and have no MIG instances. No GPU is opened.
    pub fn identical_gpus(&self) -> Result<Option<Vec<u32>>, GpuError> {
        let listed = self.kernel_cards();
        let are_alike =
            listed.iter().all(|entry| entry.model == listed[0].model && !entry.has_mig_instances);
        let mut minors: Vec<u32> = listed.iter().map(|entry| entry.minor).collect();
        minors.sort_unstable();
        Ok((are_alike && !listed.is_empty() && listed.len() == self.count()? as usize)
            .then_some(minors))
    }

    pub fn driver_version(&self) -> Result<String, GpuError> {
        let driver = self.driver()?;
        let _waiting = worker::waiting_for(self.vendor().driver());
        driver.version().map_err(GpuError::Driver)
    }

    /// Replaces `all` with every GPU's index, and drops the names of MIG instances.
    pub fn expand(&self, names: &[GpuRef]) -> Result<Vec<GpuRef>, GpuError> {
        let mut expanded = Vec::new();
        for name in names {
            match name {
                GpuRef::All => expanded.extend((0..self.count()?).map(GpuRef::Index)),
                GpuRef::MigInstance(_) => {}
                name => expanded.push(name.clone()),
            }
        }
        Ok(expanded)
    }

    pub fn find(&self, name: &GpuRef) -> Result<Gpu<'_>, GpuError> {
        let gpu = match name {
            GpuRef::Index(index) if *index < self.count()? => self.at(*index)?,
            GpuRef::Index(_) | GpuRef::All | GpuRef::MigInstance(_) => {
                return Err(not_opened(name, DriverError::NotFound));
            }
            GpuRef::Minor(minor) => {
                let pci = self
                    .kernel_cards()
                    .iter()
                    .find(|entry| entry.minor == *minor)
                    .map(|entry| entry.pci);
                self.by_pci_or_search(name, pci, *minor, |gpu| gpu.minor == Some(*minor))?
            }
            GpuRef::Pci(pci) => self.by_pci(name, *pci)?,
            GpuRef::Uuid(start) => self.by_uuid(start)?,
        };
        log::debug!("{name} is {}", gpu.uuid);
        Ok(gpu)
    }

    /// Opens a GPU from its record. NVML's look-up by UUID wakes every GPU, and fails if any GPU is
    /// lost. A look-up by PCI id touches only the wanted GPU.
    pub fn reopen(&self, uuid: &GpuUuid, pci: Option<PciId>) -> Result<Gpu<'_>, GpuError> {
        self.by_pci_or_search(&GpuRef::Uuid(uuid.clone()), pci, 0, |gpu| gpu.uuid == *uuid)
    }

    pub fn kernel_cards(&self) -> &[KernelCard] {
        self.kernel_cards.get_or_init(|| {
            let _waiting = worker::waiting_for(self.vendor().driver());
            self.backend.kernel_cards()
        })
    }

    pub fn at(&self, index: u32) -> Result<Gpu<'_>, GpuError> {
        let mut gpu = self
            .open(&GpuRef::Index(index), |driver| Gpu::identify(driver.by_index(index)?, None))?;
        gpu.index = Some(index);
        Ok(gpu)
    }

    /// The card's index for a process that sees every GPU. Where a device cgroup or a vanished card
    /// has shifted the indexes, the kernel's list stands in, since NVML orders cards by PCI id.
    pub fn index_on_node(&self, gpu: &Gpu) -> Option<u32> {
        let has_shifted = || self.is_confined() || !matches!(self.uncounted(), Ok(0));
        if !self.has_shifted_indexes.get_or_init(has_shifted) {
            return gpu.index.or_else(|| gpu.read_if_possible(|device| device.index()));
        }
        let (listed, pci) = (self.kernel_cards(), gpu.pci?);
        let is_whole =
            listed.len() == self.gpus_in_kernel() && listed.iter().any(|card| card.pci == pci);
        is_whole.then(|| listed.iter().filter(|card| card.pci < pci).count() as u32)
    }

    fn by_uuid(&self, start: &GpuUuid) -> Result<Gpu<'_>, GpuError> {
        let is_match = |gpu: &Gpu| gpu.uuid.starts_with(start);
        let listed = self.kernel_cards();
        let may_match =
            |entry: &&KernelCard| entry.uuid.as_ref().is_none_or(|uuid| uuid.starts_with(start));
        let pci = listed
            .iter()
            .filter(may_match)
            .find(|entry| entry.uuid.is_some())
            .map(|entry| entry.pci);
        let gpu = self.by_pci_or_search(&GpuRef::Uuid(start.clone()), pci, 0, is_match)?;
        let is_only_one = pci.is_some() && listed.iter().filter(may_match).count() == 1;
        if gpu.uuid.as_str().len() > start.as_str().len() && !is_only_one {
            let mut all = (0..self.count()?).filter_map(|index| self.at(index).ok());
            if all.any(|other| is_match(&other) && other.uuid != gpu.uuid) {
                return Err(GpuError::Ambiguous(start.clone()));
            }
        }
        Ok(gpu)
    }

    fn by_pci_or_search(
        &self,
        name: &GpuRef,
        pci: Option<PciId>,
        likeliest_index: u32,
        is_match: impl Fn(&Gpu) -> bool,
    ) -> Result<Gpu<'_>, GpuError> {
        match pci.map(|pci| self.by_pci(name, pci)) {
            Some(Ok(gpu)) if is_match(&gpu) => Ok(gpu),
            Some(Err(
                error @ GpuError::Open {
                    cause: DriverError::Lost | DriverError::NeedsReset, ..
                },
            )) => Err(error),
            _ => self.search(name, likeliest_index, is_match),
        }
    }

    /// Tries the likeliest index first, since each GPU opened may take seconds to wake. An error
    /// from another index is reported only if no GPU matches.
    fn search(
        &self,
        name: &GpuRef,
        likeliest_index: u32,
        is_match: impl Fn(&Gpu) -> bool,
    ) -> Result<Gpu<'_>, GpuError> {
        let mut indexes: Vec<u32> = (0..self.count()?).collect();
        indexes.sort_by_key(|index| *index != likeliest_index);
        let mut first_error = None;
        for index in indexes {
            match self.at(index) {
                Ok(gpu) if is_match(&gpu) => return Ok(gpu),
                Ok(_) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let cause = first_error.map_or(DriverError::NotFound, |error| {
            DriverError::Other(format!("it is not among the GPUs that answer ({error})"))
        });
        Err(not_opened(name, cause))
    }

    fn by_pci(&self, name: &GpuRef, pci: PciId) -> Result<Gpu<'_>, GpuError> {
        self.open(name, |driver| Gpu::identify(driver.by_pci(pci)?, Some(pci)))
    }

    fn open<'a>(
        &'a self,
        name: &GpuRef,
        look_up: impl FnOnce(&'a dyn Driver) -> Result<Gpu<'a>, DriverError>,
    ) -> Result<Gpu<'a>, GpuError> {
        let driver = self.driver()?;
        let _waiting = worker::waiting_for(name);
        look_up(driver).map_err(|cause| not_opened(name, cause))
    }

    fn driver(&self) -> Result<&dyn Driver, GpuError> {
        let started = self.driver.get_or_init(|| {
            let _waiting = worker::waiting_for(self.vendor().driver());
            self.backend.start_driver()
        });
        started.as_deref().map_err(|error| GpuError::Driver(error.clone()))
    }
}

fn not_opened(name: &GpuRef, cause: DriverError) -> GpuError {
    GpuError::Open { name: name.clone(), cause }
}
