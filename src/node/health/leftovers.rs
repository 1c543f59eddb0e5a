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
    let text = format!("has {}", names.first().map(|_| names.join(", and "))?) + " left over";
    let is_certain = card.leftovers.iter().any(|leftover| leftover.is_certain);
    let symptom = if is_certain { Symptom::grave(text) } else { Symptom::mild(text) };
    // Otherwise `recover` would resume a node that its next prolog drains again.
    let fails_hooks = card.leftovers.iter().any(|leftover| leftover.fails_hooks);
    Some(Symptom { default_level: fails_hooks.then_some(Level::Fail), ..symptom })
}
