//! The NVML calls that nvml-wrapper has no safe form of.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::OnceLock;

use libloading::Library;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    self as header, nvmlDevice_t, nvmlEccSramErrorStatus_t, nvmlGpuFabricInfo_v2_t,
    nvmlGpuFabricInfo_v3_t,
};

use crate::gpu::Fabric;

/// This return code of NVML is newer than nvml-wrapper.
pub const ARGUMENT_VERSION_MISMATCH: u32 = 25;

type GetUnrepairableMemoryFlag = unsafe extern "C" fn(nvmlDevice_t, *mut [u32; 2]) -> u32;

/// This function is newer than the header from which nvml-wrapper's bindings are made.
static GET_UNREPAIRABLE_MEMORY_FLAG: OnceLock<Option<GetUnrepairableMemoryFlag>> = OnceLock::new();

/// nvml-wrapper must have loaded `library` already.
pub fn look_up_newer_functions(library: &Path) {
    // SAFETY: the library is loaded, so none of its code runs, and the leak keeps it loaded. The
    // function has this type in NVIDIA's header.
    GET_UNREPAIRABLE_MEMORY_FLAG.get_or_init(|| unsafe {
        let library = Box::leak(Box::new(Library::new(library).ok()?));
        library.get(b"nvmlDeviceGetUnrepairableMemoryFlag_v1\0").ok().map(|symbol| *symbol)
    });
}

pub fn has_unrepairable_memory(device: &Device) -> Result<bool, NvmlError> {
    let call = GET_UNREPAIRABLE_MEMORY_FLAG.get().copied().flatten();
    // NVIDIA's C header has only the flag, and its Python binding puts a version before the flag.
    // These two words suit either.
    let mut status = [version_of::<[u32; 2]>(1), 0];
    // SAFETY: either structure fits, and the handle lives as long as `device` does.
    nvml_try(unsafe { call.ok_or(NvmlError::FunctionNotFound)?(device.handle(), &mut status) })?;
    Ok(status.contains(&1))
}

/// nvml-wrapper cannot ask for a field of one link.
pub fn nvlink_state(device: &Device, link: u32) -> Result<u32, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the structure holds only numbers, and NVML is told that there is one.
    unsafe {
        let mut field: header::nvmlFieldValue_t = std::mem::zeroed();
        (field.fieldId, field.scopeId) = (header::field_id::NVML_FI_DEV_NVLINK_GET_STATE, link);
        nvml_try(call(device.handle(), 1, &mut field))?;
        nvml_try(field.nvmlReturn).map(|()| field.value.uiVal)
    }
}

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

/// Driver 535 has only the first form of the call, and 570 has no summary of the health mask.
pub fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let Ok(call) = device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref() else {
        return first_form_of_fabric(device);
    };
    // SAFETY: as for the SRAM status. Version 2 of the structure is the start of version 3, so either fits.
    let ask = |version| unsafe {
        let mut info: nvmlGpuFabricInfo_v3_t = std::mem::zeroed();
        info.version = version;
        nvml_try(call(device.handle(), &mut info)).map(|()| info)
    };
    let info = match ask(version_of::<nvmlGpuFabricInfo_v3_t>(3)) {
        Err(NvmlError::UnexpectedVariant(ARGUMENT_VERSION_MISMATCH)) => {
            ask(version_of::<nvmlGpuFabricInfo_v2_t>(2))
        }
        answer => answer,
    }?;
    Ok(Fabric::new(info.state, info.status, info.healthSummary, info.healthMask))
}

fn first_form_of_fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: as for the SRAM status.
    unsafe {
        let mut info: header::nvmlGpuFabricInfo_t = std::mem::zeroed();
        nvml_try(call(device.handle(), &mut info))?;
        Ok(Fabric::new(info.state, info.status, 0, 0))
    }
}
