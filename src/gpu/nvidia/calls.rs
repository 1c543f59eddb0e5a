//! Safe calls into NVML, with one method for each shape of function.
//!
//! A function is looked up only when it is called. Looking up all of NVML's several hundred at the
//! start, as `nvml-wrapper` does, adds about 0.35 ms to each hook. The types come from that crate's
//! bindings, so the compiler checks each call against NVIDIA's header.
#![allow(unsafe_code)]

use std::error::Error;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::path::Path;
use std::ptr;

use libloading::Library;
use nvml_wrapper_sys::bindings::{self as header, NvmlLib, nvmlDevice_t as Handle};

use super::failure::Failure;
use crate::gpu::DriverError;

/// A list may grow between the call that counts it and the call that reads it.
const SPARE_PLACES: u32 = 5;

/// One of NVML's functions, of the type `F`. Make it with [`function!`].
pub struct Function<F>(&'static str, PhantomData<F>);

impl<F> Function<F> {
    pub fn new(name: &'static str, _: fn(&NvmlLib) -> &Result<F, libloading::Error>) -> Self {
        Self(name, PhantomData)
    }
}

/// Names a function, and takes its type from the bindings' field of the same name.
macro_rules! function {
    ($name:ident) => {
        $crate::gpu::nvidia::calls::Function::new(concat!(stringify!($name), "\0"), |all| {
            &all.$name
        })
    };
}
pub(super) use function;

/// A value for NVML to fill in.
///
/// # Safety
/// Any bytes must be a valid value of the type.
pub unsafe trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: the trait promises this.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: the type is a number, a raw pointer, or a C structure of numbers.
        unsafe impl Plain for $type {}
    )*};
}
plain!(u32, i32, u64, Handle, header::nvmlPciInfo_t, header::nvmlMemory_v2_t);
plain!(header::nvmlProcessInfo_t, header::nvmlAccountingStats_t, header::nvmlFieldValue_t);
plain!(header::nvmlEccSramErrorStatus_t, header::nvmlGpuFabricInfo_v3_t);

/// NVML, which has been started. Dropping it shuts NVML down, and leaves the library loaded.
pub struct Nvml(&'static Library);

impl Nvml {
    /// The caller has checked that only root can write the file.
    pub fn start(path: &Path) -> Result<Self, DriverError> {
        // SAFETY: NVML is made to be loaded like this.
        let library = unsafe { Library::new(path) }.map_err(|error| {
            DriverError::NoLibrary(error.source().unwrap_or(&error).to_string())
        })?;
        let library = Box::leak(Box::new(library));
        let start = look_up(library, function!(nvmlInit_v2))?;
        // SAFETY: the function takes nothing.
        Failure::check(unsafe { start() })?;
        Ok(Self(library))
    }

    pub fn version(&self) -> Result<String, Failure> {
        let call = look_up(self.0, function!(nvmlSystemGetDriverVersion))?;
        let mut text = [0; header::NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE as usize];
        // SAFETY: NVML is told the buffer's length.
        Failure::check(unsafe { call(text.as_mut_ptr(), text.len() as u32) })?;
        Ok(to_string(&text))
    }

    pub fn count(&self) -> Result<u32, Failure> {
        let call = look_up(self.0, function!(nvmlDeviceGetCount_v2))?;
        // SAFETY: NVML writes one number.
        written(|count| unsafe { call(count) })
    }

    pub fn by_index(&self, index: u32) -> Result<Card<'_>, Failure> {
        let call = look_up(self.0, function!(nvmlDeviceGetHandleByIndex_v2))?;
        // SAFETY: NVML writes one handle.
        Ok(Card { nvml: self, handle: written(|handle| unsafe { call(index, handle) })? })
    }

    pub fn by_pci(&self, id: &CStr) -> Result<Card<'_>, Failure> {
        let call = look_up(self.0, function!(nvmlDeviceGetHandleByPciBusId_v2))?;
        // SAFETY: NVML reads a C string, and writes one handle.
        Ok(Card { nvml: self, handle: written(|handle| unsafe { call(id.as_ptr(), handle) })? })
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: no card outlives this.
        let _ = look_up(self.0, function!(nvmlShutdown)).map(|shut_down| unsafe { shut_down() });
    }
}

/// A GPU or a MIG instance. Its handle is valid for as long as NVML runs.
pub struct Card<'n> {
    nvml: &'n Nvml,
    handle: Handle,
}

// SAFETY: NVIDIA documents NVML as safe to call from any number of threads.
unsafe impl Send for Card<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Card<'_> {}

