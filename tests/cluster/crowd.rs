//! A seeded crowd of jobs, of which a fifth are cancelled or malformed.

use std::fs;

use crate::sandbox::Sandbox;
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Runs,
    Malformed,
    /// A moment after submission, which may find it waiting, in its prolog, running or over.
    Cancelled,
    CancelsItself,
}

pub struct Member {
    pub fate: Fate,
    pub gpus: usize,
    /// As `key=value`, with the state that it should give.
    pub request: Option<&'static str>,
    pub state: &'static str,
}

const REQUESTS: [(Option<&str>, &str); 6] = [
    (None, "exclusive"),
    (Some("gpu_mode=shared"), "shared"),
    (Some("gpu_mode=exclusive"), "exclusive"),
    (Some("gpu_mode=prohibited"), "prohibited"),
    (Some("gpu_power=300"), "exclusive+300W"),
    (Some("gpu_mps=yes"), "exclusive+mps"),
];
const MISTAKES: [&str; 5] =
    ["gpu_mode=sharde", "gpu_power=9000", "gpu_power=10%", "gpu_mps=maybe", "gpu_mode=%n../é"];

pub fn members(count: usize) -> Vec<Member> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let member = |number: usize| {
        let fate = match number % 20 {
            3 | 13 => Fate::Malformed,
            8 => Fate::Cancelled,
            18 => Fate::CancelsItself,
            _ => Fate::Runs,
        };
        let (request, state) = random.choice(REQUESTS).unwrap();
        let request = if fate == Fate::Malformed { random.choice(MISTAKES) } else { request };
        let gpus =
            random.choice([0, 1, 1, 1, 1, 2, 2, 4]).unwrap().max(usize::from(fate != Fate::Runs));
        Member { fate, gpus, request, state }
    };
    (0..count).map(member).collect()
}

/// Gives the node's configuration, and writes `member.sh NUMBER [COMMAND...]`. That notes the state
/// of its job's GPUs on this node, and then runs the command.
pub fn prepare(sandbox: &Sandbox, job_id: &str) -> String {
    let gpumode = sandbox.path("gpumode");
    let note = format!(
        "{} status | grep \" {job_id} (alice)\" | awk '{{print $6, $8}}' >>$HOME/saw-$1",
        gpumode.display()
    );
    write(&sandbox.path("home/member.sh"), format!("#!/bin/sh\n{note}\nshift\neval \"$@\"\n"));
    format!("policy.power_watts = [200, 700]\nmps.program = {:?}", install_mps(sandbox.folder()))
}

/// Waits for as long as `left` keeps falling.
pub fn await_all(mut left: impl FnMut() -> usize) {
    let mut least = usize::MAX;
    while least > 0 {
        wait_until("another job has ended", || {
            let now = left();
            let has_fallen = now < least;
            least = least.min(now);
            has_fallen
        });
    }
}

#[track_caller]
pub fn assert_each_saw_its_state(sandbox: &Sandbox, members: &[Member]) {
    for (number, member) in members.iter().enumerate() {
        let saw = fs::read_to_string(sandbox.path(&format!("home/saw-{number}"))).ok();
        let expected = Some(format!("{} held\n", member.state).repeat(member.gpus));
        match member.fate {
            Fate::Malformed => assert_eq!(saw, None, "job {number} ran"),
            Fate::Cancelled if saw.as_deref().unwrap_or_default().is_empty() => {}
            _ => assert_eq!(saw, expected, "job {number}"),
        }
    }
}
