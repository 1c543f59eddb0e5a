//! Decides what to do next with a node, so that its scheduler agrees with the verdict. No I/O.

use super::Caller;
use crate::node::health::{Finding, Level, Need, Service, TestState};
use crate::os::clock::DAY;
use crate::os::text;
use crate::scheduler::control::{Node, Reason};

const MOST_RESUMES_A_DAY: usize = 3;
const LONGEST_CAUSE: usize = 200;
const RECOVER: &str = "it waits for gpumode recover";
pub const REFUSED: &str = "Slurm has refused its registration; make slurm.conf and gres.conf match \
    the node, and restart slurmctld and slurmd";

pub enum Verdict<'a> {
    Well,
    /// These findings are all failures, the most telling first.
    Critical(Vec<&'a Finding>),
    /// gpumode could not see the whole node, for this reason.
    Unknown(String),
}

pub struct Situation<'a> {
    pub verdict: Verdict<'a>,
    /// What had been done with the node before this round.
    pub service: Service,
    pub caller: Caller,
    /// The configuration lets a sick card take the node out of service.
    pub is_strict: bool,
    pub may_reboot: bool,
    pub has_test: bool,
    pub has_just_booted: bool,
    /// A reboot of a day ago or less would be on record. A diskless node forgets its last one.
    pub remembers_reboots: bool,
    /// The time, in seconds since 1970.
    pub now: u64,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Drain the node, or give its drain a new cause.
    Drain(String),
    /// Keep the node out until an operator's `recover`, for this cause.
    GiveUp(String),
    Reboot,
    Test,
    Resume,
    /// The node stays out of service, for this reason.
    Wait(String),
}

impl Situation<'_> {
    pub fn next_step(&self, node: &Node) -> Step {
        let cause = match (&node.reason, &self.verdict) {
            (Reason::Own(cause), _) => cause,
            (Reason::None, Verdict::Critical(failures))
                if self.may_drain() && !node.offers_no_gpus =>
            {
                return Step::Drain(as_reason(&failures[0].text));
            }
            (_, Verdict::Well) if node.is_refused => return Step::Wait(REFUSED.to_owned()),
            _ => return Step::Nothing,
        };
        let step = match &self.verdict {
            Verdict::Critical(failures) => self.while_sick(node, cause, failures),
            Verdict::Unknown(why) => Step::Wait(why.clone()),
            Verdict::Well => self.once_well(node, cause),
        };
        // Slurm 22.05 drops the drain of a node whose reboot takes long, and keeps the reason.
        let has_lost_drain = !node.is_drained && self.is_strict && step != Step::Resume;
        if has_lost_drain { Step::Drain(cause.clone()) } else { step }
    }

    fn while_sick(&self, node: &Node, cause: &str, failures: &[&Finding]) -> Step {
        let (first, last_reboot) = (failures[0], self.service.last_reboot);
        let needs = |need| failures.iter().any(|finding| finding.needs == Some(need));
        // The first cause stays, as the likeliest, unless the node now needs a person.
        let new_cause = as_reason(&first.text);
        if self.may_drain() && needs(Need::Replacement) && cause != new_cause {
            return Step::Drain(new_cause);
        }
        if !(self.may_drain() && self.may_reboot && needs(Need::Reset)) || needs(Need::Replacement)
        {
            return Step::Wait(first.to_string());
        }
        let obstacle = if self.awaits_reboot(node) {
            "its reboot is under way"
        } else if last_reboot.is_some_and(|time| self.now.saturating_sub(time) < DAY) {
            "gpumode has rebooted it within a day"
        } else if !self.remembers_reboots {
            "it is rebooted once it has been up for a day, since state_dir has not outlasted a boot"
        } else if node.has_jobs {
            "it is rebooted once its jobs have ended"
        } else {
            return Step::Reboot;
        };
        Step::Wait(format!("{}, and {obstacle}", first.text))
    }

    fn once_well(&self, node: &Node, cause: &str) -> Step {
        let test = self.service.test.as_ref().filter(|_| self.has_test);
        // A resume would cancel the reboot, whoever has asked for it.
        if self.awaits_reboot(node) {
            Step::Wait("it is to be rebooted first".to_owned())
        } else if let Some(why) = &self.service.awaits_recover {
            if cause.contains(RECOVER) {
                Step::Wait(why.clone())
            } else {
                Step::GiveUp(why.clone())
            }
        } else if self.recent_resumes().len() >= MOST_RESUMES_A_DAY {
            Step::GiveUp(format!(
                "{RECOVER}: it was resumed three times in a day, and then {cause}"
            ))
        } else if let Some(failure) = test.and_then(TestState::failure) {
            Step::GiveUp(format!("{RECOVER}: health.test {failure}"))
        } else if !self.has_test || test.is_some() {
            Step::Resume
        } else if node.has_jobs {
            Step::Wait("health.test runs once its jobs have ended".to_owned())
        } else if node.is_rebooting {
            // The reboot may yet time out and lose its drain, which nothing restores during a test.
            Step::Wait("health.test runs once the scheduler has seen the reboot end".to_owned())
        } else {
            Step::Test
        }
    }

    fn may_drain(&self) -> bool {
        self.is_strict && self.caller == Caller::HealthCheck
    }

    /// The most telling failure comes first.
    pub fn failures(&self) -> &[&Finding] {
        if let Verdict::Critical(failures) = &self.verdict { failures } else { &[] }
    }

    /// The scheduler learns only some time after a boot that the reboot is over.
    pub fn awaits_reboot(&self, node: &Node) -> bool {
        node.is_to_reboot || (node.is_rebooting && !self.has_just_booted)
    }

    pub fn recent_resumes(&self) -> Vec<u64> {
        let is_recent = |time: &u64| self.now.saturating_sub(*time) < DAY;
        self.service.resumes.iter().copied().filter(is_recent).collect()
    }
}

/// The cause as the scheduler will show it.
pub fn as_reason(cause: &str) -> String {
    text::one_line(cause, LONGEST_CAUSE)
}

impl Step {
    /// The sentence for a dry run.
    pub fn foretold(&self, node: &str) -> Option<String> {
        Some(match self {
            Self::Nothing => return None,
            Self::Drain(cause) | Self::GiveUp(cause) => format!("{node} would be drained: {cause}"),
            Self::Reboot => format!("{node} would be rebooted"),
            Self::Test => format!("health.test would start on {node}"),
            Self::Resume => format!("{node} would be resumed"),
            Self::Wait(why) => format!("{node} stays drained: {why}"),
        })
    }
}

impl<'a> Verdict<'a> {
    /// `blind_spot` says why the findings may not be the whole truth, if that is so.
    pub fn of(findings: &'a [Finding], blind_spot: Option<String>) -> Self {
        let unknown = findings.iter().find(|finding| finding.level == Level::Unknown);
        let others = findings.iter().filter(|finding| finding.level == Level::Fail);
        match (blind_spot, Finding::most_telling(findings)) {
            (Some(why), _) => Self::Unknown(why),
            (None, Some(first)) => Self::Critical(
                [first].into_iter().chain(others.filter(|it| *it != first)).collect(),
            ),
            (None, None) => unknown.map_or(Self::Well, |it| Self::Unknown(it.to_string())),
        }
    }
}
