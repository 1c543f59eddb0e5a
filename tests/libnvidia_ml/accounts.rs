//! The exports for accounting mode.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::nvmlAccountingStats_t;

use super::model::Failure;
use super::readings::list_into;
use super::{Handle, SIMULATOR, answer, status};

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetAccountingMode(handle: Handle, mode: &mut c_uint) -> c_uint {
    answer(mode, || Ok(SIMULATOR.is_accounting(handle.gpu())?.into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceSetAccountingMode(handle: Handle, mode: c_uint) -> c_uint {
    status(|| SIMULATOR.set_accounting(handle.gpu(), mode != 0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetAccountingPids(
    handle: Handle,
    count: &mut c_uint,
    out: *mut c_uint,
) -> c_uint {
    let pids = || {
        let records = SIMULATOR.accounts("nvmlDeviceGetAccountingPids", handle.gpu())?;
        Ok(records.iter().map(|record| record.pid).collect())
    };
    // SAFETY: the array is the caller's, passed on.
    unsafe { list_into(count, out, pids) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetAccountingStats(
    handle: Handle,
    pid: c_uint,
    stats: &mut nvmlAccountingStats_t,
) -> c_uint {
    status(|| {
        let records = SIMULATOR.accounts("nvmlDeviceGetAccountingStats", handle.gpu())?;
        let record = records.iter().rfind(|record| record.pid == pid).ok_or(Failure::NotFound)?;
        // NVML gives -1 for a value that is not available.
        stats.gpuUtilization = record.busy_percent.unwrap_or(c_uint::MAX);
        stats.maxMemoryUsage = record.peak_mib.map_or(u64::MAX, |mib| mib << 20);
        stats.startTime = record.start_microseconds;
        stats.time = record.milliseconds.unwrap_or(0);
        stats.isRunning = record.milliseconds.is_none().into();
        Ok(())
    })
}
