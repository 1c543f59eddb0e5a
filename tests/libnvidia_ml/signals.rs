//! The exports for a card's health. Their structures are those of NVIDIA's header.

use std::ffi::{c_int, c_uint};

use nvml_wrapper_sys::bindings::{
    nvmlEccSramErrorStatus_t, nvmlFieldValue_t, nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v3_t,
};

use super::health::{Health, is_at_least};
use super::model::Failure;
use super::{ARGUMENT_VERSION_MISMATCH, Handle, SIMULATOR, SUCCESS, answer, status};

const GPU_SENSOR: c_uint = 0;
const SLOWDOWN_THRESHOLD: c_uint = 1;
const UNSIGNED_LONG_LONG: c_uint = 3;

fn read<T>(
    handle: Handle,
    call: &str,
    pick: impl FnOnce(&Health) -> Option<T>,
) -> Result<T, Failure> {
    pick(&handle.ask(call)?.health).ok_or(Failure::NotSupported)
}

fn driver() -> String {
    SIMULATOR.load().map(|node| node.driver.clone()).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetFieldValues(
    handle: Handle,
    count: c_int,
    values: *mut nvmlFieldValue_t,
) -> c_uint {
    // SAFETY: the caller's array has `count` places.
    let values = unsafe { std::slice::from_raw_parts_mut(values, count as usize) };
    status(|| {
        let (card, driver) = (handle.ask("nvmlDeviceGetFieldValues")?, driver());
        for value in values {
            let number = card.field(value.fieldId, &driver);
            value.nvmlReturn = number.map_or(Failure::NotSupported as c_uint, |_| SUCCESS);
            (value.valueType, value.value.ullVal) = (UNSIGNED_LONG_LONG, number.unwrap_or(0));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCurrentClocksThrottleReasons(
    handle: Handle,
    bits: &mut u64,
) -> c_uint {
    answer(bits, || SIMULATOR.clock_reasons(handle.gpu()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTemperature(
    handle: Handle,
    sensor: c_uint,
    degrees: &mut c_uint,
) -> c_uint {
    let pick = |health: &Health| health.temperature.filter(|_| sensor == GPU_SENSOR);
    answer(degrees, || read(handle, "nvmlDeviceGetTemperature", pick))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTemperatureThreshold(
    handle: Handle,
    threshold: c_uint,
    degrees: &mut c_uint,
) -> c_uint {
    let pick =
        |health: &Health| health.slowdown_temperature.filter(|_| threshold == SLOWDOWN_THRESHOLD);
    answer(degrees, || read(handle, "nvmlDeviceGetTemperatureThreshold", pick))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCurrPcieLinkWidth(handle: Handle, lanes: &mut c_uint) -> c_uint {
    answer(lanes, || read(handle, "nvmlDeviceGetCurrPcieLinkWidth", |health| health.pcie_width))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCurrPcieLinkGeneration(
    handle: Handle,
    generation: &mut c_uint,
) -> c_uint {
    let pick = |health: &Health| Some(health.pcie_generation?[0]);
    answer(generation, || read(handle, "nvmlDeviceGetCurrPcieLinkGeneration", pick))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMaxPcieLinkGeneration(
    handle: Handle,
    generation: &mut c_uint,
) -> c_uint {
    let pick = |health: &Health| Some(health.pcie_generation?[1]);
    answer(generation, || read(handle, "nvmlDeviceGetMaxPcieLinkGeneration", pick))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetNvLinkState(
    handle: Handle,
    link: c_uint,
    state: &mut c_uint,
) -> c_uint {
    answer(state, || {
        read(handle, "nvmlDeviceGetNvLinkState", |health| {
            health.is_nvlink_active(link).map(c_uint::from)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetSramEccErrorStatus(
    handle: Handle,
    sram: &mut nvmlEccSramErrorStatus_t,
) -> c_uint {
    if sram.version != size_of_val(sram) as c_uint | 1 << 24 {
        return ARGUMENT_VERSION_MISMATCH;
    }
    let is_exceeded = |health: &Health| health.sram_threshold_exceeded.map(c_uint::from);
    answer(&mut sram.bThresholdExceeded, || {
        read(handle, "nvmlDeviceGetSramEccErrorStatus", is_exceeded)
    })
}

/// Before 580 the simulated driver knows only version 2 of the structure, which has no summary.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuFabricInfoV(
    handle: Handle,
    info: &mut nvmlGpuFabricInfo_v3_t,
) -> c_uint {
    let has_summary = info.version >> 24 == 3;
    if has_summary && !is_at_least(&driver(), [580, 0]) {
        return ARGUMENT_VERSION_MISMATCH;
    }
    status(|| {
        let pick = |health: &Health| Some((health.fabric?, health.fabric_mask));
        let ((state, result, summary), mask) = read(handle, "nvmlDeviceGetGpuFabricInfoV", pick)?;
        (info.state, info.status, info.healthMask) = (state, result, mask);
        if has_summary {
            info.healthSummary = summary;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuFabricInfo(
    handle: Handle,
    info: &mut nvmlGpuFabricInfo_t,
) -> c_uint {
    status(|| {
        (info.state, info.status, _) =
            read(handle, "nvmlDeviceGetGpuFabricInfo", |health| health.fabric)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetUnrepairableMemoryFlag_v1(
    handle: Handle,
    flag: &mut c_uint,
) -> c_uint {
    let pick = |health: &Health| health.unrepairable_memory.map(c_uint::from);
    answer(flag, || read(handle, "nvmlDeviceGetUnrepairableMemoryFlag_v1", pick))
}
