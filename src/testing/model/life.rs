//! One node's life.

use fastrand::Rng;

use super::adapter::ModelAdapter;
use super::bench::{Bench, Settings, uuid};
use super::installation::{Installation, MISTAKES};
use super::mig_jobs::MigJob;
use super::oracle::{Job, Oracle, QUEUES};
use super::runs::{Ended, SCHEDULER};
use crate::commands::hook::{epilog, prolog};
use crate::gpu::{GpuRef, GpuUuid, Mode, Vendor};
use crate::job::{Outcome, Run};
use crate::node::spool::Record;

const EVENTS: usize = 135;

pub struct Life {
    pub oracle: Oracle,
    pub diary: Vec<String>,
    pub rng: Rng,
    pub bench: Bench,
    pub files: Installation,
    pub mig_jobs: Vec<MigJob>,
    /// The scheduler tells hooks when each run began. If not, only its controller knows the order.
    pub has_start_times: bool,
}

impl Life {
    pub fn new(seed: u64, vendor: Vendor) -> Self {
        crate::os::parallel::IS_IN_ORDER.set(true);
        let mut rng = Rng::with_seed(seed);
        let natural: Vec<Settings> =
            (0..rng.usize(1..=4)).map(|_| any_settings(&mut rng)).collect();
        let (shared, idle_mode) = (rng.u8(..3) == 0, any_mode(&mut rng).filter(|_| rng.bool()));
        let (has_modes, idle_mode) = (vendor.has_modes(), idle_mode.filter(|_| vendor.has_modes()));
        let diary = vec![format!("shared {shared}, idle_mode {idle_mode:?}, {natural:?}")];
        let (pins, power_pins) = (vec![None; natural.len()], vec![None; natural.len()]);
        let lowered = power_pins.clone();
        let oracle = Oracle {
            shared,
            has_modes,
            idle_mode,
            pins,
            power_pins,
            lowered,
            natural,
            jobs: Vec::new(),
        };
        let has_start_times = rng.u8(..4) > 0;
        let files = Installation::new(&oracle.natural, idle_mode, rng.u8(..3) == 0, vendor);
        let (bench, mig_jobs) = (files.bench.clone(), Vec::new());
        Self { oracle, diary, rng, bench, files, mig_jobs, has_start_times }
    }

