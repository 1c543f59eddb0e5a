//! Processes that are on a card though no job that holds it owns them.

use super::signal::{Card, Remedy, Signal, Symptom};
use super::{Level, SignalName};

pub const SIGNAL: Signal = Signal {
    name: SignalName::Leftovers,
    default_level: Level::Warn,
    remedy: Remedy("run gpumode recover --kill once no job holds the card", None),
    look: Some(|card| Ok(look(card))),
};

/// A hook does not come here. It finds the same processes while it has the card locked, and may end
/// them.
fn look(card: &Card) -> Option<Symptom> {
    let names: Vec<&str> = card.leftovers.iter().map(|leftover| leftover.name.as_str()).collect();
    let text = match names.len() {
        0 => return None,
        1 => "has a process left over".to_owned(),
        count => format!("has {count} processes left over"),
    };
    let is_certain = card.leftovers.iter().any(|leftover| leftover.is_certain);
    let symptom = if is_certain { Symptom::grave(text) } else { Symptom::mild(text) };
    // Otherwise `recover` would resume a node that its next prolog drains again.
    let fails_hooks = card.leftovers.iter().any(|leftover| leftover.fails_hooks);
    let default_level = fails_hooks.then_some(Level::Fail);
    Some(Symptom { names: Some(names.join(", and ")), default_level, ..symptom })
}
