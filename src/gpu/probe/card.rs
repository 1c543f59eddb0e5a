//! Every read of [`Device`], under the name of its method. A test fails if one is missing.
//!
//! The device is only ever borrowed as `&dyn Device`, so a call that changes it does not compile.

use serde_json::{Value, json};

use super::Recorder;
use crate::gpu::{
    Device, Driver, EccCounter, EccKind, Fabric, Field, InstanceIds, PciId, PowerRange,
    ProcessAccount, ProcessKind, Slowdown,
};

/// Every card is asked about this many links, and about more for as long as it answers.
const USUAL_LINKS: u32 = 18;
const MOST_LINKS: u32 = 256;
const ACCOUNTS_SHOWN: usize = 3;
const SHORT_UUID_CHARACTERS: usize = 12;

/// Returns the card's address, if the card opened.
pub(super) fn read(driver: &dyn Driver, index: u32, gpu: Recorder) -> Option<PciId> {
    let device = &*gpu.record("by_index", || driver.by_index(index), |_| "ok")?;
    gpu.record("uuid", || device.uuid(), |uuid| short(uuid));
    let pci = gpu.plain("pci", || device.pci()).and_then(|pci| pci.parse().ok());
    if let Some(pci) = pci {
        gpu.record("by_pci", || driver.by_pci(pci), |_| "ok");
    }
    read_description(device, gpu);
    read_settings(device, gpu);
    read_counters(device, gpu);
    read_health(device, gpu);
    // These come last, since some drivers crash while they list processes.
    read_processes(device, gpu);
    pci
}

fn short(uuid: &str) -> String {
    uuid.chars().take(SHORT_UUID_CHARACTERS).collect()
}

fn read_description(device: &dyn Device, gpu: Recorder) {
    gpu.plain("index", || device.index());
    gpu.plain("minor", || device.minor());
    gpu.plain("name", || device.name());
    gpu.record("runtime_name", || device.runtime_name(), |name| short(name));
    gpu.plain("part", || device.part());
    gpu.plain("memory_bytes", || device.memory_bytes());
    gpu.plain("used_memory_bytes", || device.used_memory_bytes());
    // The output is made to be sent to strangers.
    gpu.record("serial", || device.serial(), |serial| json!({"length": serial.len()}));
    gpu.plain("compute_capability", || device.compute_capability());
    gpu.plain("mig_enabled", || device.mig_enabled());
    gpu.plain("mig_instances", || device.mig_instances());
    let show = |InstanceIds { uuid, gpu_instance }: &InstanceIds| json!({"uuid": uuid.as_deref().map(short), "gpu_instance": gpu_instance});
    let show_all = |all: &Vec<InstanceIds>| Vec::from_iter(all.iter().map(show));
    gpu.record("mig_instance_ids", || device.mig_instance_ids(), show_all);
    let show = |uuids: &Vec<String>| Vec::from_iter(uuids.iter().map(|uuid| short(uuid)));
    gpu.record("mig_instance_uuids", || device.mig_instance_uuids(), show);
}

fn read_settings(device: &dyn Device, gpu: Recorder) {
    gpu.plain("mode", || device.mode());
    gpu.plain("is_persistent", || device.is_persistent());
    gpu.plain("is_accounting", || device.is_accounting());
    gpu.plain("power_limit", || device.power_limit());
    let show = |&PowerRange { least, most, default }: &PowerRange| json!({"least": least, "most": most, "default": default});
    gpu.record("power_range", || device.power_range(), show);
}

fn read_counters(device: &dyn Device, gpu: Recorder) {
    gpu.plain("energy", || device.energy());
    gpu.plain("metrics_version", || device.metrics_version());
    gpu.plain("activity", || device.activity());
    for kind in [EccKind::Corrected, EccKind::Uncorrected] {
        for counter in [EccCounter::Volatile, EccCounter::Aggregate] {
            gpu.plain(&format!("ecc_errors({kind:?}, {counter:?})"), || {
                device.ecc_errors(kind, counter)
            });
        }
    }
    gpu.record("fields", || device.fields(), |fields| Field::USUAL.map(|field| fields.get(field)));
    for field in Field::USUAL.into_iter().chain(Field::RARE) {
        gpu.plain(&format!("field({field:?})"), || device.field(field));
    }
}

fn read_health(device: &dyn Device, gpu: Recorder) {
    let show = |&Slowdown { for_heat, for_power }: &Slowdown| json!({"for_heat": for_heat, "for_power": for_power});
    gpu.record("slowdown", || device.slowdown(), show);
    gpu.plain("temperature", || device.temperature());
    gpu.plain("slowdown_temperature", || device.slowdown_temperature());
    gpu.plain("pcie_width", || device.pcie_width());
    gpu.plain("is_pcie_asleep", || device.is_pcie_asleep());
    gpu.plain("bad_pages", || device.bad_pages());
    gpu.plain("xgmi_links_down", || device.xgmi_links_down());
    gpu.plain("has_unrepairable_memory", || device.has_unrepairable_memory());
    gpu.plain("exceeds_sram_threshold", || device.exceeds_sram_threshold());
    let show = |&Fabric { state, status, health }: &Fabric| json!({"state": state, "status": status, "health": health});
    gpu.record("fabric", || device.fabric(), show);
    for link in 0..MOST_LINKS {
        let state =
            gpu.plain(&format!("is_nvlink_active({link})"), || device.is_nvlink_active(link));
        if state.is_none() && link + 1 >= USUAL_LINKS {
            break;
        }
    }
}

fn read_processes(device: &dyn Device, gpu: Recorder) {
    gpu.record("process_accounts", || device.process_accounts(), |all| show_accounts(all));
    for kind in [ProcessKind::Compute, ProcessKind::Graphics, ProcessKind::MpsClient] {
        let show = |pids: &Vec<u32>| json!({"count": pids.len()});
        gpu.record(&format!("processes({kind:?})"), || device.processes(kind), show);
    }
}

/// A few records are enough to show the driver's units, and which figures the card lacks.
fn show_accounts(accounts: &[ProcessAccount]) -> Value {
    let show = |account: &ProcessAccount| {
        let ProcessAccount { start_microseconds, milliseconds, busy_percent, peak_bytes } = account;
        json!({
            "start_microseconds": start_microseconds,
            "milliseconds": milliseconds,
            "busy_percent": busy_percent,
            "peak_bytes": peak_bytes,
        })
    };
    let last = &accounts[accounts.len().saturating_sub(ACCOUNTS_SHOWN)..];
    json!({"count": accounts.len(), "last": Vec::from_iter(last.iter().map(show))})
}