    pub fn live(&mut self) {
        for _ in 0..EVENTS {
            match self.rng.u8(..120) {
                0..27 => self.submit(None),
                27..31 => self.requeue(),
                31..55 => self.finish(),
                55..58 => self.any_job(true).into_iter().for_each(|job| self.prolog(job)),
                58..62 => self.any_job(false).into_iter().for_each(|job| self.late_prolog(job)),
                62..70 => self.any_job(false).into_iter().for_each(|job| self.epilog(job)),
                70..82 => self.any_job(true).into_iter().for_each(|job| self.step(job)),
                82..87 if !self.files.has_mistake() => self.set(),
                82..87 => self.edit_config(None),
                87..91 => drop(self.recover(true)),
                91..93 => {
                    let mistake = self.rng.choice(MISTAKES);
                    self.edit_config(mistake);
                }
                93..97 => self.change_limit(),
                97..99 => self.switch_observe(),
                99..113 if self.oracle.has_modes => self.use_instance(),
                _ => self.mishap(),
            }
            self.oracle.assert_ceilings_hold(&self.settings());
            self.oracle.assert_jobs_are_served(&self.settings());
            self.assert_mig_jobs_are_on_record();
        }
        self.wind_up();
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
            let queue = QUEUES[self.rng.usize(..QUEUES.len())];
            let watts = self.awkward_cap(&gpus).or(watts);
            self.oracle.jobs.push(Job { id, gpus, mode, watts, queue, ..Job::default() });
            self.prolog(self.oracle.jobs.len() - 1);
        }
    }

    /// Now and then gives a cap that an AMD card does not take, where nothing would hide that from the prolog.
    fn awkward_cap(&mut self, gpus: &[usize]) -> Option<u32> {
        let Oracle { has_modes, shared, power_pins, lowered, .. } = &self.oracle;
        let has_ceiling = |gpu: &usize| power_pins[*gpu].or(lowered[*gpu]).is_some();
        let is_hidden =
            *has_modes || *shared || gpus.iter().any(has_ceiling) || self.files.observes();
        (!is_hidden && self.rng.u8(..3) == 0).then(|| [60, 305][self.rng.usize(..2)])
    }

    fn prolog(&mut self, job: usize) {
        let is_garbled = self.rng.u8(..20) == 0;
        let is_in_doubt = is_garbled || self.files.leaves_doubt();
        self.oracle.jobs[job].is_running = true;
        let Ended { effect, unobserved, .. } = self.run_prolog(job, is_garbled, is_in_doubt);
        let (own, observes) = (&self.oracle.jobs[job], self.files.observes());
        let has_asked = own.mode.is_some() || own.watts.is_some();
        let is_due_refusal =
            (is_in_doubt && has_asked) || own.is_over_ceiling() || own.has_awkward_cap();
        assert!(unobserved == Outcome::Fault || (unobserved == Outcome::Refused) == is_due_refusal);
        if effect == Outcome::Refused {
            let (id, notes) = (self.identity(job).id, self.bench.spool.notes());
            assert!(notes.iter().any(|note| note.job == id && note.messages.refusal.is_some()));
        }
        match effect {
            Outcome::Done => self.oracle.start(job),
            _ => self.oracle.jobs[job].is_running = false,
        }
        let own = &mut self.oracle.jobs[job];
        own.is_unbound = is_in_doubt || observes;
        own.is_disturbed |= own.is_unbound;
    }

    /// Runs the prolog of a job that is already over, and whose GPUs may be another job's by now.
    fn late_prolog(&mut self, job: usize) {
        let is_in_doubt = self.files.leaves_doubt();
        self.run_prolog(job, false, is_in_doubt);
    }

    fn run_prolog(&mut self, job: usize, is_garbled: bool, is_in_doubt: bool) -> Ended {
        let (id, mut adapter) = (self.identity(job), self.adapter(job));
        adapter.gpus.take_if(|_| is_garbled);
        let title = format!(
            "prolog {job} of id {} in {:?}: {}, in doubt {is_in_doubt}",
            id.id, id.queue, adapter.request
        );
        let own = &mut self.oracle.jobs[job];
        let pins = own.gpus.iter().filter_map(|gpu| self.oracle.power_pins[*gpu]);
        own.may_be_held_to(pins.chain(own.queue.ceiling).min());
        let gpus = if is_in_doubt { Vec::new() } else { own.gpus.clone() };
        let observes = self.files.observes();
        let own = self.open_to_change(gpus, observes);
        self.files.after_prolog();
        self.run_hook(title, &own, &adapter, prolog::run)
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
        let (adapter, own) =
            (self.adapter(job), self.open_to_change(self.oracle.gpus_of_id(job), true));
        if self.run_hook(format!("epilog {job}"), &own, &adapter, epilog::run).unobserved
            == Outcome::Done
        {
            self.oracle.jobs[job].lowest_ceiling = None;
        }
    }

    /// If `is_watching`, a hook may change only those of `gpus` that gpumode already has a say in.
    fn open_to_change(&self, mut gpus: Vec<usize>, is_watching: bool) -> Vec<usize> {
        let has_say = |record: Record| record.baseline != Default::default();
        gpus.retain(|gpu| !is_watching || self.bench.record(*gpu).is_some_and(has_say));
        gpus
    }

    fn identity(&self, job: usize) -> crate::job::Job {
        let Job { id, queue, .. } = self.oracle.jobs[job];
        described(id, self.has_start_times.then_some(job), queue.name)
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
            job: self.identity(job),
            gpus: Some(names(gpus)),
            request: Vec::from_iter(words.into_iter().flatten()).join(" "),
            shared: self.oracle.shared,
            running: (!self.has_start_times || self.rng.bool()).then_some(running),
        }
    }

    fn step(&mut self, job: usize) {
        // `gpumode step` gives an observed job's steps no mode.
        if self.oracle.jobs[job].is_unbound {
            return;
        }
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
        job.steps.extend((!is_ending).then_some((step, mode.filter(|_| self.oracle.has_modes))));
        job.is_disturbed |= !is_done;
    }

    /// Picks one of the last few jobs that are running, or that are over.
    fn any_job(&mut self, is_running: bool) -> Option<usize> {
        let jobs = &self.oracle.jobs;
        let newest_first = (0..jobs.len()).rev().filter(|job| jobs[*job].is_running == is_running);
        self.rng.choice(newest_first.take(6).collect::<Vec<_>>())
    }

    pub fn all_gpus(&self) -> Vec<usize> {
        (0..self.oracle.pins.len()).collect()
    }

    pub fn settings(&self) -> Vec<Settings> {
        self.all_gpus().into_iter().map(|gpu| self.bench.get().gpus[gpu].settings).collect()
    }
}

/// A job as its scheduler describes it.
pub fn described(id: usize, started: Option<usize>, queue: &str) -> crate::job::Job {
    crate::job::Job {
        run: Run { started: started.map(|time| time as u64), serial: None },
        cluster: Some("model".into()),
        queue: Some(queue.to_owned()),
        ..crate::job::Job::new(SCHEDULER, id.to_string().parse().unwrap())
    }
}

pub fn names(gpus: &[usize]) -> Vec<GpuRef> {
    gpus.iter().map(|gpu| GpuRef::Index(*gpu as u32)).collect()
}

pub fn any_mode(rng: &mut Rng) -> Option<Mode> {
    Mode::ALL.get(rng.usize(..4)).copied()
}

pub fn any_settings(rng: &mut Rng) -> Settings {
    Settings {
        mode: Mode::ALL[rng.usize(..3)],
        watts: rng.u32(4..=7) * 100,
        is_accounting: rng.u8(..4) == 0,
    }
}
