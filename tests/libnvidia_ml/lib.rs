//! The simulator's second door: a `libnvidia-ml.so.1` for the real NVML code to load.
//!
//! Its node is the `node.json` beside it, since gpumode clears the environment before loading it.
//! Like NVIDIA's library it starts a thread and uses thread-local storage, which is what crashes
//! a program that was linked wrongly.
//!
//! Every export has NVML's contract: pointers are valid, and buffers as long as stated.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

#[path = "../../src/gpu/simulator/accounting.rs"]
mod accounting;
mod accounts;
#[path = "../../src/gpu/simulator/health.rs"]
mod health;
#[path = "../../src/gpu/simulator/model.rs"]
mod model;
#[path = "../../src/gpu/simulator/quirks.rs"]
mod quirks;
mod readings;
mod signals;

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use model::{Card, ComputeMode, Failure, Simulator};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{AccessFlags, access};

const SUCCESS: c_uint = 0;
const UNINITIALIZED: c_uint = 1;
const ARGUMENT_VERSION_MISMATCH: c_uint = 25;
const MOST_MIG_INSTANCES: c_uint = 7;

static STARTED: AtomicBool = AtomicBool::new(false);
static SIMULATOR: LazyLock<Simulator> = LazyLock::new(|| {
    let folder = own_folder();
    // Where the node has device files, as in the cluster suite, a real cgroup hides real GPUs.
    let is_hidden: fn(u32) -> bool = match folder.join("obey-cgroup").exists() {
        true => {
            |minor| access(&*format!("/dev/nvidia{minor}"), AccessFlags::R_OK) == Err(Errno::EPERM)
        }
        false => |_| false,
    };
    Simulator { folder, is_hidden }
});

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// `nvmlDevice_t`: a GPU's place in the file plus 1, and above that a MIG instance's plus 1.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    fn of(gpu: usize) -> Self {
        Self(gpu + 1)
    }

    fn gpu(self) -> usize {
        (self.0 & 0xffff).wrapping_sub(1)
    }

    fn instance(self) -> Option<usize> {
        (self.0 >> 16).checked_sub(1)
    }

    fn ask(self, call: &str) -> Result<Card, Failure> {
        SIMULATOR.ask(call, self.gpu())
    }
}

/// `nvmlPciInfo_t`
#[repr(C)]
pub struct PciInfo {
    legacy_bus_id: [u8; 16],
    /// Domain, bus, device, device id and subsystem id.
    numbers: [c_uint; 5],
    bus_id: [u8; 32],
}

fn own_folder() -> PathBuf {
    // SAFETY: dladdr fills `info` for an address in this library, with a name that outlives it.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr(own_folder as *const c_void, &mut info), 0);
        CStr::from_ptr(info.dli_fname)
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().unwrap().to_owned()
}

fn status(call: impl FnOnce() -> Result<(), Failure>) -> c_uint {
    CALLS.set(CALLS.get() + 1);
    if !STARTED.load(Ordering::SeqCst) {
        return UNINITIALIZED;
    }
    call().map_or_else(|failure| failure as c_uint, |()| SUCCESS)
}

fn answer<T>(out: &mut T, call: impl FnOnce() -> Result<T, Failure>) -> c_uint {
    status(|| call().map(|value| *out = value))
}

unsafe fn answer_text(
    out: *mut u8,
    length: c_uint,
    call: impl FnOnce() -> Result<String, Failure>,
) -> c_uint {
    // SAFETY: the caller's buffer is `length` bytes long.
    let buffer = unsafe { std::slice::from_raw_parts_mut(out, length as usize) };
    status(|| copy_text(&call()?, buffer))
}

