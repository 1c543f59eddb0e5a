//! Signals about a card's links: to the host, and to other cards.

use super::signal::{Card, Links, NOT_NOW, Remedy, Seen, Signal, Symptom};
use super::{Level, Need, SignalName};
use crate::gpu::{DriverError, Fabric, Gpu};

const MOST_LINKS: u32 = 18;
/// A card joins its fabric well within this time after a boot.
const SECONDS_TO_JOIN: f64 = 600.0;

/// The card has too few PCIe lanes. The link's speed is never judged, since an idle card drops to
/// generation 1.
pub const PCIE_WIDTH: Signal = Signal {
    name: SignalName::PcieWidth,
    default_level: Level::Warn,
    remedy: Remedy("reseat the card, or check its slot", None),
    look: Some(pcie_width),
};

fn pcie_width(card: &Card) -> Seen {
    // Some virtual machines show no lanes at all.
    let lanes @ 1.. = card.lanes.present.clone()? else { return NOT_NOW };
    let Some(symptom) = shortfall(&card.lanes, lanes, "PCIe lanes") else { return Ok(None) };
    // A link that saves power may drop lanes too.
    let may_sleep = card.lanes.configured.is_none()
        && card.gpu.ask(|device| device.is_pcie_asleep()) == Ok(true);
    if may_sleep { NOT_NOW } else { Ok(Some(symptom)) }
}

/// The card has too few active NVLinks. A healthy card without its bridge has every link down, so
/// only the site's number or the card's own past can show that.
pub const NVLINKS: Signal = Signal {
    name: SignalName::Nvlinks,
    default_level: Level::Fail,
    remedy: Remedy(
        "reset it, and if that does not help check its bridge or switch",
        Some(Need::Reset),
    ),
    look: Some(nvlinks),
};

fn nvlinks(card: &Card) -> Seen {
    let active = match card.nvlinks.present.clone() {
        // A card whose links have all failed to start shows none.
        Err(DriverError::NotSupported) if card.nvlinks.most_before > 0 => 0,
        present => present?,
    };
    let Some(symptom) = shortfall(&card.nvlinks, active, "active NVLinks") else { return Ok(None) };
    // MIG mode turns a card's links off, and so those of the card at the other end of a bridge.
    let has_mig_neighbour =
        || card.inventory.kernel_cards().iter().any(|other| other.has_mig_instances);
    let is_explained = card.gpu.is_in_mig_mode().unwrap_or(false)
        || (card.nvlinks.configured.is_none() && has_mig_neighbour());
    Ok((!is_explained).then_some(symptom))
}

/// Without the site's number, a loss is only a warning, since someone may have changed the node.
fn shortfall(links: &Links, present: u32, what: &str) -> Option<Symptom> {
    match (links.configured, links.most_before) {
        (Some(due), _) => {
            (present < due).then(|| Symptom::grave(format!("has {present} {what}, not {due}")))
        }
        (None, most) => (present < most).then(|| Symptom {
            remedy: Some(Remedy(
                "check the card, or run gpumode recover --forget on it if that is meant",
                None,
            )),
            ..Symptom::mild(format!("has {present} {what}, and has had {most}"))
        }),
    }
}

pub fn count_nvlinks(gpu: &Gpu, configured: Option<u32>) -> Result<u32, DriverError> {
    let mut active = Err(DriverError::NotSupported);
    for link in 0..configured.unwrap_or(0).max(MOST_LINKS) {
        match gpu.ask(|device| device.is_nvlink_active(link)) {
            Ok(is_active) => active = Ok(active.unwrap_or(0) + u32::from(is_active)),
            Err(DriverError::NotSupported) => {}
            Err(DriverError::BadValue) => break,
            Err(error) => return Err(error),
        }
    }
    active
}

/// The card's registration with an NVSwitch fabric, without which CUDA does not start.
pub const FABRIC: Signal = Signal {
    name: SignalName::Fabric,
    default_level: Level::Fail,
    remedy: Remedy("check nvidia-fabricmanager", None),
    look: Some(fabric),
};

fn fabric(card: &Card) -> Seen {
    Ok(Some(match card.gpu.ask(|device| device.fabric())? {
        Fabric { state: 3, status: status @ 1.., .. } => {
            Symptom::grave(format!("has failed to join the NVLink fabric (NVML error {status})"))
        }
        Fabric { state: 3, health: 2, .. } => {
            Symptom::grave("is on an NVLink fabric that is unhealthy")
        }
        Fabric { state: 3, health: 3, .. } => {
            Symptom::mild("is on an NVLink fabric with limited capacity")
        }
        Fabric { state: 1 | 2, .. } if card.seconds_without_fabric >= SECONDS_TO_JOIN => {
            Symptom::grave("has not joined the NVLink fabric in ten minutes")
        }
        Fabric { state: 1 | 2, .. } => Symptom::mild("has not yet joined the NVLink fabric"),
        _ => return Ok(None),
    }))
}

/// An NVSwitch has logged a fatal error. That may concern one port only.
pub const NVSWITCH: Signal = Signal {
    name: SignalName::Nvswitch,
    default_level: Level::Warn,
    remedy: Remedy("check dmesg and nvidia-fabricmanager, and reboot", Some(Need::Reset)),
    look: None,
};
