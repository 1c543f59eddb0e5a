//! Lists the node's GPUs: each whole card, each half of an MI250, and each partition. None of the
//! files that this reads asks a card's firmware.

use std::fs;
use std::path::{Path, PathBuf};

use super::model::Model;
use super::sysfs;
use crate::gpu::kernel::is_barred;
use crate::gpu::{DriverError, GpuUuid, PciId, device_file};
use crate::os::files;

/// KFD is the part of amdgpu that runs programs.
pub const KFD: &str = "sys/class/kfd/kfd";

/// An Instinct card's PCI device.
#[derive(Clone)]
pub struct Card {
    pub pci: PciId,
    pub folder: PathBuf,
    pub model: Model,
}

pub struct Entry {
    pub card: Card,
    /// A partition has its number in place of the PCI function, as in amd-smi.
    pub pci: PciId,
    /// The N of /dev/dri/renderDN.
    pub minor: u32,
    pub uuid: GpuUuid,
    /// KFD's number for the GPU, unless KFD does not show it.
    pub gpu_id: Option<u32>,
    /// The card is split into partitions, or may be.
    pub is_partition: bool,
    /// ROCm knows the GPU by `uuid`.
    pub has_own_uuid: bool,
    pub is_denied: bool,
}

pub struct Topology {
    /// In the order of their PCI ids.
    pub gpus: Vec<Entry>,
    /// The minor numbers in the order in which ROCm numbers the GPUs. The list ends before any GPU that
    /// ROCm may or may not count, such as a display chip.
    pub by_runtime: Vec<u32>,
    /// A device cgroup hides some of KFD's GPUs.
    pub has_hidden: bool,
}

/// One of KFD's GPUs.
struct Node {
    gpu_id: u32,
    minor: u32,
    pci: PciId,
    unique_id: Option<u64>,
}

impl Topology {
    pub fn read(root: &Path, cards: &[Card]) -> Self {
        let nodes = read_nodes(root);
        let has_hidden = nodes.iter().any(|node| matches!(node, Err(DriverError::Busy)));
        let mut topology = Self { gpus: Vec::new(), by_runtime: Vec::new(), has_hidden };
        let readable = Vec::from_iter(nodes.iter().flatten());
        let with_minor = |card| Some((card, render_node_of(card)?));
        let cards = Vec::from_iter(cards.iter().filter_map(with_minor));
        for &(card, minor) in &cards {
            // Virtual functions differ only in their PCI functions too, but each is a device.
            let is_further = |node: &&Node| {
                node.pci.with_function(0) == card.pci && cards.iter().all(|it| it.1 != node.minor)
            };
            let first = readable.iter().copied().find(|node| node.minor == minor);
            let further = Vec::from_iter(readable.iter().copied().filter(is_further));
            topology.add_card(root, card, (minor, first), &further);
        }
        let is_served = |minor: &u32| topology.gpus.iter().any(|gpu| gpu.minor == *minor);
        let minors = nodes.iter().map_while(|node| Some(node.as_ref().ok()?.minor));
        topology.by_runtime = minors.take_while(is_served).collect();
        topology
    }

    /// The first partition keeps the card's names, so that a record outlasts a change of partitions.
    fn add_card(
        &mut self,
        root: &Path,
        card: &Card,
        (minor, first): (u32, Option<&Node>),
        further: &[&Node],
    ) {
        let may_be_split = || match sysfs::text(&card.folder.join("current_compute_partition")) {
            Ok(mode) => mode != "SPX",
            Err(error) => error != DriverError::NotSupported,
        };
        let is_partition = !further.is_empty() || (self.has_hidden && may_be_split());
        // Older kernels close the card's own file during a reset, and the card must keep its name.
        let written = sysfs::text(&card.folder.join("unique_id")).ok();
        let cards_id = written.and_then(|id| u64::from_str_radix(&id, 16).ok());
        let cards_id = cards_id.or(first.and_then(|node| node.unique_id));

        let further =
            further.iter().map(|node| (node.pci, node.minor, node.unique_id, Some(*node)));
        for (pci, minor, id, node) in
            [(card.pci, minor, cards_id, first)].into_iter().chain(further)
        {
            let is_free = |uuid: &GpuUuid| self.gpus.iter().all(|other| other.uuid != *uuid);
            let own_uuid = id.map(GpuUuid::of_unique_id).filter(is_free);
            self.gpus.push(Entry {
                card: card.clone(),
                pci,
                minor,
                has_own_uuid: own_uuid.is_some() && !is_partition,
                uuid: own_uuid.unwrap_or_else(|| GpuUuid::of_address(pci, cards_id)),
                gpu_id: node.map(|node| node.gpu_id),
                is_partition,
                is_denied: is_barred(&root.join(device_file(minor).trim_start_matches('/'))),
            });
        }
    }
}

/// The minor numbers of the render nodes in a folder.
pub fn render_nodes_in(folder: PathBuf) -> impl Iterator<Item = u32> {
    files::entries(folder).filter_map(|node| number_after("renderD", &node))
}

/// A card has its render node only while amdgpu drives it.
fn render_node_of(card: &Card) -> Option<u32> {
    render_nodes_in(card.folder.join("drm")).min()
}

pub fn number_after(prefix: &str, path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.parse().ok()
}

/// KFD's GPUs in its own order, without its CPUs. A device cgroup makes a GPU's files answer EPERM.
fn read_nodes(root: &Path) -> Vec<Result<Node, DriverError>> {
    let mut folders = Vec::from_iter(files::entries(root.join(KFD).join("topology/nodes")));
    folders.sort_by_key(|folder| number_after("", folder));
    folders.iter().filter_map(|folder| read_node(folder).transpose()).collect()
}

fn read_node(folder: &Path) -> Result<Option<Node>, DriverError> {
    let gpu_id @ 1.. = sysfs::number(&folder.join("gpu_id"))? else { return Ok(None) };
    let properties = fs::read_to_string(folder.join("properties")).unwrap_or_default();
    let number = |key| sysfs::value(&properties, key)?.parse::<u64>().ok();
    let node = || {
        Some(Node {
            gpu_id,
            minor: number("drm_render_minor")?.try_into().ok()?,
            pci: PciId::of_location(
                number("domain").unwrap_or(0).try_into().ok()?,
                number("location_id")?.try_into().ok()?,
            ),
            unique_id: number("unique_id").filter(|id| *id != 0),
        })
    };
    node().map(Some).ok_or(DriverError::NotSupported)
}
