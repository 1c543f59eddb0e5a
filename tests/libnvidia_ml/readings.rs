//! The exports beyond identity and compute mode: facts, power, counters and processes.

use std::ffi::{c_int, c_uint};

use super::model::{COMPUTE_PROCESSES, Failure, GRAPHICS_PROCESSES, MPS_PROCESSES};
use super::{ARGUMENT_VERSION_MISMATCH, Handle, SIMULATOR, SUCCESS, answer, answer_text, status};

const INSUFFICIENT_SIZE: c_uint = 7;
const UNCORRECTED: c_uint = 1;
const AGGREGATE: c_uint = 1;

/// `nvmlMemory_v2_t`
#[repr(C)]
pub struct Memory {
    version: c_uint,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// `nvmlProcessInfo_v2_t`
#[repr(C)]
#[derive(Default)]
pub struct Process {
    pid: c_uint,
    used_memory: u64,
    instances: [c_uint; 2],
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut u8, length: c_uint) -> c_uint {
    let version =
        || SIMULATOR.call("nvmlSystemGetDriverVersion", None).map(|node| node.driver.clone());
    // SAFETY: the buffer is the caller's, passed on.
    unsafe { answer_text(out, length, version) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, memory: &mut Memory) -> c_uint {
    if memory.version != size_of_val(memory) as c_uint | 2 << 24 {
        return ARGUMENT_VERSION_MISMATCH;
    }
    status(|| {
        let card = handle.ask("nvmlDeviceGetMemoryInfo_v2")?;
        (memory.total, memory.used) = (card.memory_mib << 20, card.used_memory_mib << 20);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCudaComputeCapability(
    handle: Handle,
    major: &mut c_int,
    minor: &mut c_int,
) -> c_uint {
    status(|| {
        let capability = handle.ask("nvmlDeviceGetCudaComputeCapability")?.compute_capability;
        (*major, *minor) = (capability.0 as c_int, capability.1 as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPersistenceMode(handle: Handle, mode: &mut c_uint) -> c_uint {
    answer(mode, || Ok(handle.ask("nvmlDeviceGetPersistenceMode")?.persistence.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPowerManagementLimit(handle: Handle, limit: &mut c_uint) -> c_uint {
    answer(limit, || Ok(handle.ask("nvmlDeviceGetPowerManagementLimit")?.power.limit * 1000))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPowerManagementDefaultLimit(
    handle: Handle,
    limit: &mut c_uint,
) -> c_uint {
    answer(limit, || {
        Ok(handle.ask("nvmlDeviceGetPowerManagementDefaultLimit")?.power.default * 1000)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPowerManagementLimitConstraints(
    handle: Handle,
    least: &mut c_uint,
    most: &mut c_uint,
) -> c_uint {
    status(|| {
        let power = handle.ask("nvmlDeviceGetPowerManagementLimitConstraints")?.power;
        (*least, *most) = (power.least * 1000, power.most * 1000);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceSetPowerManagementLimit(handle: Handle, limit: c_uint) -> c_uint {
    status(|| SIMULATOR.set_power_limit(handle.gpu(), limit))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTotalEnergyConsumption(handle: Handle, energy: &mut u64) -> c_uint {
    answer(energy, || Ok(handle.ask("nvmlDeviceGetTotalEnergyConsumption")?.energy_millijoules))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTotalEccErrors(
    handle: Handle,
    kind: c_uint,
    counter: c_uint,
    count: &mut u64,
) -> c_uint {
    answer(count, || SIMULATOR.ecc_errors(handle.gpu(), kind == UNCORRECTED, counter == AGGREGATE))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceClearEccErrorCounts(handle: Handle, counter: c_uint) -> c_uint {
    status(|| SIMULATOR.clear_ecc_errors(handle.gpu(), counter == AGGREGATE))
}

/// `count` comes in as the room in `out`, and goes out as the length of the list.
pub unsafe fn list_into<T>(
    count: &mut c_uint,
    out: *mut T,
    list: impl FnOnce() -> Result<Vec<T>, Failure>,
) -> c_uint {
    let mut items = Vec::new();
    let code = answer(&mut items, list);
    if code != SUCCESS {
        return code;
    }
    let room = std::mem::replace(count, items.len() as c_uint);
    if room < *count {
        return INSUFFICIENT_SIZE;
    }
    for (place, item) in items.into_iter().enumerate() {
        // SAFETY: the caller's array has `room` places.
        unsafe { out.add(place).write(item) };
    }
    SUCCESS
}

fn processes(call: &str, handle: Handle) -> Result<Vec<Process>, Failure> {
    let pids = handle.ask(call)?.live_processes(call);
    Ok(pids.into_iter().map(|pid| Process { pid, ..Process::default() }).collect())
}

macro_rules! process_lists {
    ($($name:ident: $call:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(handle: Handle, count: &mut c_uint, out: *mut Process) -> c_uint {
            // SAFETY: the array is the caller's, passed on.
            unsafe { list_into(count, out, || processes($call, handle)) }
        }
    )*};
}

process_lists!(
    nvmlDeviceGetComputeRunningProcesses_v2: COMPUTE_PROCESSES,
    nvmlDeviceGetComputeRunningProcesses_v3: COMPUTE_PROCESSES,
    nvmlDeviceGetGraphicsRunningProcesses_v2: GRAPHICS_PROCESSES,
    nvmlDeviceGetGraphicsRunningProcesses_v3: GRAPHICS_PROCESSES,
    nvmlDeviceGetMPSComputeRunningProcesses_v3: MPS_PROCESSES
);
