//! GPUs in memory and the records of a real spool, on which anything can be made to fail at any point.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::gpu::{
    Backend, Device, Driver, DriverError, GpuUuid, KernelCard, Mode, PciId, PowerRange, Vendor,
};
use crate::node::spool::{Files, LockedRecord, Record, Records, Spool, SpoolError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    pub watts: u32,
    pub is_accounting: bool,
}

pub const FACTORY: Settings = Settings { mode: Mode::Shared, watts: 700, is_accounting: false };

/// Counts one GPU's driver calls and spool writes, so that threads cannot make a seed unrepeatable.
#[derive(Clone, Copy, Debug)]
pub enum Fuse {
    Sound,
    /// After this many calls, nothing more happens: the process was killed.
    Kill(u32),
    /// After this many calls, one call fails.
    Glitch(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Disk {
    #[default]
    Sound,
    Full,
    ReadOnly,
}

pub struct FakeGpu {
    pub settings: Settings,
    pub is_lost: bool,
    pub fuse: Fuse,
}

#[derive(Default)]
pub struct Inner {
    pub gpus: Vec<FakeGpu>,
    pub boots: u32,
    pub disk: Disk,
}

/// The last GPU is in MIG mode, with this many instances.
pub const INSTANCES: usize = 3;

#[derive(Clone)]
pub struct Bench {
    inner: Arc<Mutex<Inner>>,
    pub spool: Arc<Spool>,
    /// AMD's cards have only a power limit. They refuse one under 100 W, and round the others down to tens.
    pub vendor: Vendor,
}

pub fn instance_uuid(instance: usize) -> String {
    format!("MIG-{instance}")
}

pub fn uuid(gpu: usize) -> GpuUuid {
    format!("GPU-{gpu}").try_into().unwrap()
}

fn place(uuid: &GpuUuid) -> usize {
    uuid.as_str()["GPU-".len()..].parse().unwrap()
}

impl Bench {
    /// `whole` has the settings of the GPUs that are not in MIG mode.
    pub fn new(whole: &[Settings], spool: &Path, vendor: Vendor) -> Self {
        let fake = |&settings| FakeGpu { settings, is_lost: false, fuse: Fuse::Sound };
        let gpus = whole.iter().chain([&FACTORY]).map(fake).collect();
        Self {
            inner: Arc::new(Inner { gpus, ..Inner::default() }.into()),
            spool: Spool::at(spool).into(),
            vendor,
        }
    }

    pub fn get(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap()
    }

    /// The GPU's record, unless it is from an earlier boot.
    pub fn record(&self, gpu: usize) -> Option<Record> {
        let boot_id = self.get().boots.to_string();
        self.peek(&uuid(gpu)).unwrap().filter(|record| !record.is_from_earlier_boot(&boot_id))
    }

    pub fn is_well(&self) -> bool {
        let bench = self.get();
        bench.disk == Disk::Sound && bench.gpus.iter().all(|fake| !fake.is_lost)
    }
}

impl Fuse {
    fn lets_through(&mut self) -> bool {
        let (next, passes) = match *self {
            Self::Sound => (Self::Sound, true),
            Self::Kill(0) => (Self::Kill(0), false),
            Self::Glitch(0) => (Self::Sound, false),
            Self::Kill(left) => (Self::Kill(left - 1), true),
            Self::Glitch(left) => (Self::Glitch(left - 1), true),
        };
        *self = next;
        passes
    }
}

impl Backend for Bench {
    fn vendor(&self) -> Vendor {
        self.vendor
    }
    fn start_driver(&self) -> Result<Box<dyn Driver>, DriverError> {
        Ok(Box::new(self.clone()))
    }
    fn has_gpu(&self) -> bool {
        true
    }
    fn has_driver_library(&self) -> bool {
        true
    }
    fn gpus_in_kernel(&self) -> usize {
        self.get().gpus.len()
    }
    fn kernel_cards(&self) -> Vec<KernelCard> {
        Vec::new()
    }
    fn hides_gpus(&self) -> bool {
        false
    }
    fn is_in_first_pid_namespace(&self) -> bool {
        true
    }
    fn uptime(&self) -> io::Result<f64> {
        Ok(0.0)
    }
    fn boot_id(&self) -> io::Result<String> {
        Ok(self.get().boots.to_string())
    }
}

impl Driver for Bench {
    fn version(&self) -> Result<String, DriverError> {
        Err(DriverError::NotSupported)
    }
    fn count(&self) -> Result<u32, DriverError> {
        Ok(self.get().gpus.len() as u32)
    }

    fn by_index(&self, index: u32) -> Result<Box<dyn Device + '_>, DriverError> {
        let handle = Handle { bench: self, gpu: index as usize };
        handle.call(|_| ())?;
        Ok(Box::new(handle))
    }

    fn by_pci(&self, pci: PciId) -> Result<Box<dyn Device + '_>, DriverError> {
        let bus = pci.to_string().split(':').nth(1).unwrap().parse().unwrap();
        // Any other error would start a search, which would use up the other GPUs' fuses.
        self.by_index(bus).map_err(|_| DriverError::Lost)
    }
}

