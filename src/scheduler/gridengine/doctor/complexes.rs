//! The complexes, the host's values for them, and which card each RSMAP id means.

use super::cell::{Cell, Object};
use crate::gpu::GpuRef;
use crate::scheduler::examine::Findings;
use crate::scheduler::gridengine::qconf::{self, Complex, Counting};

const DEFINE: &str = "define it as gpumode setup gridengine says, or give its name in [gridengine]";

pub fn examine(cell: &Cell, host: &Object, queues: &[Object], findings: &Findings) {
    let settings = cell.settings;
    let complexes = match cell.qconf.ask(&["-sc"]) {
        Ok(table) => qconf::complexes(&table),
        Err(error) => return findings.error(error, super::REACH_QMASTER),
    };
    let gpu = &settings.gpu_complex;
    let complex = |name: &str| complexes.iter().find(|complex| complex.name == name);
    let value = |name| [host].into_iter().chain(queues).find_map(|at| at.complex_value(name));
    let hostname = host.get("hostname").unwrap_or("HOST");
    let give = |value: String| format!("qconf -mattr exechost complex_values {value} {hostname}");
    match complex(gpu) {
        None => findings.error(format!("there is no complex {gpu}"), DEFINE),
        Some(Complex { counting: Counting::NotConsumable, .. }) => findings.error(
            format!("the complex {gpu} is not consumable, so GPUs are handed out many times"),
            "make it so with qconf -mc",
        ),
        Some(Complex { default, .. }) if default.parse().is_ok_and(|n: f64| n > 0.0) => findings
            .warning(
                format!("the complex {gpu} has a default of {default}, which gpumode cannot see"),
                "make it 0 with qconf -mc",
            ),
        Some(_) => findings.ok(format!("the complex {gpu} counts GPUs")),
    }
    let has_cards = !cell.context.cards.shown.is_empty();
    for name in [&settings.mode_complex, &settings.power_complex, &settings.mps_complex] {
        let missing = format!("there is no complex {name} to ask with -l");
        match complex(name) {
            None if *name == settings.mode_complex => findings.warning(missing, DEFINE),
            None => findings.note(missing),
            Some(Complex { relation, .. }) if relation != "!=" => findings.warning(
                format!(
                    "the complex {name} has the relation {relation}, so only one value matches"
                ),
                "make it != with qconf -mc",
            ),
            Some(_) if has_cards && value(name).is_none() => findings.warning(
                format!("this host has no value for {name}, so jobs that ask for it run elsewhere"),
                give(format!("{name}=unset")),
            ),
            Some(_) => findings.ok(format!("the complex {name} takes a request")),
        }
    }
    if !has_cards {
        return;
    }
    if let Some((_, ids)) = value(gpu).and_then(|value| value.split_once('(')) {
        return show_ids(cell, ids.trim_end_matches(')'), findings);
    }
    let usable = show_choices(cell, findings);
    let remedy = give(format!("{gpu}={usable}"));
    match value(gpu).and_then(|count| count.parse::<usize>().ok()) {
        None => findings.warning(format!("this host has no value for {gpu}"), remedy),
        Some(count) if count > usable => findings.error(
            format!("this host offers {gpu}={count}, but only {usable} can be handed out"),
            remedy,
        ),
        Some(count) => findings.ok(format!("this host offers {count} GPUs, from those below")),
    }
}

/// Shows the card behind each id of an RSMAP, from which the scheduler chooses.
fn show_ids(cell: &Cell, ids: &str, findings: &Findings) {
    let mut shown = Vec::new();
    // An id may have attributes in brackets, and a topology mask after a colon.
    for id in crate::os::text::split_list(ids).map(|id| id.split('[').next().unwrap_or(id)) {
        let id = id.split_once(":S").map_or(id, |(id, _)| id);
        let range = GpuRef::parse_list(id).ok().filter(|names| names.len() > 1);
        let labels = range.map(|names| names.iter().map(GpuRef::label).collect());
        for id in labels.unwrap_or_else(|| vec![id.to_owned()]) {
            match cell.settings.gpu_numbers.read(&id) {
                _ if shown.contains(&id) => {}
                Ok(name) => cell.context.cards.show(&id, &name, "the host's RSMAP", findings),
                Err(error) => findings.error(error, "name the RSMAP's ids 0, gpu0, or by UUID"),
            }
            shown.push(id);
        }
    }
}

/// Shows the cards that gpumode chooses from where there is no RSMAP, and returns their count.
fn show_choices(cell: &Cell, findings: &Findings) -> usize {
    let (names, shown) = (&cell.settings.gpus, cell.context.cards);
    for name in names.iter().filter(|name| shown.named(name).next().is_none()) {
        let problem = format!("gridengine.gpus has {name}, which the driver does not show");
        findings.error(problem, format!("compare it with {}", shown.vendor.program()));
    }
    let mut cards: Vec<_> = names.iter().flat_map(|name| shown.named(name)).collect();
    cards.retain(|card| card.uuid.is_some() && !card.is_in_mig_mode());
    cards.sort_by_key(|card| card.index);
    cards.dedup_by_key(|card| card.index);
    cards.iter().for_each(|card| findings.number("any", card));
    cards.len()
}
