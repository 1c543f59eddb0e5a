//! A second kind of life, in which cards fall sick, the kernel's log wraps, and health checks run.

use std::fs;
use std::io::Write;

use super::adapter::ModelAdapter;
use super::life::{Life, described, names};
use crate::commands::hook::{Hook, epilog, prolog};
use crate::commands::service::{Caller, Steward};
use crate::commands::verdict;
use crate::node::context::ContextArgs;
use crate::os::environment::Environment;
use crate::scheduler::{Scheduler, torque};

const EVENTS: usize = 120;
/// This scheduler leaves it to gpumode to keep the node out of service.
const SCHEDULER: &Scheduler = &torque::SCHEDULER;

/// What is true of a card, and what some run has surely seen of that.
#[derive(Clone, Copy, Default)]
struct Card {
    has_fault: bool,
    /// The log still has the fatal Xid, or a run has read it there.
    xid_is_in_log: bool,
    xid_was_read: bool,
    /// A run has examined the card since its fault.
    was_seen_at_fault: bool,
    /// These count the boots with a fault.
    faults: u32,
    faults_seen: u32,
    job: Option<usize>,
}

pub struct Ward<'l> {
    life: &'l mut Life,
    cards: Vec<Card>,
    next_record: u64,
    pub jobs: usize,
    pub jobs_kept_off: usize,
}

impl Card {
    fn may_be_sick(&self) -> bool {
        self.has_fault || self.faults >= 3
    }
}

impl<'l> Ward<'l> {
    pub fn new(life: &'l mut Life) -> Self {
        life.files.counts_faults = true;
        let cards = vec![Card::default(); life.all_gpus().len()];
        Self { life, cards, next_record: 0, jobs: 0, jobs_kept_off: 0 }
    }

    pub fn live(&mut self) {
        // A card that has never answered has no name under which a fault could count.
        self.check(Caller::HealthCheck);
        for _ in 0..EVENTS {
            let gpu = self.life.rng.usize(..self.cards.len());
            match self.life.rng.u8(..40) {
                0..16 => self.start_or_end_job(gpu),
                16..22 => self.log_xid(gpu, 31),
                22..24 => self.fall_sick(gpu),
                24..28 => self.wrap_log(),
                28..36 => self.check(Caller::HealthCheck),
                36 => self.check(Caller::Operator),
                _ => self.reboot(),
            }
        }
    }

    fn note(&mut self, event: String) {
        self.life.diary.push(event);
    }

    fn log_xid(&mut self, gpu: usize, number: u32) {
        self.note(format!("Xid {number} on GPU {gpu}"));
        let path = self.life.files.path("kmsg");
        let mut log = fs::File::options().append(true).open(path).unwrap();
        let text = format!("NVRM: Xid (PCI:0000:0{gpu}:00): {number}, pid=7, name=79 Fatal, fault");
        writeln!(log, "4,{},1,-;{text}", self.next_record).unwrap();
        self.next_record += 1;
    }

    fn fall_sick(&mut self, gpu: usize) {
        if self.life.rng.u8(..3) == 0 {
            self.note(format!("GPU {gpu} is lost"));
            self.life.bench.get().gpus[gpu].is_lost = true;
        } else {
            self.log_xid(gpu, 48);
            self.cards[gpu].xid_is_in_log = true;
        }
        let card = &mut self.cards[gpu];
        card.faults += u32::from(!std::mem::replace(&mut card.has_fault, true));
    }

    fn wrap_log(&mut self) {
        self.note("the log wraps".to_owned());
        fs::write(self.life.files.path("kmsg"), "").unwrap();
        self.cards.iter_mut().for_each(|card| card.xid_is_in_log = false);
    }

    fn reboot(&mut self) {
        self.note("a reboot".to_owned());
        self.wrap_log();
        let _ = fs::remove_dir_all(self.life.files.path("spool"));
        let mut bench = self.life.bench.get();
        bench.boots += 1;
        bench.gpus.iter_mut().for_each(|fake| fake.is_lost = false);
        for card in &mut self.cards {
            *card = Card { faults: card.faults, faults_seen: card.faults_seen, ..Card::default() };
        }
        self.next_record = 0;
    }

    /// A run has read the log, and examined `gpu`. Returns whether it must have found the card sick.
    fn examine(&mut self, gpu: usize) -> bool {
        let card = &mut self.cards[gpu];
        card.xid_was_read |= card.xid_is_in_log;
        let is_at_fault = card.xid_was_read || self.life.bench.get().gpus[gpu].is_lost;
        card.faults_seen += u32::from(is_at_fault && !card.was_seen_at_fault);
        card.was_seen_at_fault |= is_at_fault;
        is_at_fault || card.faults_seen >= 3
    }

    fn start_or_end_job(&mut self, gpu: usize) {
        let ending = self.cards[gpu].job.take();
        let adapter = ModelAdapter {
            job: described(ending.unwrap_or(self.jobs), None, "plain"),
            gpus: Some(names(&[gpu])),
            request: "gpu_mode=exclusive".to_owned(),
            shared: false,
            running: None,
        };
        let (was_out, context) = (self.is_out_of_service(), self.life.files.context());
        let run = if ending.is_some() { epilog::run } else { prolog::run };
        let status = run(Hook {
            scheduler: SCHEDULER,
            adapter: &adapter,
            environment: &Environment::of(Vec::new()),
            whole_run: context.deadline,
            context,
            dry_run: false,
            usage_error: None,
        });
        self.note(format!("a hook on GPU {gpu}, ending {ending:?}: status {status}"));
        assert!(
            status != 0 || !self.examine(gpu),
            "a hook has passed a card that is known to fail"
        );
        assert!(status == 0 || self.cards[gpu].may_be_sick(), "a hook has failed a healthy card");
        assert_eq!(self.is_out_of_service(), was_out || status != 0);
        if status != 0 {
            self.examine(gpu);
        } else {
            // The hook has read the whole log, and not only its own card's part.
            self.cards.iter_mut().for_each(|card| card.xid_was_read |= card.xid_is_in_log);
        }
        if ending.is_none() {
            self.cards[gpu].job = (status == 0).then_some(self.jobs);
            (self.jobs, self.jobs_kept_off) =
                (self.jobs + 1, self.jobs_kept_off + usize::from(status));
        }
    }

    fn check(&mut self, caller: Caller) {
        let (was_out, context) = (self.is_out_of_service(), self.life.files.context());
        let (context_args, environment) = (&ContextArgs::default(), &Environment::of(Vec::new()));
        let survey = &mut verdict::take(context, None);
        let (scheduler, dry_run) = (SCHEDULER, false);
        let account = Steward { context, context_args, environment, scheduler, caller, dry_run }
            .apply(survey, None);
        self.note(format!("a check: {:?}, {:?}", account.actions, account.error));

        let sick = Vec::from_iter((0..self.cards.len()).filter(|gpu| self.examine(*gpu)));
        let is_out = self.is_out_of_service();
        if !sick.is_empty() {
            assert_eq!(is_out, was_out || caller == Caller::HealthCheck, "{sick:?} are sick");
        } else if !self.cards.iter().any(Card::may_be_sick) {
            let awaits_operator = account.reason.is_some_and(|it| it.contains("gpumode recover"));
            let may_stay_out = was_out && awaits_operator && caller == Caller::HealthCheck;
            assert!(!is_out || may_stay_out, "a healthy node is out of service");
        }
    }

    fn is_out_of_service(&mut self) -> bool {
        self.life.files.context().story_file().read().service.reason.is_some()
    }
}
