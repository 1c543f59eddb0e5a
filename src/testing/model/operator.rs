//! What an operator does to a node, and what befalls it.

use super::bench::{Disk, FACTORY, uuid};
use super::life::{Life, any_mode, any_settings, names};
use super::oracle::Oracle;
use crate::gpu::GpuUuid;
use crate::node::spool::{Holder, Records};
use crate::node::{EndedJobs, Order, Pin, WorkerContext};
use crate::setting::Cap;

impl Life {
    /// Every job ends without its epilog, the node is mended, and `recover` runs once.
    pub fn wind_up(&mut self) {
        self.oracle.jobs.iter_mut().for_each(|job| job.is_running = false);
        self.end_mig_jobs();
        self.files.observe(false);
        self.edit_config(None);
        self.bench.get().disk = Disk::Sound;
        self.bench.get().gpus.iter_mut().for_each(|fake| fake.is_lost = false);
        assert!(self.recover(false));
        let gpus = self.all_gpus();
        let idle = |oracle: &Oracle| gpus.iter().map(|gpu| oracle.idle(*gpu)).collect::<Vec<_>>();
        assert_eq!(self.settings(), idle(&self.oracle), "a GPU is stranded");
        let Oracle { pins, power_pins, lowered, .. } = &self.oracle;
        let is_pinned =
            |&gpu: &usize| pins[gpu].is_some() || power_pins[gpu].or(lowered[gpu]).is_some();
        let pinned = gpus.iter().copied().filter(is_pinned);
        let pinned: Vec<GpuUuid> = pinned.map(uuid).collect();
        assert_eq!(self.bench.list().unwrap(), pinned, "only pins may stay on the spool");
        assert!(self.bench.spool.mig_jobs().is_empty(), "a MIG job is stranded");

        let clear = |node: &WorkerContext| node.pin(&names(&gpus), Pin::CLEAR, false);
        assert!(self.run("clear".into(), &gpus, false, clear));
        self.oracle.pins.fill(None);
        self.oracle.power_pins.fill(None);
        assert_eq!((self.settings(), self.bench.list().unwrap()), (idle(&self.oracle), Vec::new()));
    }

    pub fn edit_config(&mut self, mistake: Option<&'static str>) {
        self.diary.push(format!("the configuration has the mistake {mistake:?}"));
        self.files.edit(mistake);
    }

    pub fn set(&mut self) {
        let (gpu, now) = (self.rng.usize(..self.oracle.pins.len()), self.rng.u8(..4) == 0);
        let (mode, watts) =
            (any_mode(&mut self.rng), self.rng.bool().then(|| self.rng.u32(4..=13) * 50));
        let mode = mode.filter(|_| self.oracle.has_modes);
        let before = (self.oracle.pins[gpu], self.oracle.power_pins[gpu]);
        let (pin, wanted) = match (mode, watts) {
            _ if self.rng.u8(..4) == 0 => (Pin::CLEAR, (None, None)),
            (None, None) => (Pin::CLEAR, (None, None)),
            _ => (
                Pin {
                    mode: mode.map_or(Order::Keep, Order::Set),
                    power: watts.map(Cap::Watts).map_or(Order::Keep, Order::Set),
                },
                (mode.or(before.0), watts.or(before.1)),
            ),
        };
        let was_idle = self.bench.record(gpu).is_some_and(|it| it.holders.is_empty());
        let title = format!("set {pin:?}, now {now}");
        let is_done = self.run(title, &[gpu], true, |node| node.pin(&names(&[gpu]), pin, now));

        // A `set` that failed may have got as far as the spool, or not.
        let stored = self.bench.record(gpu);
        let ceilings = stored.as_ref().map(|record| record.ceilings.clone()).unwrap_or_default();
        let pins =
            (stored.and_then(|it| it.pinned_mode), ceilings.pinned_milliwatts.map(|it| it / 1000));
        assert!(pins == wanted || (!is_done && pins == before));
        (self.oracle.pins[gpu], self.oracle.power_pins[gpu]) = pins;
        let is_clear = pin.sets_nothing();
        if is_clear && was_idle && ceilings.lowered_milliwatts.is_none() {
            let natural = &mut self.oracle.natural[gpu];
            natural.watts = self.oracle.lowered[gpu].take().unwrap_or(natural.watts);
        }
        for job in self.oracle.jobs.iter_mut().filter(|job| now && job.gpus.contains(&gpu)) {
            job.is_disturbed |= !is_done || is_clear || mode.is_some();
            if is_clear || watts.is_some() {
                job.may_be_held_to(wanted.1);
                job.power_pins.remove(&gpu);
                job.power_pins.extend(wanted.1.filter(|_| is_done).map(|watts| (gpu, watts)));
            }
        }
    }

