//! Decides how a run ends, from its events and the settings alone. No I/O.

use super::event::Event;
use crate::config::{Config, OnFault};
use crate::job::Outcome;

/// All that the outcome depends on, besides the events. The default is for an operator's command,
/// in which every obstacle counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strictness {
    /// `observe` is on, so nothing stops a job.
    pub observes: bool,
    /// `on_fault = "continue"`
    pub forgives_faults: bool,
    /// The scheduler would run the job even if this hook refused it.
    pub cannot_refuse: bool,
    /// The job's owner has set a limit that may cause a fault, which must then drain nothing.
    pub blames_user_for_faults: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    /// What the log and the history record.
    pub outcome: Outcome,
    /// What the scheduler is told, and so what becomes of the job and the node.
    pub effect: Outcome,
}

impl Strictness {
    /// The site's part of the strictness. A hook adds its scheduler's part.
    pub fn of(config: &Config) -> Self {
        let forgives_faults = config.on_fault == OnFault::Continue;
        Self { observes: config.observe, forgives_faults, ..Self::default() }
    }

    /// The effect of a run in which a fault is the only obstacle.
    pub fn effect_of_fault(self) -> Outcome {
        decide(&[Event::fault("")], self).effect
    }
}

pub fn decide(events: &[Event], strictness: Strictness) -> Decision {
    let has = |is_wanted: fn(&Event) -> bool| !strictness.observes && events.iter().any(is_wanted);
    let (has_fault, is_refused) = (has(Event::is_fault), has(Event::is_refusal));
    let outcome = if has_fault {
        Outcome::Fault
    } else if is_refused {
        Outcome::Refused
    } else if has(|event| matches!(event, Event::Shortage(_))) {
        Outcome::Shortage
    } else {
        Outcome::Done
    };
    // No other host would refuse a job out of this host's doubt, so the job is requeued instead.
    let is_requeued = strictness.cannot_refuse && has(|event| matches!(event, Event::Doubt(_)));
    let refusal = if is_requeued { Outcome::Shortage } else { Outcome::Refused };
    let is_users_fault = strictness.blames_user_for_faults && !has(Event::shows_sick_card);
    let effect = match outcome {
        Outcome::Fault if strictness.forgives_faults && is_refused => refusal,
        Outcome::Fault if strictness.forgives_faults => Outcome::Done,
        Outcome::Fault if is_users_fault => Outcome::Refused,
        Outcome::Refused => refusal,
        outcome => outcome,
    };
    Decision { outcome, effect }
}

#[cfg(test)]
mod tests {
    use Outcome::{Done, Fault, Refused, Shortage};

    use super::*;
    use crate::node::event::Message;
    use crate::node::health::{Finding, Level, Need, SignalName};

    /// Each row has the events, the settings, the outcome and the effect.
    const TABLE: [(&str, &str, Outcome, Outcome); 29] = [
        ("", "", Done, Done),
        ("notice remark", "", Done, Done),
        ("warning", "", Done, Done),
        ("doubt", "", Done, Done),
        ("doubt", "cannot_refuse", Done, Done),
        ("shortage", "", Shortage, Shortage),
        ("shortage", "continue", Shortage, Shortage),
        ("refusal", "", Refused, Refused),
        ("refusal", "continue", Refused, Refused),
        ("refusal", "cannot_refuse", Refused, Refused),
        ("refusal shortage", "", Refused, Refused),
        ("refusal doubt", "", Refused, Refused),
        ("refusal doubt", "cannot_refuse", Refused, Shortage),
        ("fault", "", Fault, Fault),
        ("failed_gate", "", Fault, Fault),
        ("fault refusal shortage", "", Fault, Fault),
        ("fault", "continue", Fault, Done),
        ("failed_gate", "continue", Fault, Done),
        ("fault refusal", "continue", Fault, Refused),
        ("fault refusal doubt", "continue cannot_refuse", Fault, Shortage),
        ("fault", "users_limit", Fault, Refused),
        ("failed_gate", "users_limit", Fault, Fault),
        ("fault failed_gate", "users_limit", Fault, Fault),
        ("fault lost_card", "users_limit", Fault, Fault),
        ("fault warning", "users_limit", Fault, Refused),
        ("fault", "users_limit continue", Fault, Done),
        ("fault doubt", "users_limit cannot_refuse", Fault, Refused),
        ("fault failed_gate refusal shortage", "observe", Done, Done),
        ("fault refusal doubt", "observe cannot_refuse users_limit", Done, Done),
    ];

    fn event(name: &str) -> Event {
        let finding = Finding::new(SignalName::Fabric, Level::Fail, "", "");
        match name {
            "notice" => Event::for_user(""),
            "remark" => Event::for_admin(""),
            "warning" => Event::HealthFinding { finding, is_fault: false },
            "failed_gate" => Event::HealthFinding { finding, is_fault: true },
            "lost_card" => {
                let finding = Finding::new(SignalName::Lost, Level::Fail, "", "");
                Event::HealthFinding { finding: finding.needing(Need::Reset), is_fault: false }
            }
            "doubt" => Event::Doubt(Message::new("")),
            "shortage" => Event::Shortage(Message::new("")),
            "refusal" => Event::refusal(""),
            "fault" => Event::fault(""),
            _ => panic!("{name} is no event"),
        }
    }

    #[test]
    fn the_decision_follows_the_table_in_either_order_of_the_events() {
        for (names, settings, outcome, effect) in TABLE {
            let strictness = Strictness {
                observes: settings.contains("observe"),
                forgives_faults: settings.contains("continue"),
                cannot_refuse: settings.contains("cannot_refuse"),
                blames_user_for_faults: settings.contains("users_limit"),
            };
            let mut events = Vec::from_iter(names.split_whitespace().map(event));
            for _ in 0..2 {
                let decision = decide(&events, strictness);
                assert_eq!(decision, Decision { outcome, effect }, "{names} under {settings}");
                events.reverse();
            }
        }
    }
}