struct Handle<'b> {
    bench: &'b Bench,
    gpu: usize,
}

impl Handle<'_> {
    fn call<T>(&self, act: impl FnOnce(&mut Settings) -> T) -> Result<T, DriverError> {
        let fake = &mut self.bench.get().gpus[self.gpu];
        match fake.fuse.lets_through() {
            _ if fake.is_lost => Err(DriverError::Lost),
            true => Ok(act(&mut fake.settings)),
            false => Err(DriverError::Other("cut short".to_owned())),
        }
    }

    fn call_on_nvidia<T>(&self, act: impl FnOnce(&mut Settings) -> T) -> Result<T, DriverError> {
        if self.is_amds() { Err(DriverError::NotSupported) } else { self.call(act) }
    }

    fn is_amds(&self) -> bool {
        self.bench.vendor == Vendor::Amd
    }
}

impl Device for Handle<'_> {
    fn uuid(&self) -> Result<String, DriverError> {
        Ok(uuid(self.gpu).to_string())
    }
    fn pci(&self) -> Result<String, DriverError> {
        Ok(format!("0:{}:0.0", self.gpu))
    }
    fn minor(&self) -> Result<u32, DriverError> {
        Ok(self.gpu as u32 + if self.is_amds() { 128 } else { 0 })
    }
    fn mig_enabled(&self) -> Result<bool, DriverError> {
        Ok(self.gpu + 1 == self.bench.get().gpus.len())
    }
    fn mig_instance_uuids(&self) -> Result<Vec<String>, DriverError> {
        Ok((0..INSTANCES).filter(|_| self.mig_enabled() == Ok(true)).map(instance_uuid).collect())
    }
    fn mig_instances(&self) -> Result<Vec<String>, DriverError> {
        Ok(Vec::new())
    }
    fn mode(&self) -> Result<Mode, DriverError> {
        self.call_on_nvidia(|settings| settings.mode)
    }
    fn set_mode(&mut self, mode: Mode) -> Result<(), DriverError> {
        self.call_on_nvidia(|settings| settings.mode = mode)
    }
    fn power_limit(&self) -> Result<u32, DriverError> {
        self.call(|settings| settings.watts * 1000)
    }
    fn power_range(&self) -> Result<PowerRange, DriverError> {
        let least = if self.is_amds() { 1000 } else { 100_000 };
        self.call(|_| PowerRange { least, most: 700_000, default: 700_000 })
    }
    fn set_power_limit(&mut self, milliwatts: u32) -> Result<(), DriverError> {
        match milliwatts / 1000 {
            ..100 if self.is_amds() => self.call(|_| ()).and(Err(DriverError::BadValue)),
            watts if self.is_amds() => self.call(|settings| settings.watts = watts / 10 * 10),
            watts => self.call(|settings| settings.watts = watts),
        }
    }
    fn is_accounting(&self) -> Result<bool, DriverError> {
        self.call_on_nvidia(|settings| settings.is_accounting)
    }
    fn set_accounting(&mut self, is_on: bool) -> Result<(), DriverError> {
        self.call_on_nvidia(|settings| settings.is_accounting = is_on)
    }
    fn energy(&self) -> Result<u64, DriverError> {
        Ok(0)
    }
}

impl Records for Bench {
    fn list(&self) -> Result<Vec<GpuUuid>, SpoolError> {
        self.spool.list()
    }
    fn peek(&self, uuid: &GpuUuid) -> Result<Option<Record>, SpoolError> {
        self.spool.peek(uuid)
    }

    /// Runs never overlap here. Real processes test the locks.
    fn lock(&self, uuid: &GpuUuid) -> Result<Box<dyn LockedRecord + '_>, SpoolError> {
        Ok(Box::new(Handle { bench: self, gpu: place(uuid) }))
    }
    fn lock_allocation(&self) -> Result<Option<File>, SpoolError> {
        Ok(None)
    }
    fn has_lost_record_of(&self, _: &GpuUuid) -> bool {
        false
    }
}

impl LockedRecord for Handle<'_> {
    fn read(&self) -> Result<Option<Record>, SpoolError> {
        self.bench.peek(&uuid(self.gpu))
    }

    fn store(&self, record: Option<&Record>) -> Result<(), SpoolError> {
        let mut bench = self.bench.get();
        let has_room = bench.disk == Disk::Sound || (bench.disk == Disk::Full && record.is_none());
        if !(bench.gpus[self.gpu].fuse.lets_through() && has_room) {
            let source = io::Error::other("cut short");
            return Err(SpoolError::Io { action: "write", path: "the bench".into(), source });
        }
        Files { spool: &self.bench.spool, dry_run: false }.lock(&uuid(self.gpu))?.store(record)
    }
}