impl Card<'_> {
    pub fn get<T: Plain>(
        &self,
        function: Function<unsafe extern "C" fn(Handle, *mut T) -> u32>,
    ) -> Result<T, Failure> {
        let call = look_up(self.nvml.0, function)?;
        // SAFETY: a function of this shape writes one value.
        written(|value| unsafe { call(self.handle, value) })
    }

    /// Gets the value of one of several things, such as a sensor, a link or a process.
    pub fn get_of<T: Plain>(
        &self,
        function: Function<unsafe extern "C" fn(Handle, u32, *mut T) -> u32>,
        which: u32,
    ) -> Result<T, Failure> {
        let call = look_up(self.nvml.0, function)?;
        // SAFETY: a function of this shape writes one value.
        written(|value| unsafe { call(self.handle, which, value) })
    }

    pub fn get_pair<T: Plain>(
        &self,
        function: Function<unsafe extern "C" fn(Handle, *mut T, *mut T) -> u32>,
    ) -> Result<(T, T), Failure> {
        let (call, mut second) = (look_up(self.nvml.0, function)?, T::zeroed());
        // SAFETY: NVML writes two values. A function for a list can have this shape too, but would
        // read the first value as room for no items.
        let first = written(|first| unsafe { call(self.handle, first, &mut second) })?;
        Ok((first, second))
    }

    /// Gets a structure whose first field tells NVML its size and version.
    pub fn get_versioned<T: Plain>(
        &self,
        function: Function<unsafe extern "C" fn(Handle, *mut T) -> u32>,
        with_version: T,
    ) -> Result<T, Failure> {
        let (call, mut value) = (look_up(self.nvml.0, function)?, with_version);
        // SAFETY: `T` is the function's newest structure, so each older version fits in it.
        Failure::check(unsafe { call(self.handle, &mut value) }).map(|()| value)
    }

    pub fn get_text(
        &self,
        function: Function<unsafe extern "C" fn(Handle, *mut c_char, u32) -> u32>,
    ) -> Result<String, Failure> {
        let call = look_up(self.nvml.0, function)?;
        // The header gives names and UUIDs the same size of buffer.
        let mut text = [0; header::NVML_DEVICE_UUID_V2_BUFFER_SIZE as usize];
        // SAFETY: NVML is told the buffer's length.
        Failure::check(unsafe { call(self.handle, text.as_mut_ptr(), text.len() as u32) })?;
        Ok(to_string(&text))
    }

    pub fn get_list<T: Plain>(
        &self,
        function: Function<unsafe extern "C" fn(Handle, *mut u32, *mut T) -> u32>,
    ) -> Result<Vec<T>, Failure> {
        let (call, mut count) = (look_up(self.nvml.0, function)?, 0);
        // SAFETY: with no room, NVML only counts.
        match Failure::check(unsafe { call(self.handle, &mut count, ptr::null_mut()) }) {
            Ok(()) | Err(Failure::INSUFFICIENT_SIZE) if count == 0 => return Ok(Vec::new()),
            Ok(()) | Err(Failure::INSUFFICIENT_SIZE) => count = count.saturating_add(SPARE_PLACES),
            Err(failure) => return Err(failure),
        }
        let mut list = vec![T::zeroed(); count as usize];
        // SAFETY: `count` tells NVML the list's length.
        Failure::check(unsafe { call(self.handle, &mut count, list.as_mut_ptr()) })?;
        list.truncate(count as usize);
        Ok(list)
    }

    pub fn set(
        &self,
        function: Function<unsafe extern "C" fn(Handle, u32) -> u32>,
        value: u32,
    ) -> Result<(), Failure> {
        let call = look_up(self.nvml.0, function)?;
        // SAFETY: the function takes only a number.
        Failure::check(unsafe { call(self.handle, value) })
    }

    pub fn ecc_count(&self, kind: u32, counter: u32) -> Result<u64, Failure> {
        let call = look_up(self.nvml.0, function!(nvmlDeviceGetTotalEccErrors))?;
        // SAFETY: NVML writes one number.
        written(|count| unsafe { call(self.handle, kind, counter, count) })
    }

    pub fn mig_instance(&self, index: u32) -> Result<Self, Failure> {
        let handle = self.get_of(function!(nvmlDeviceGetMigDeviceHandleByIndex), index)?;
        Ok(Self { nvml: self.nvml, handle })
    }

    /// The answer for each field, in the order asked. `None` is a value that is no count.
    pub fn field_values(&self, ids: &[u32]) -> Result<Vec<Result<Option<u64>, Failure>>, Failure> {
        let call = look_up(self.nvml.0, function!(nvmlDeviceGetFieldValues))?;
        let question = |id: &u32| header::nvmlFieldValue_t { fieldId: *id, ..Plain::zeroed() };
        let mut fields = Vec::from_iter(ids.iter().map(question));
        // SAFETY: NVML is told how many fields there are.
        Failure::check(unsafe { call(self.handle, fields.len() as c_int, fields.as_mut_ptr()) })?;
        let answer = |field: &header::nvmlFieldValue_t| {
            Failure::check(field.nvmlReturn).map(|()| count_in(field))
        };
        Ok(fields.iter().map(answer).collect())
    }
}

fn look_up<F: Copy>(library: &'static Library, function: Function<F>) -> Result<F, Failure> {
    // SAFETY: `F` is the type that the header gives this name, and the library is never unloaded.
    let symbol = unsafe { library.get::<F>(function.0.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| Failure::FUNCTION_NOT_FOUND)
}

/// Returns what `call` has written, if it succeeds.
fn written<T: Plain>(call: impl FnOnce(*mut T) -> u32) -> Result<T, Failure> {
    let mut value = T::zeroed();
    Failure::check(call(&mut value)).map(|()| value)
}

fn count_in(field: &header::nvmlFieldValue_t) -> Option<u64> {
    // SAFETY: each member of the union is a number, and all its bytes were zeroed.
    let (int, long, signed) =
        unsafe { (field.value.uiVal, field.value.ullVal, field.value.sllVal) };
    match field.valueType {
        header::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Some(int.into()),
        header::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
        | header::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => Some(long),
        header::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => signed.try_into().ok(),
        _ => None,
    }
}

pub fn to_string(text: &[c_char]) -> String {
    let bytes = text.iter().map(|byte| byte.to_ne_bytes()[0]).take_while(|byte| *byte != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}
