//! The NVML calls that nvml-wrapper has no safe form of.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlEccSramErrorStatus_t, nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfo_v3_t,
};

use crate::gpu::Fabric;

/// This return code of NVML is newer than nvml-wrapper.
const ARGUMENT_VERSION_MISMATCH: u32 = 25;

/// NVML wants a structure's size and version in its first field.
const fn version_of<T>(version: u32) -> u32 {
    size_of::<T>() as u32 | version << 24
}

pub fn exceeds_sram_threshold(device: &Device) -> Result<bool, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: the structure holds only numbers, and the handle lives as long as `device` does.
    unsafe {
        let mut status: nvmlEccSramErrorStatus_t = std::mem::zeroed();
        status.version = version_of::<nvmlEccSramErrorStatus_t>(1);
        nvml_try(call(device.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

pub fn gpu_instance_id(instance: &Device) -> Result<u32, NvmlError> {
    let call = nvml_sym(instance.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: NVML writes one number, and the handle lives as long as `instance` does.
    nvml_try(unsafe { call(instance.handle(), &mut id) })?;
    Ok(id)
}

pub fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: as for the SRAM status. Version 2 of the structure is the start of version 3, so either fits.
    let ask = |version| unsafe {
        let mut info: nvmlGpuFabricInfo_v3_t = std::mem::zeroed();
        info.version = version;
        nvml_try(call(device.handle(), &mut info))?;
        Ok(Fabric { state: info.state, status: info.status, health: info.healthSummary })
    };
    match ask(version_of::<nvmlGpuFabricInfo_v3_t>(3)) {
        Err(NvmlError::UnexpectedVariant(ARGUMENT_VERSION_MISMATCH)) => {
            ask(version_of::<nvmlGpuFabricInfo_v2_t>(2))
        }
        answer => answer,
    }
}
