//! A seeded test of the core against a model of what its users are owed.
//!
//! Each seed is one node's life: random hooks for whole GPUs and MIG instances, steps and operator's commands, with kills, failures,
//! reboots, requeues, late hooks, lowered limits, spells of `observe` and mistakes in the
//! configuration among them.
//! docs/testing.md has the commands.

mod adapter;
mod bench;
mod installation;
mod life;
mod mig_jobs;
mod operator;
mod oracle;
mod runs;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use life::Life;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn no_job_changes_anothers_gpu_and_every_gpu_gets_back() {
    let (wanted, first) = (setting("MODEL_JOBS", 10_000), setting("MODEL_SEED", 0));
    let (mut jobs, mut started, mut seed) = (0, 0, first);
    while jobs < wanted {
        let mut life = Life::new(seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| life.live())) {
            eprintln!("{}\nTo repeat it: MODEL_SEED={seed} MODEL_JOBS=1", life.diary.join("\n"));
            resume_unwind(panic);
        }
        jobs += (life.oracle.jobs.len() + life.mig_jobs.len()) as u64;
        started += life.oracle.jobs.iter().filter(|job| job.has_run).count() as u64;
        seed += 1;
    }
    println!(
        "{jobs} job lifecycles on {} nodes; {started} on whole GPUs got past their prologs; 0 GPUs stranded",
        seed - first
    );
    // Neither all smooth nor all trouble, or little was tested.
    assert!(wanted < 1000 || (jobs / 4..jobs * 9 / 10).contains(&started));
}
