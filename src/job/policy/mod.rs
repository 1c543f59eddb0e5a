//! What a site lets each job ask for, and what a job gets when it asks for nothing.

mod site;
mod tables;

pub use site::{HostsPolicy, SitePolicy};
use tables::Applicable;
pub use tables::{Kind, Policy, RuleName, Ruled};

use super::Job;
use super::request::{BadRequest, Request, Source};
use crate::gpu::{GpuFacts, Mode};
use crate::os::text;
use crate::setting::{Cap, CapRange, Choice, Key};

/// The rules for one job. Each key has the value of the strongest rule that sets it.
#[derive(Debug, Default)]
pub struct Rules {
    default_mode: Option<Ruled<Mode>>,
    allowed_modes: Option<Ruled<Vec<Mode>>>,
    default_power: Option<Ruled<Cap>>,
    power_watts: Option<Ruled<CapRange>>,
    /// No rule lifts another's ceiling, so this key has the value of every rule.
    max_power: Vec<Ruled<Cap>>,
    allow_mps: Option<Ruled<bool>>,
}

/// A request that the policy accepted.
#[derive(Default)]
pub struct Grant {
    pub request: Request,
    /// The request, with the site's defaults for what it leaves out.
    pub settings: Choice,
    pub mps: bool,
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

impl Refusal {
    /// Whether the request's own text is at fault, so that no rule would accept it.
    pub fn is_malformed(&self) -> bool {
        matches!(self.cause, Cause::Malformed(_) | Cause::MpsInMode(_))
    }
}

impl Policy {
    pub fn rules_for(&self, job: &Job, own_groups: &[String]) -> Rules {
        Rules::of(&self.applicable_to(job, own_groups))
    }

    /// The modes that any job may ask for, and that some card can take.
    pub fn modes_on_offer(&self, gpus: &[GpuFacts]) -> Vec<Mode> {
        let rules = Rules::of(&self.applicable_to_all());
        let can_be_set = gpus.iter().any(|gpu| gpu.mode.is_some());
        Mode::ALL
            .into_iter()
            .filter(|mode| can_be_set && rules.allowed_modes().contains(mode))
            .collect()
    }
}

impl Rules {
    fn of(rules: &Applicable) -> Self {
        Self {
            default_mode: rules.values("default_mode", |table| table.default_mode).next(),
            allowed_modes: rules
                .values("allowed_modes", |table| table.allowed_modes.clone())
                .next(),
            default_power: rules.values("default_power", |table| table.default_power).next(),
            power_watts: rules.values("power_watts", |table| table.power_watts).next(),
            max_power: rules.values("max_power", |table| table.max_power).collect(),
            allow_mps: rules.values("allow_mps", |table| table.allow_mps).next(),
        }
    }

    pub fn allowed_modes(&self) -> &[Mode] {
        self.allowed_modes.as_ref().map_or(&Mode::ALL, |modes| &modes.value)
    }

    pub fn has_default(&self) -> bool {
        self.judge(&[]).is_ok_and(|grant| !grant.settings.is_empty())
    }

    pub fn judge(&self, sources: &[Source]) -> Result<Grant, Refusal> {
        let Self {
            default_mode,
            allowed_modes: _,
            default_power,
            power_watts,
            max_power,
            allow_mps: _,
        } = self;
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
            accounting: false,
            mode: if mps { Some(Mode::Exclusive) } else { mode.or(value(default_mode)) },
            power: power.or(value(default_power)),
            power_watts: power.and(power_watts.as_ref()).map(Ruled::for_card),
            max_power: max_power.iter().map(Ruled::for_card).collect(),
        };
        Ok(Grant { request, settings, mps })
    }

    /// What is left for a job whose request was refused.
    pub fn only_ceilings(&self) -> Grant {
        let max_power = self.max_power.iter().map(Ruled::for_card).collect();
        Grant { settings: Choice { max_power, ..Choice::default() }, ..Grant::default() }
    }

    fn allows_mps(&self) -> bool {
        value(&self.allow_mps) != Some(false) && self.allowed_modes().contains(&Mode::Exclusive)
    }

    fn allows_cap(&self, cap: Cap) -> bool {
        value(&self.power_watts).is_some_and(|range| range.may_contain(cap))
            && !self.max_power.iter().any(|ceiling| cap.exceeds(ceiling.value))
    }

    /// Says what the job may ask for, and names the rule that decides it.
    fn accepted(&self, key: Key) -> String {
        let modes_rule = self.allowed_modes.as_ref().map(|modes| &modes.rule);
        let rule = match (key, &self.allow_mps) {
            (Key::Mode, _) => modes_rule,
            (Key::Power, _) => self.power_watts.as_ref().map(|range| &range.rule),
            (Key::Mps, _) if self.allows_mps() => None,
            (Key::Mps, Some(Ruled { value: false, rule })) => Some(rule),
            (Key::Mps, _) => modes_rule,
        };
        let under = rule.map(|rule| format!(" under {rule}")).unwrap_or_default();
        let may_ask_for_cap = key == Key::Power && self.power_watts.is_some();
        let ceilings = self.lowest_ceilings().filter(|_| may_ask_for_cap);
        let ceilings: String = ceilings.map(|ceiling| ceiling.for_card().as_ceiling()).collect();
        self.choices(key) + &under + &ceilings
    }

    /// The ceilings that are the lowest on some card.
    fn lowest_ceilings(&self) -> impl Iterator<Item = &Ruled<Cap>> {
        let all = &self.max_power;
        all.iter().filter(|own| !all.iter().any(|other| own.value.exceeds(other.value)))
    }

    fn choices(&self, key: Key) -> String {
        match (key, value(&self.power_watts)) {
            (Key::Mode, _) if self.allowed_modes().is_empty() => {
                "this job may not ask for any mode".to_owned()
            }
            (Key::Mode, _) => format!("gpu_mode may be {}", text::choices(self.allowed_modes())),
            (Key::Power, Some(range)) => format!("gpu_power may be {range}"),
            (Key::Power, None) => {
                "this job may not ask for any power cap, since no rule gives it power_watts"
                    .to_owned()
            }
            (Key::Mps, _) if self.allows_mps() => "gpu_mps may be yes or no".to_owned(),
            (Key::Mps, _) => "gpu_mps may only be no".to_owned(),
        }
    }
}

fn value<T: Copy>(key: &Option<Ruled<T>>) -> Option<T> {
    key.as_ref().map(|key| key.value)
}
