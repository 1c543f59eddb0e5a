//! A seeded test of the core against a model of what its users are owed.
//!
//! Each seed is one node's life: random hooks for whole GPUs and MIG instances, steps and operator's commands, with kills, failures,
//! reboots, requeues, late hooks, lowered limits, spells of `observe` and mistakes in the
//! configuration among them.
//! docs/contributing/testing.md has the commands.

mod adapter;
mod bench;
mod installation;
mod life;
mod mig_jobs;
mod operator;
mod oracle;
mod runs;
mod sickness;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::gpu::Vendor;
use life::Life;
use sickness::Ward;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Prints what has happened in a life that fails.
fn with_diary(life: &mut Life, seed: u64, live: impl FnOnce(&mut Life)) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| live(life))) {
        eprintln!("{}\nTo repeat it: MODEL_SEED={seed} MODEL_JOBS=1", life.diary.join("\n"));
        resume_unwind(panic);
    }
}

#[test]
fn no_job_starts_on_a_card_that_was_seen_to_fail_and_no_healthy_node_is_drained() {
    let (wanted, first) = (setting("MODEL_JOBS", 10_000).div_ceil(5), setting("MODEL_SEED", 0));
    let (mut jobs, mut kept_off, mut seed) = (0, 0, first);
    while jobs < wanted {
        with_diary(&mut Life::new(seed, Vendor::Nvidia), seed, |life| {
            let mut ward = Ward::new(life);
            ward.live();
            (jobs, kept_off) = (jobs + ward.jobs as u64, kept_off + ward.jobs_kept_off as u64);
        });
        seed += 1;
    }
    println!("{jobs} jobs on {} nodes with sick cards; {kept_off} were kept off one", seed - first);
    assert!(wanted < 1000 || (jobs / 10..jobs * 9 / 10).contains(&kept_off));
}

#[test]
fn no_job_changes_anothers_gpu_and_every_gpu_gets_back() {
    live_lives(Vendor::Nvidia, setting("MODEL_JOBS", 10_000));
}

#[test]
fn the_same_holds_of_amds_cards_which_refuse_and_round() {
    live_lives(Vendor::Amd, setting("MODEL_JOBS", 10_000).div_ceil(4));
}

fn live_lives(vendor: Vendor, wanted: u64) {
    let first = setting("MODEL_SEED", 0);
    let (mut jobs, mut started, mut seed) = (0, 0, first);
    while jobs < wanted {
        let mut life = Life::new(seed, vendor);
        with_diary(&mut life, seed, Life::live);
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
