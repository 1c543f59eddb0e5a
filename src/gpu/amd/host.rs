//! The backend for a node with Instinct cards.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use super::device::{Amdgpu, name_of};
use super::model::Model;
use super::sysfs;
use super::topology::{Card, Entry, Topology, number_after, render_nodes_in};
use crate::gpu::{Backend, Driver, DriverError, KernelCard, PciId, RenderNodes, Vendor};
use crate::os::{files, host};

const DRIVER: &str = "sys/bus/pci/drivers/amdgpu";
const MODULE: &str = "sys/module/amdgpu";

pub struct AmdBackend {
    /// The folder that has `sys` and `dev`.
    root: PathBuf,
    /// In the order of their PCI ids, whether or not amdgpu has taken them.
    cards: Vec<Card>,
    /// Each worker reads this when it first needs it.
    topology: OnceLock<Topology>,
}

impl AmdBackend {
    /// `bus` has the vendor's id and the folder of each PCI device. Returns `None` without any card.
    pub fn find(root: &Path, bus: &[(u32, PathBuf)]) -> Option<Self> {
        let card = |(vendor, folder): &(u32, PathBuf)| {
            let (model, pci) = (Model::of(*vendor, folder)?, address_of(folder)?);
            is_for_this_host(folder).then(|| Card { pci, folder: folder.clone(), model })
        };
        let mut cards = Vec::from_iter(bus.iter().filter_map(card));
        cards.sort_by_key(|card| card.pci);
        (!cards.is_empty()).then(|| Self {
            root: root.to_owned(),
            cards,
            topology: OnceLock::new(),
        })
    }

    pub fn is_loaded(root: &Path) -> bool {
        root.join(DRIVER).exists()
    }

    fn topology(&self) -> &Topology {
        self.topology.get_or_init(|| Topology::read(&self.root, &self.cards))
    }
}

/// A card that another driver has, or a virtual function that none has, is for a virtual machine.
fn is_for_this_host(card: &Path) -> bool {
    match fs::read_link(card.join("driver")) {
        Ok(driver) => driver.ends_with("amdgpu"),
        Err(_) => !card.join("physfn").exists(),
    }
}

fn address_of(device: &Path) -> Option<PciId> {
    device.file_name()?.to_str()?.parse().ok()
}

impl Backend for AmdBackend {
    fn vendor(&self) -> Vendor {
        Vendor::Amd
    }

    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError> {
        // A command that lives long starts the driver for each request, and must see what has changed.
        match Topology::read(&self.root, &self.cards) {
            topology if topology.gpus.is_empty() => Err(DriverError::NoAmdgpu),
            topology => Ok(Box::new(Amdgpu::new(&self.root, topology, self.kernel_module()))),
        }
    }

    fn has_gpu(&self) -> bool {
        true
    }

    /// No library is needed, so none is missing.
    fn has_driver_library(&self) -> bool {
        true
    }

    /// A card that amdgpu has failed to start counts as one GPU.
    fn gpus_in_kernel(&self) -> usize {
        self.instinct_cards().values().map(Vec::len).sum()
    }

    fn kernel_cards(&self) -> Vec<KernelCard> {
        let describe = |gpu: &Entry| KernelCard {
            pci: gpu.pci,
            minor: gpu.minor,
            model: name_of(&gpu.card),
            uuid: Some(gpu.uuid.clone()),
            has_mig_instances: false,
        };
        self.topology().gpus.iter().map(describe).collect()
    }

    fn hides_gpus(&self) -> bool {
        let topology = self.topology();
        topology.has_hidden || topology.gpus.iter().any(|gpu| gpu.is_denied)
    }

    fn boot_id(&self) -> io::Result<String> {
        // A made-up tree need have no boot of its own.
        host::boot_id(&self.root).or_else(|_| host::boot_id("/".as_ref()))
    }

    /// Each load makes the folder anew, and sysfs gives no two folders the same inode.
    fn driver_load(&self) -> Option<u64> {
        Some(fs::metadata(self.root.join(MODULE)).ok()?.ino())
    }

    /// Only AMD's own build of the module has a version.
    fn kernel_module(&self) -> Result<String, DriverError> {
        let module = Some(self.root.join(MODULE)).filter(|module| module.exists());
        let version = sysfs::text(&module.ok_or(DriverError::NoAmdgpu)?.join("version"));
        Ok(version.map_or_else(|_| "amdgpu".to_owned(), |version| format!("amdgpu {version}")))
    }

    fn instinct_cards(&self) -> BTreeMap<PciId, Vec<PciId>> {
        let with_gpus = |card: &Card| {
            let gpus = self.topology().gpus.iter().map(|gpu| (gpu.card.pci, gpu.pci));
            let further = gpus.filter(|(own, gpu)| *own == card.pci && *gpu != card.pci);
            (card.pci, [card.pci].into_iter().chain(further.map(|(_, gpu)| gpu)).collect())
        };
        self.cards.iter().map(with_gpus).collect()
    }

    fn render_nodes(&self) -> RenderNodes {
        let Topology { gpus, by_runtime, .. } = self.topology();
        let all = render_nodes_in(self.root.join("sys/class/drm"));
        let driven = files::entries(self.root.join(DRIVER)).filter_map(|it| address_of(&it));
        let card_file = |gpu: &Entry| {
            let folder = self.root.join(format!("sys/class/drm/renderD{}/device/drm", gpu.minor));
            Some((files::entries(folder).find_map(|it| number_after("card", &it))?, gpu.minor))
        };
        RenderNodes {
            by_pci: gpus.iter().map(|gpu| gpu.minor).collect(),
            by_runtime: by_runtime.clone(),
            of_card_files: gpus.iter().filter_map(card_file).collect(),
            foreign: all.filter(|minor| gpus.iter().all(|gpu| gpu.minor != *minor)).collect(),
            other_amd_gpus: driven.filter(|pci| self.cards.iter().all(|it| it.pci != *pci)).count(),
            needs_rocm_6: self.cards.iter().any(|card| card.model == Model::Mi300OrLater),
        }
    }
}