    /// The cooling fails under a job with a cap, or it is mended while no job runs. The administrator
    /// uses nvidia-smi.
    pub fn change_limit(&mut self) {
        let gpu = self.rng.usize(..self.oracle.pins.len());
        let has_cap = self.oracle.running_on(gpu).any(|job| job.has_cap() && !job.is_unbound);
        let (natural, lowered) = (self.oracle.natural[gpu].watts, self.oracle.lowered[gpu]);
        // No job and no pin has so low a limit.
        let lower = lowered.unwrap_or(natural).min(200) - 10;
        let watts = if has_cap && lower >= 100 {
            self.oracle.lowered[gpu] = Some(lower);
            lower
        } else if lowered.is_some() && self.oracle.running_on(gpu).next().is_none() {
            self.oracle.lowered[gpu] = None;
            natural
        } else {
            return;
        };
        self.bench.get().gpus[gpu].settings.watts = watts;
        self.diary.push(format!("the administrator sets GPU {gpu} to {watts} W"));
    }

    pub fn switch_observe(&mut self) {
        let observes = self.rng.u8(..3) == 0;
        self.diary.push(format!("observe = {observes}"));
        self.files.observe(observes);
    }

    /// The scheduler says which jobs are over, as Slurm's controller does.
    pub fn recover(&mut self, may_fail: bool) -> bool {
        let uuids = self.bench.list().unwrap();
        let records = uuids.iter().filter_map(|uuid| self.bench.peek(uuid).unwrap());
        let is_over = |holder: &Holder| {
            let id = holder.job.to_string().parse().unwrap();
            !self.oracle.jobs[holder.run.started.unwrap_or(id) as usize].is_running
        };
        let mut gone: Vec<Holder> =
            records.flat_map(|record| record.holders).filter(is_over).collect();
        let (on_mig, running) = (self.bench.spool.mig_jobs(), self.running_mig_jobs());
        gone.extend(
            on_mig.into_iter().map(|job| job.holder).filter(|it| !running.contains(&it.job)),
        );
        if may_fail && self.rng.bool() {
            gone.clear();
        }
        let title = format!("recover, with {} gone", gone.len());
        self.run(title, &self.all_gpus(), may_fail, |node| {
            node.release_mig_jobs(&EndedJobs::Stale(&gone))?;
            node.release(&EndedJobs::Stale(&gone)).and_then(|_| node.settle_idle_gpus())
        })
    }

    pub fn mishap(&mut self) {
        let gpu = self.rng.usize(..self.oracle.pins.len());
        let mut bench = self.bench.get();
        bench.gpus.iter_mut().for_each(|fake| fake.is_lost = false);
        bench.disk = Disk::Sound;
        let mishap = self.rng.u8(..14);
        match mishap {
            0 => bench.gpus[gpu].is_lost = true,
            1 => bench.disk = Disk::Full,
            2 => bench.disk = Disk::ReadOnly,
            3 => {
                bench.boots += 1;
                bench.gpus.iter_mut().for_each(|fake| fake.settings = FACTORY);
            }
            // An administrator uses nvidia-smi on a GPU that has no record.
            4..8 if self.bench.peek(&uuid(gpu)).unwrap().is_none() => {
                self.oracle.natural[gpu] = any_settings(&mut self.rng);
                bench.gpus[gpu].settings = self.oracle.natural[gpu];
            }
            _ => {}
        }
        let lost = bench.gpus[gpu].is_lost;
        self.diary.push(format!(
            "GPU {gpu} lost {lost}, disk {:?}, boot {}, {:?}",
            bench.disk, bench.boots, self.oracle.natural
        ));
        drop(bench);
        if mishap == 3 {
            self.oracle.reboot();
            self.end_mig_jobs();
            self.files.after_reboot();
        }
    }
}
