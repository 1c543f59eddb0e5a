//! What a site lets each job ask for, and what a job gets when it asks for nothing.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use toml::Spanned;

use super::Job;
use super::request::{BadRequest, Request, Source};
use crate::gpu::{GpuFacts, Mode};
use crate::os::text;
use crate::setting::{Cap, Choice, Key, Watts};

/// The keys of [`Rules`] are repeated here, since serde cannot place a mistake in a flattened table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    default_mode: Option<Mode>,
    allowed_modes: Option<Vec<Mode>>,
    default_power: Option<Cap>,
    power_watts: Option<Watts>,
    allow_mps: Option<bool>,
    partition: BTreeMap<String, Rules>,
    queue: BTreeMap<String, Rules>,
    /// Each name keeps its place in the file, since the group that is written first wins.
    group: BTreeMap<Spanned<String>, Rules>,
    user: BTreeMap<String, Rules>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    default_mode: Option<Mode>,
    allowed_modes: Option<Vec<Mode>>,
    default_power: Option<Cap>,
    power_watts: Option<Watts>,
    allow_mps: Option<bool>,
}

/// A request that the policy accepted.
#[derive(Default)]
pub struct Grant {
    pub request: Request,
    /// The request, with the site's defaults for what it leaves out.
    pub settings: Choice,
    pub mps: bool,
}

/// Writes a request for everything that was granted, site defaults included.
impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Choice { mode, power, power_watts: _ } = self.settings;
        Request { mode, power, mps: self.mps.then_some(true), notices: Vec::new() }.fmt(formatter)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}; {accepted}")]
pub struct Refusal {
    cause: Cause,
    accepted: String,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Malformed(BadRequest),
    #[error("GPU mode {0} is not allowed for this job")]
    Mode(Mode),
    #[error("a power cap of {0} is not allowed for this job")]
    Power(Cap),
    #[error("MPS is not allowed for this job")]
    Mps,
    #[error("MPS needs exclusive mode, and the job asks for {0}")]
    MpsInMode(Mode),
}

impl Policy {
    /// The groups that have rules of their own.
    pub fn groups(&self) -> Vec<String> {
        self.group.keys().map(|name| name.get_ref().clone()).collect()
    }

    /// The partitions and queues that have rules of their own.
    pub fn queues(&self) -> impl Iterator<Item = &String> {
        self.partition.keys().chain(self.queue.keys())
    }

    /// The rules for one job. For each key, a user's rule beats a group's, which beats a queue's.
    pub fn rules_for(&self, job: &Job, own_groups: &[String]) -> Rules {
        let mut groups: Vec<_> =
            self.group.iter().filter(|(name, _)| own_groups.contains(name.get_ref())).collect();
        groups.sort_by_key(|(name, _)| name.span().start);

        let mut strongest_first = Vec::new();
        strongest_first.extend(job.user.as_ref().and_then(|name| self.user.get(name)));
        strongest_first.extend(groups.into_iter().map(|(_, rules)| rules));
        if let Some(name) = &job.queue {
            strongest_first.extend(self.partition.get(name));
            strongest_first.extend(self.queue.get(name));
        }
        let site = self.site_rules();
        strongest_first.push(&site);
        let all = || strongest_first.iter();
        Rules {
            default_mode: all().find_map(|rules| rules.default_mode),
            allowed_modes: all().find_map(|rules| rules.allowed_modes.clone()),
            default_power: all().find_map(|rules| rules.default_power),
            power_watts: all().find_map(|rules| rules.power_watts),
            allow_mps: all().find_map(|rules| rules.allow_mps),
        }
    }

    /// The modes that any job may ask for, and that some card can take.
    pub fn modes_on_offer(&self, gpus: &[GpuFacts]) -> Vec<Mode> {
        let (rules, can_be_set) = (self.site_rules(), gpus.iter().any(|gpu| gpu.mode.is_some()));
        Mode::ALL
            .into_iter()
            .filter(|mode| can_be_set && rules.allowed_modes().contains(mode))
            .collect()
    }

    /// The rules of a job that no exception names.
    fn site_rules(&self) -> Rules {
        Rules {
            default_mode: self.default_mode,
            allowed_modes: self.allowed_modes.clone(),
            default_power: self.default_power,
            power_watts: self.power_watts,
            allow_mps: self.allow_mps,
        }
    }
}

impl Rules {
    pub fn allowed_modes(&self) -> &[Mode] {
        self.allowed_modes.as_deref().unwrap_or(&Mode::ALL)
    }

    pub fn has_default(&self) -> bool {
        self.judge(&[]).is_ok_and(|grant| !grant.settings.is_empty())
    }

    pub fn judge(&self, sources: &[Source]) -> Result<Grant, Refusal> {
        let Self { default_mode, allowed_modes: _, default_power, power_watts, allow_mps: _ } =
            *self;
        let refuse = |key, cause| Refusal { cause, accepted: self.accepted(key) };
        let request =
            Request::read(sources).map_err(|bad| refuse(bad.key(), Cause::Malformed(bad)))?;
        let Request { mode, power, mps, notices: _ } = request;
        let mps = mps == Some(true);
        match mode {
            Some(mode) if !self.allowed_modes().contains(&mode) => {
                return Err(refuse(Key::Mode, Cause::Mode(mode)));
            }
            _ if mps && !self.allows_mps() => return Err(refuse(Key::Mps, Cause::Mps)),
            Some(mode) if mps && mode != Mode::Exclusive => {
                let accepted = "leave one of the two out".to_owned();
                return Err(Refusal { cause: Cause::MpsInMode(mode), accepted });
            }
            _ => {}
        }
        if let Some(cap) = power.filter(|cap| !self.allows_cap(*cap)) {
            return Err(refuse(Key::Power, Cause::Power(cap)));
        }
        let settings = Choice {
            mode: if mps { Some(Mode::Exclusive) } else { mode.or(default_mode) },
            power: power.or(default_power),
            power_watts: power.and(power_watts),
        };
        Ok(Grant { request, settings, mps })
    }

    fn allows_mps(&self) -> bool {
        self.allow_mps != Some(false) && self.allowed_modes().contains(&Mode::Exclusive)
    }

    fn allows_cap(&self, cap: Cap) -> bool {
        self.power_watts.is_some_and(|range| match cap {
            Cap::Watts(watts) => (range.least..=range.most).contains(&watts),
            Cap::Percent(_) => true,
        })
    }

    fn accepted(&self, key: Key) -> String {
        match (key, self.power_watts) {
            (Key::Mode, _) if self.allowed_modes().is_empty() => {
                "this job may not ask for any mode".to_owned()
            }
            (Key::Mode, _) => format!("gpu_mode may be {}", text::choices(self.allowed_modes())),
            (Key::Power, Some(Watts { least, most })) => {
                format!("gpu_power may be {least} to {most} W")
            }
            (Key::Power, None) => "this job may not ask for any power cap".to_owned(),
            (Key::Mps, _) if self.allows_mps() => "gpu_mps may be yes or no".to_owned(),
            (Key::Mps, _) => "gpu_mps may only be no".to_owned(),
        }
    }
}
