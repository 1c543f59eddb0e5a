//! Runs hooks and commands on the model's node, and checks what must hold of every run.

use super::adapter::ModelAdapter;
use super::bench::Fuse;
use super::life::Life;
use crate::commands::hook::Hook;
use crate::job::Outcome;
use crate::node::{NodeError, WorkerContext};
use crate::os::environment::Environment;
use crate::scheduler;

pub const SCHEDULER: &str = "manual";

/// How a hook has ended.
pub struct Ended {
    /// What the scheduler was told.
    pub effect: Outcome,
    /// What the scheduler would have been told without `observe`.
    pub unobserved: Outcome,
    /// The entries that the hook has added.
    pub history: Vec<serde_json::Value>,
    /// Nothing was lost, full or cut short.
    pub was_smooth: bool,
}

impl Life {
    /// Runs a whole prolog or epilog, which may change `own` GPUs and no others.
    pub fn run_hook(
        &mut self,
        title: String,
        own: &[usize],
        adapter: &ModelAdapter,
        run: fn(Hook) -> u8,
    ) -> Ended {
        let (mut log, mut effect) = (String::new(), Outcome::Done);
        let (unobserved, was_smooth) = self.with_mishaps(title, own, true, |life| {
            let context = life.files.context();
            let status = run(Hook {
                scheduler: scheduler::named(SCHEDULER).unwrap(),
                adapter,
                environment: &Environment::of(Vec::new()),
                whole_run: context.deadline,
                context,
                dry_run: false,
                usage_error: None,
            });
            effect = [Outcome::Done, Outcome::Fault, Outcome::Shortage, Outcome::Refused]
                [usize::from(status)];
            log = life.files.take("syslog");
            match effect {
                _ if log.contains("would have been a fault") => Outcome::Fault,
                _ if log.contains("would have refused") => Outcome::Refused,
                effect => effect,
            }
        });
        let history = self.files.take("history");
        let history: Vec<serde_json::Value> =
            history.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(effect, if self.files.observes() { Outcome::Done } else { unobserved });
        assert!(log.contains(&format!("outcome={}", effect.word())), "{log}");
        assert!(
            effect == Outcome::Done
                || history.iter().any(|entry| entry["outcome"] == effect.word())
        );
        Ended { effect, unobserved, history, was_smooth }
    }

    /// Runs a command's work, which may change `own` GPUs and no others. Says whether it succeeded.
    pub fn run(
        &mut self,
        title: String,
        own: &[usize],
        may_fail: bool,
        work: impl FnOnce(&WorkerContext) -> Result<(), NodeError>,
    ) -> bool {
        let run = |life: &mut Self| {
            life.files.context().with_node(false, |node| Ok(work(node)?)).outcome()
        };
        self.with_mishaps(title, own, may_fail, run).0 == Outcome::Done
    }

    /// Returns the outcome, and whether the run met no trouble.
    fn with_mishaps(
        &mut self,
        title: String,
        own: &[usize],
        may_fail: bool,
        run: impl FnOnce(&mut Self) -> Outcome,
    ) -> (Outcome, bool) {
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
        let settings =
            |life: &Self| Vec::from_iter(life.bench.get().gpus.iter().map(|fake| fake.settings));
        let (before, outcome, after) = (settings(self), run(self), settings(self));
        self.diary.push(format!("{title} on {own:?} with {fuses:?}: {outcome:?}, {after:?}"));
        let is_smooth = trouble > 1 && self.bench.is_well();
        assert!(outcome != Outcome::Fault || !is_smooth, "a run failed on a node that is well");
        for gpu in (0..before.len()).filter(|gpu| !own.contains(gpu)) {
            assert_eq!(after[gpu], before[gpu], "GPU {gpu} was not this run's to change");
        }
        (outcome, is_smooth)
    }
}
