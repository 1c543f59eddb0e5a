//! One node's life.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::adapter::ModelAdapter;
use super::bench::{Bench, Disk, FACTORY, FakeGpu, Fuse, Settings, uuid};
use super::config_file::{ConfigFile, MISTAKES};
use super::oracle::{Job, Oracle};
use crate::commands::hook::{epilog, prolog};
use crate::gpu::{GpuRef, GpuUuid, Inventory, Mode};
use crate::job::{Outcome, Run};
use crate::node::report::{Event, Report};
use crate::node::spool::{Holder, Records};
use crate::node::{EndedJobs, Node, NodeError};
use crate::os::worker::Deadline;

const EVENTS: usize = 120;

pub struct Life {
    pub oracle: Oracle,
    pub diary: Vec<String>,
    rng: Rng,
    bench: Bench,
    file: ConfigFile,
    /// The scheduler tells hooks when each run began. If not, only its controller knows the order.
    has_start_times: bool,
}

impl Life {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let natural: Vec<Settings> =
            (0..rng.usize(1..=4)).map(|_| any_settings(&mut rng)).collect();
        let bench = Bench::default();
        let fake = |&settings| FakeGpu { settings, is_lost: false, fuse: Fuse::Sound };
        bench.get().gpus = natural.iter().map(fake).collect();
        let (shared, idle_mode) = (rng.u8(..3) == 0, any_mode(&mut rng).filter(|_| rng.bool()));
        let diary = vec![format!("shared {shared}, idle_mode {idle_mode:?}, {natural:?}")];
        let pins = vec![None; natural.len()];
        let oracle = Oracle { shared, idle_mode, pins, natural, jobs: Vec::new() };
        let has_start_times = rng.u8(..4) > 0;
        Self { oracle, diary, rng, bench, file: ConfigFile::new(idle_mode), has_start_times }
    }

    pub fn live(&mut self) {
        for _ in 0..EVENTS {
            match self.rng.u8(..100) {
                0..27 => self.submit(None),
                27..31 => self.requeue(),
                31..55 => self.finish(),
                55..58 => self.any_job(true).into_iter().for_each(|job| self.prolog(job)),
                58..62 => self.any_job(false).into_iter().for_each(|job| self.late_prolog(job)),
                62..70 => self.any_job(false).into_iter().for_each(|job| self.epilog(job)),
                70..82 => self.any_job(true).into_iter().for_each(|job| self.step(job)),
                82..87 if self.file.config.mistake.is_none() => self.set(),
                82..87 => self.edit_config(None),
                87..91 => drop(self.recover(true)),
                91..93 => {
                    let mistake = self.rng.choice(MISTAKES);
                    self.edit_config(mistake);
                }
                _ => self.mishap(),
            }
            self.oracle.assert_jobs_are_served(&self.settings());
        }
        self.wind_up();
    }

    /// Every job ends without its epilog, the node is mended, and `recover` runs once.
    fn wind_up(&mut self) {
        self.oracle.jobs.iter_mut().for_each(|job| job.is_running = false);
        self.edit_config(None);
        self.bench.get().disk = Disk::Sound;
        self.bench.get().gpus.iter_mut().for_each(|fake| fake.is_lost = false);
        assert!(self.recover(false));
        let gpus = self.all_gpus();
        let idle = |oracle: &Oracle| gpus.iter().map(|gpu| oracle.idle(*gpu)).collect::<Vec<_>>();
        assert_eq!(self.settings(), idle(&self.oracle), "a GPU is stranded");
        let pinned = gpus.iter().copied().filter(|gpu| self.oracle.pins[*gpu].is_some());
        let pinned: Vec<GpuUuid> = pinned.map(uuid).collect();
        assert_eq!(self.bench.list().unwrap(), pinned, "only pins may stay on the spool");

        let clear = |node: &Node| node.pin(node.open(&names(&gpus), &[])?, None, false);
        assert!(self.run("clear".into(), &gpus, false, clear));
        self.oracle.pins.fill(None);
        assert_eq!((self.settings(), self.bench.list().unwrap()), (idle(&self.oracle), Vec::new()));
    }

    fn edit_config(&mut self, mistake: Option<&'static str>) {
        self.diary.push(format!("the configuration has the mistake {mistake:?}"));
        self.file.edit(mistake);
    }

    /// A running job starts again, and its first run's epilog comes later or never.
    fn requeue(&mut self) {
        if let Some(job) = self.any_job(true).filter(|_| self.has_start_times) {
            self.oracle.jobs[job].is_running = false;
            self.submit(Some(self.oracle.jobs[job].id));
        }
    }

    fn submit(&mut self, requeued_id: Option<usize>) {
        let mut gpus = self.all_gpus();
        let most_jobs = if self.oracle.shared { 3 } else { 1 };
        gpus.retain(|gpu| self.oracle.running_on(*gpu).count() < most_jobs);
        self.rng.shuffle(&mut gpus);
        gpus.truncate(self.rng.usize(1..=3));
        if !gpus.is_empty() {
            let mode = any_mode(&mut self.rng);
            let watts = self.rng.bool().then(|| self.rng.u32(2..=7) * 100);
            let id = requeued_id.unwrap_or(self.oracle.jobs.len());
            self.oracle.jobs.push(Job { id, gpus, mode, watts, ..Job::default() });
            self.prolog(self.oracle.jobs.len() - 1);
        }
    }

    fn prolog(&mut self, job: usize) {
        let is_garbled = self.rng.u8(..20) == 0;
        let is_in_doubt = is_garbled || self.file.leaves_doubt();
        self.oracle.jobs[job].is_running = true;
        let outcome = self.run_prolog(job, is_garbled, is_in_doubt);
        let Job { mode, watts, .. } = &self.oracle.jobs[job];
        let is_due_refusal = is_in_doubt && (mode.is_some() || watts.is_some());
        assert!(outcome == Outcome::Fault || (outcome == Outcome::Refused) == is_due_refusal);
        match outcome {
            Outcome::Done => self.oracle.start(job),
            _ => self.oracle.jobs[job].is_running = false,
        }
        self.oracle.jobs[job].is_disturbed |= is_in_doubt;
    }

    /// Runs the prolog of a job that is already over, and whose GPUs may be another job's by now.
    fn late_prolog(&mut self, job: usize) {
        self.run_prolog(job, false, self.file.leaves_doubt());
    }

    fn run_prolog(&mut self, job: usize, is_garbled: bool, is_in_doubt: bool) -> Outcome {
        let (id, mut adapter) = (self.identity(job), self.adapter(job));
        adapter.gpus.take_if(|_| is_garbled);
        let title =
            format!("prolog {job} of id {}: {}, in doubt {is_in_doubt}", id.id, adapter.request);
        let own = if is_in_doubt { Vec::new() } else { self.oracle.jobs[job].gpus.clone() };
        self.file.after_hook();
        self.outcome_of(title, &own, true, |node| prolog::prepare(node, &adapter, &id))
    }

    fn finish(&mut self) {
        let Some(job) = self.any_job(true) else { return };
        self.oracle.jobs[job].is_running = false;
        self.diary.push(format!("job {job} ends"));
        if self.rng.u8(..5) > 0 {
            self.epilog(job);
        }
    }

    fn epilog(&mut self, job: usize) {
        let (id, adapter, gpus) =
            (self.identity(job), self.adapter(job), self.oracle.gpus_of_id(job));
        self.file.after_hook();
        let epilog = |node: &Node| epilog::put_back(node, &adapter, &id);
        self.outcome_of(format!("epilog {job}"), &gpus, true, epilog);
    }

    fn identity(&self, job: usize) -> crate::job::Job {
        let start = self.has_start_times.then_some(job as u64);
        crate::job::Job {
            run: Run { started: start, serial: None },
            cluster: Some("model".into()),
            ..crate::job::Job::new("model", self.oracle.jobs[job].id.to_string().parse().unwrap())
        }
    }

    fn adapter(&mut self, job: usize) -> ModelAdapter {
        let Job { gpus, mode, watts, .. } = &self.oracle.jobs[job];
        let words = [
            mode.map(|mode| format!("gpu_mode={mode}")),
            watts.map(|watts| format!("gpu_power={watts}")),
        ];
        let running = self.oracle.jobs.iter().filter(|job| job.is_running);
        let running = running.map(|job| job.id.to_string().parse().unwrap()).collect();
        ModelAdapter {
            gpus: Some(names(gpus)),
            request: Vec::from_iter(words.into_iter().flatten()).join(" "),
            shared: self.oracle.shared,
            running: (!self.has_start_times || self.rng.bool()).then_some(running),
        }
    }

    fn step(&mut self, job: usize) {
        let (step, mode, id) = (self.rng.u32(..3), any_mode(&mut self.rng), self.identity(job));
        let gpus = self.oracle.jobs[job].gpus.clone();
        let uuids: Vec<GpuUuid> = gpus.iter().copied().map(uuid).collect();
        let is_ending = self.oracle.jobs[job].steps.remove(&step).is_some();
        let title = format!("step {job}.{step}: {mode:?}, ending {is_ending}");
        let is_done = self.run(title, &gpus, true, |node| {
            match is_ending {
                true => node.end_step(&id, step, &uuids),
                false => node.begin_step(&id, step, mode, &uuids),
            }
            Ok(())
        });
        let job = &mut self.oracle.jobs[job];
        job.steps.extend((!is_ending).then_some((step, mode)));
        job.is_disturbed |= !is_done;
    }

    fn set(&mut self) {
        let gpu = self.rng.usize(..self.oracle.pins.len());
        let (mode, now) = (any_mode(&mut self.rng), self.rng.u8(..4) == 0);
        let title = format!("set {mode:?}, now {now}");
        let is_done = self
            .run(title, &[gpu], true, |node| node.pin(node.open(&names(&[gpu]), &[])?, mode, now));
        // A `set` that failed may have got as far as the spool, or not.
        let boot_id = self.bench.get().boots.to_string();
        let stored =
            self.bench.peek(&uuid(gpu)).unwrap().filter(|record| !record.is_void(&boot_id));
        let pin = stored.and_then(|record| record.pinned_mode);
        assert!(pin == mode || (!is_done && pin == self.oracle.pins[gpu]));
        self.oracle.pins[gpu] = pin;
        for job in self.oracle.jobs.iter_mut().filter(|job| now && job.gpus.contains(&gpu)) {
            job.is_disturbed = true;
        }
    }

    /// The scheduler says which jobs are over, as Slurm's controller does.
    fn recover(&mut self, may_fail: bool) -> bool {
        let uuids = self.bench.list().unwrap();
        let records = uuids.iter().filter_map(|uuid| self.bench.peek(uuid).unwrap());
        let is_over = |holder: &Holder| {
            let id = holder.job.to_string().parse().unwrap();
            !self.oracle.jobs[holder.run.started.unwrap_or(id) as usize].is_running
        };
        let mut gone: Vec<Holder> =
            records.flat_map(|record| record.holders).filter(is_over).collect();
        if may_fail && self.rng.bool() {
            gone.clear();
        }
        let title = format!("recover, with {} gone", gone.len());
        self.run(title, &self.all_gpus(), may_fail, |node| {
            node.release(&EndedJobs::Stale(&gone)).and_then(|()| node.settle_idle_gpus())
        })
    }

    fn mishap(&mut self) {
        let gpu = self.rng.usize(..self.oracle.pins.len());
        let mut bench = self.bench.get();
        bench.gpus.iter_mut().for_each(|fake| fake.is_lost = false);
        bench.disk = Disk::Sound;
        match self.rng.u8(..14) {
            0 => bench.gpus[gpu].is_lost = true,
            1 => bench.disk = Disk::Full,
            2 => bench.disk = Disk::ReadOnly,
            3 => {
                bench.boots += 1;
                bench.gpus.iter_mut().for_each(|fake| fake.settings = FACTORY);
                self.oracle.reboot();
                self.file.after_reboot();
            }
            // An administrator uses nvidia-smi on a GPU that has no record.
            4..8 if !bench.records.contains_key(&gpu) => {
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
    }

    /// One process, which may change `own` GPUs and no others. Says whether it succeeded.
    fn run(
        &mut self,
        title: String,
        own: &[usize],
        may_fail: bool,
        work: impl FnOnce(&Node) -> Result<(), NodeError>,
    ) -> bool {
        let work = |node: &Node| work(node).unwrap_or_else(|error| node.send(error));
        self.outcome_of(title, own, may_fail, work) == Outcome::Done
    }

    fn outcome_of(
        &mut self,
        title: String,
        own: &[usize],
        may_fail: bool,
        work: impl FnOnce(&Node),
    ) -> Outcome {
        let trouble = if may_fail { self.rng.u8(..8) } else { u8::MAX };
        let mut fuses = Vec::new();
        for fake in &mut self.bench.get().gpus {
            fake.fuse = match trouble {
                0 => Fuse::Kill(self.rng.u32(..14)),
                1 if self.rng.bool() => Fuse::Glitch(self.rng.u32(..14)),
                _ => Fuse::Sound,
            };
            fuses.push(fake.fuse);
        }
        let (before, events) = (self.settings(), Mutex::new(Vec::<Event>::new()));
        let node = Node {
            kernel_log: Default::default(),
            inventory: &Inventory::new(self.bench.clone()),
            records: &self.bench,
            evidence: None,
            config: &self.file.config,
            dry_run: false,
            deadline: Deadline::after(Instant::now(), Duration::from_secs(3600)),
            events: &|event| events.lock().unwrap().push(event),
        };
        work(&node);
        let (report, after) = (Report { events: events.into_inner().unwrap() }, self.settings());
        let outcome = report.outcome();
        self.diary.push(format!("{title} on {own:?} with {fuses:?}: {outcome:?}, {after:?}"));
        if trouble > 1 && self.bench.is_well() {
            assert_eq!(report.first_fault(), None, "a run failed on a node that is well");
        }
        for gpu in self.all_gpus().into_iter().filter(|gpu| !own.contains(gpu)) {
            assert_eq!(after[gpu], before[gpu], "GPU {gpu} was not this run's to change");
        }
        outcome
    }

    /// Picks one of the last few jobs that are running, or that are over.
    fn any_job(&mut self, is_running: bool) -> Option<usize> {
        let jobs = &self.oracle.jobs;
        let newest_first = (0..jobs.len()).rev().filter(|job| jobs[*job].is_running == is_running);
        self.rng.choice(newest_first.take(6).collect::<Vec<_>>())
    }

    fn all_gpus(&self) -> Vec<usize> {
        (0..self.oracle.pins.len()).collect()
    }

    fn settings(&self) -> Vec<Settings> {
        self.bench.get().gpus.iter().map(|fake| fake.settings).collect()
    }
}

fn names(gpus: &[usize]) -> Vec<GpuRef> {
    gpus.iter().map(|gpu| GpuRef::Index(*gpu as u32)).collect()
}

fn any_mode(rng: &mut Rng) -> Option<Mode> {
    Mode::ALL.get(rng.usize(..4)).copied()
}

fn any_settings(rng: &mut Rng) -> Settings {
    Settings { mode: Mode::ALL[rng.usize(..3)], watts: rng.u32(4..=7) * 100 }
}
