//! Reads a GPU's counters, at a job's start and again at its end.

use super::processes::Processes;
use super::{Reason, Settings, Usage};
use crate::gpu::amd::CardEvent;
use crate::gpu::{EccCounter, EccKind, Field, Gpu, ProcessKind, Vendor};
use crate::node::WorkerContext;
use crate::node::spool::{Meter, Record, SlowedCounters, Xids};

/// All that the figures are made from.
pub(super) struct Span<'a> {
    pub start: &'a Meter,
    pub end: Meter,
    pub gpu: &'a Gpu<'a>,
    /// The power cap in milliwatts, if gpumode had set one. An epilog has undone it by now.
    pub cap: Option<u32>,
    /// The site has turned off both the health gate and the `[usage]` figures.
    pub skips_health_reads: bool,
    /// The kernel's log has lost no record from this one on.
    pub log_whole_since: u64,
    pub processes: Result<Processes, Reason>,
}

impl Span<'_> {
    pub fn is_on_amd(&self) -> bool {
        self.gpu.vendor() == Vendor::Amd
    }

    pub fn seconds(&self) -> Option<f64> {
        self.start.seconds_until(&self.end)
    }

    /// How far a counter has risen, if the counter starts again whenever the driver is loaded.
    pub fn rise(&self, counter: impl Fn(&Meter) -> Option<u64>) -> Result<u64, Reason> {
        let (start, end) =
            counter(self.start).zip(counter(&self.end)).ok_or(Reason::Unsupported)?;
        self.require_no_restart()?;
        end.checked_sub(start).ok_or(Reason::Restarted)
    }

    /// The driver starts all its counters and records again together. One counter may have passed
    /// its old value since, so every sign of a restart counts for all of them.
    pub fn require_no_restart(&self) -> Result<(), Reason> {
        let (start, end) = (self.start, &self.end);
        if start.lacks_persistence || end.lacks_persistence {
            return Err(Reason::NotPersistent);
        }
        let has_fallen = |counter: fn(&Meter) -> Option<u64>| {
            counter(start).zip(counter(end)).is_some_and(|(start, end)| end < start)
        };
        // A reset of an AMD card starts its firmware again.
        let resets =
            |meter: &Meter| Some(meter.xids.as_ref()?.get(&(CardEvent::Reset as u32)).copied());
        let has_restarted = resets(start).zip(resets(end)).is_some_and(|(a, b)| a != b)
            || start.driver_load.zip(end.driver_load).is_some_and(|(a, b)| a != b)
            || has_fallen(|meter| meter.energy_millijoules)
            || has_fallen(|meter| Some(meter.slowed?.cap));
        if has_restarted { Err(Reason::Restarted) } else { Ok(()) }
    }

    /// Whether gpumode is the reason for a missing reading. If only the start lacks the reading, the
    /// prolog ran under an earlier release or configuration.
    pub fn has_not_read(&self, has_reading: impl Fn(&Meter) -> bool) -> bool {
        self.skips_health_reads || (!has_reading(self.start) && has_reading(&self.end))
    }

    pub fn require_no_leftover(&self) -> Result<(), Reason> {
        if self.start.has_leftover { Err(Reason::Leftover) } else { Ok(()) }
    }

    /// Nothing tells which of two jobs on one GPU caused what.
    pub fn require_own_gpu(&self) -> Result<(), Reason> {
        if self.start.shared { Err(Reason::Shared) } else { Ok(()) }
    }
}

impl WorkerContext<'_> {
    /// `turns_accounting_on` is set if the caller is about to do so.
    pub fn start_meter(&self, gpu: &Gpu, turns_accounting_on: bool) -> Meter {
        let is_on = || gpu.read_if_possible(|device| device.is_accounting()) == Some(true);
        let is_accounted = turns_accounting_on || (self.usage_settings().is_on() && is_on());
        if !is_accounted {
            return self.read_meter(gpu);
        }
        let accounts = gpu.read_if_possible(|device| device.process_accounts());
        let computing = gpu.read_if_possible(|device| device.processes(ProcessKind::Compute));
        Meter {
            is_accounted,
            newest_account_microseconds: (accounts.iter().flatten())
                .map(|account| account.start_microseconds)
                .max(),
            has_older_process: computing.is_some_and(|processes| !processes.is_empty()),
            ..self.read_meter(gpu)
        }
    }

    pub(in crate::node) fn read_clocks(&self) -> Meter {
        Meter::of_clocks(self.inventory.uptime())
    }

    /// What a job has used from `start` until now. `record` is as it was while the job ran. `gpu` is
    /// `None` if it cannot be opened.
    pub fn usage_since(&self, start: &Meter, record: &Record, gpu: Option<&Gpu>) -> Usage {
        if start.is_abandoned {
            return Usage::late();
        }
        let Some(gpu) = gpu else {
            let seconds = start.seconds_until(&self.read_clocks());
            return Usage { seconds, ..Usage::unknown(Reason::NoAnswer) };
        };
        let mut span = Span {
            start,
            end: self.read_meter(gpu),
            gpu,
            cap: record.target(None).power_milliwatts,
            skips_health_reads: self.skips_health_reads(),
            log_whole_since: self.read_kernel_log().map_or(0, |log| log.whole_since),
            processes: Err(Reason::AccountingOff),
        };
        span.processes = Processes::read(&span, self.inventory);
        Usage::over(&span)
    }

    pub fn usage_settings(&self) -> &Settings {
        self.config.table()
    }

    /// Returns `None` if the log is not wanted, or cannot be read.
    pub(in crate::node) fn read_kernel_log(&self) -> Option<Xids> {
        let log = &self.examiner.kernel_log;
        let is_readable = || log.path().is_some() && log.problem().is_none();
        (!self.skips_health_reads() && is_readable()).then(|| log.xids(&self.examiner.boot_id()))
    }

    fn read_meter(&self, gpu: &Gpu) -> Meter {
        // The volatile counts would start again whenever the driver let go of the GPU.
        let errors =
            |kind| gpu.read_if_possible(|device| device.ecc_errors(kind, EccCounter::Aggregate));
        let gpu_if_wanted = Some(gpu).filter(|_| !self.skips_health_reads());
        let (log, clocks) = (self.read_kernel_log(), self.read_clocks());
        Meter {
            driver_load: self.inventory.driver_load(),
            lacks_persistence: gpu.read_if_possible(|device| device.is_persistent()) == Some(false),
            energy_millijoules: gpu.read_if_possible(|device| device.energy()),
            ecc_corrected: errors(EccKind::Corrected),
            ecc_uncorrected: errors(EccKind::Uncorrected),
            activity: gpu.read_if_possible(|device| device.activity()),
            slowed: gpu_if_wanted.and_then(read_time_slowed),
            xids: log.as_ref().filter(|_| gpu.pci.is_some()).map(|log| log.of(gpu.pci).since_boot),
            // A log that has had no record yet can have lost none.
            log_position: log.map(|log| log.next_sequence).filter(|position| *position > 0),
            ..clocks
        }
    }
}

fn read_time_slowed(gpu: &Gpu) -> Option<SlowedCounters> {
    let fields = gpu.fields();
    Some(SlowedCounters {
        cap: fields.get(Field::CapSlowdownNanoseconds)?,
        software_heat: fields.get(Field::SoftwareHeatSlowdownNanoseconds),
        hardware_heat: fields.get(Field::HeatSlowdownNanoseconds),
        brake: fields.get(Field::BrakeSlowdownNanoseconds),
    })
}