fn copy_text(text: &str, buffer: &mut [u8]) -> Result<(), Failure> {
    let terminated = [text.as_bytes(), &[0]].concat();
    buffer
        .get_mut(..terminated.len())
        .ok_or(Failure::InvalidArgument)?
        .copy_from_slice(&terminated);
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> c_uint {
    // For the tests to see, and as the real library may: a variable dump, and noise on stdout.
    let variables: String =
        std::env::vars_os().map(|(name, _)| format!("{}\n", name.display())).collect();
    let _ = std::fs::write(SIMULATOR.folder.join("environment.seen"), variables);
    println!("a banner from the NVML library");

    STARTED.store(true, Ordering::SeqCst);
    let start = || status(|| SIMULATOR.call("nvmlInit_v2", None).map(drop));
    let code = std::thread::spawn(start).join().unwrap_or(Failure::Unknown as c_uint);
    STARTED.store(code == SUCCESS, Ordering::SeqCst);
    code
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInitWithFlags(_flags: c_uint) -> c_uint {
    nvmlInit_v2()
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> c_uint {
    let code = status(|| SIMULATOR.call("nvmlShutdown", None).map(drop));
    STARTED.store(false, Ordering::SeqCst);
    code
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(count: &mut c_uint) -> c_uint {
    answer(count, || SIMULATOR.count())
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, handle: &mut Handle) -> c_uint {
    answer(handle, || SIMULATOR.by_index(index).map(Handle::of))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(
    id: *const c_char,
    handle: &mut Handle,
) -> c_uint {
    // SAFETY: the caller passes a C string.
    let id = unsafe { CStr::from_ptr(id) }.to_string_lossy();
    answer(handle, || SIMULATOR.by_pci(&id).map(Handle::of))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(handle: Handle, out: *mut u8, length: c_uint) -> c_uint {
    let uuid = || {
        let card = handle.ask("nvmlDeviceGetUUID")?;
        Ok(handle.instance().map_or_else(|| card.uuid.clone(), |place| card.instance_uuid(place)))
    };
    // SAFETY: the buffer is the caller's, passed on.
    unsafe { answer_text(out, length, uuid) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(handle: Handle, out: *mut u8, length: c_uint) -> c_uint {
    let name = || {
        let card = handle.ask("nvmlDeviceGetName")?;
        let profile = handle.instance().and_then(|instance| card.mig.get(instance));
        Ok(profile.map_or_else(|| card.name.clone(), |profile| card.instance_name(profile)))
    };
    // SAFETY: the buffer is the caller's, passed on.
    unsafe { answer_text(out, length, name) }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPciInfo_v3(handle: Handle, info: &mut PciInfo) -> c_uint {
    status(|| {
        let id = handle.ask("nvmlDeviceGetPciInfo_v3")?.pci;
        for (number, field) in info.numbers.iter_mut().zip(id.split([':', '.']).take(3)) {
            *number = c_uint::from_str_radix(field, 16).map_err(|_| Failure::Unknown)?;
        }
        copy_text(&id[id.len().saturating_sub(12)..], &mut info.legacy_bus_id)?;
        copy_text(&id, &mut info.bus_id)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMinorNumber(handle: Handle, minor: &mut c_uint) -> c_uint {
    answer(minor, || Ok(handle.ask("nvmlDeviceGetMinorNumber")?.minor))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetIndex(handle: Handle, index: &mut c_uint) -> c_uint {
    answer(index, || SIMULATOR.index_of(handle.gpu()))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuInstanceId(handle: Handle, id: &mut c_uint) -> c_uint {
    answer(id, || {
        handle.ask("nvmlDeviceGetGpuInstanceId")?;
        handle.instance().map(Card::gpu_instance_id).ok_or(Failure::NotSupported)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigMode(
    handle: Handle,
    current: &mut c_uint,
    pending: &mut c_uint,
) -> c_uint {
    let code = answer(current, || Ok((!handle.ask("nvmlDeviceGetMigMode")?.mig.is_empty()).into()));
    *pending = *current;
    code
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMaxMigDeviceCount(handle: Handle, count: &mut c_uint) -> c_uint {
    let most = |card: Card| if card.mig.is_empty() { 0 } else { MOST_MIG_INSTANCES };
    answer(count, || handle.ask("nvmlDeviceGetMaxMigDeviceCount").map(most))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(
    parent: Handle,
    index: c_uint,
    handle: &mut Handle,
) -> c_uint {
    answer(handle, || {
        let card = parent.ask("nvmlDeviceGetMigDeviceHandleByIndex")?;
        card.mig.get(index as usize).ok_or(Failure::NotFound)?;
        Ok(Handle(parent.0 | (index as usize + 1) << 16))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetComputeMode(handle: Handle, mode: &mut c_uint) -> c_uint {
    answer(mode, || Ok(handle.ask("nvmlDeviceGetComputeMode")?.mode as c_uint))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceSetComputeMode(handle: Handle, number: c_uint) -> c_uint {
    let modes = [ComputeMode::Shared, ComputeMode::Prohibited, ComputeMode::Exclusive];
    let mode = modes.into_iter().find(|mode| *mode as c_uint == number);
    status(|| SIMULATOR.set_mode(handle.gpu(), mode.ok_or(Failure::InvalidArgument)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetSerial(
    handle: Handle,
    out: *mut u8,
    length: c_uint,
) -> c_uint {
    // SAFETY: the buffer is the caller's, passed on.
    unsafe { answer_text(out, length, || Ok(handle.ask("nvmlDeviceGetSerial")?.serial())) }
}
