//! The complexes, the host's values for them, and which card each RSMAP id means.

use super::cell::Object;
use crate::gpu::GpuRef;
use crate::scheduler::examine::{Context, Findings};
use crate::scheduler::gridengine::qconf::{Complex, Counting};
use crate::scheduler::gridengine::settings::Settings;

const DEFINE: &str = "define it as gpumode setup gridengine says, or give its name in [gridengine]";

pub fn examine(
    context: &Context,
    complexes: &[Complex],
    host: &Object,
    queues: &[Object],
    findings: &Findings,
) {
    let settings = context.config.table::<Settings>();
    let gpu = &settings.gpu_complex;
    let complex = |name: &str| complexes.iter().find(|complex| complex.name == name);
    let value = |name| [host].into_iter().chain(queues).find_map(|at| at.complex_value(name));
    let give = |value: String| {
        let host = host.get("hostname").unwrap_or("HOST");
        format!("qconf -mattr exechost complex_values {value} {host}")
    };
    match complex(gpu) {
        None => findings.error(format!("there is no complex {gpu}"), DEFINE),
        Some(Complex { counting: Counting::NotConsumable, .. }) => findings.error(
            format!("the complex {gpu} is not consumable, so GPUs are handed out many times"),
            "make it so with qconf -mc",
        ),
        Some(Complex { default, .. }) if default.parse().is_ok_and(|n: f64| n > 0.0) => {
            findings.warning(
                format!("the complex {gpu} has a default of {default}, which gpumode cannot see"),
                "make it 0 with qconf -mc",
            );
        }
        Some(_) => findings.ok(format!("the complex {gpu} counts GPUs")),
    }
    let has_cards = !context.cards.shown.is_empty();
    for name in [&settings.mode_complex, &settings.power_complex, &settings.mps_complex] {
        match complex(name) {
            None if *name == settings.mode_complex => {
                findings.warning(format!("there is no complex {name} to ask with -l"), DEFINE);
            }
            None => findings.note(format!("there is no complex {name} to ask with -l")),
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
        return show_ids(context, ids.trim_end_matches(')'), findings);
    }
    let usable = show_choices(context, findings);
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

/// With an RSMAP, the scheduler chooses.
fn show_ids(context: &Context, ids: &str, findings: &Findings) {
    let numbering = context.config.table::<Settings>().gpu_numbers;
    let mut shown = Vec::new();
    // An id may have attributes in brackets, and a topology mask after a colon.
    for id in crate::os::text::split_list(ids).map(|id| id.split('[').next().unwrap_or(id)) {
        let id = id.split_once(":S").map_or(id, |(id, _)| id);
        let range = GpuRef::parse_list(id).ok().filter(|names| names.len() > 1);
        for id in
            range.map_or(vec![id.to_owned()], |names| names.iter().map(GpuRef::label).collect())
        {
            match numbering.read(&id) {
                _ if shown.contains(&id) => {}
                Ok(name) => context.cards.show(&id, &name, "the host's RSMAP", findings),
                Err(error) => findings.error(error, "name the RSMAP's ids 0, gpu0, or by UUID"),
            }
            shown.push(id);
        }
    }
}

/// Without one gpumode does, and there are no numbers. Returns how many it can choose from.
fn show_choices(context: &Context, findings: &Findings) -> usize {
    let names = &context.config.table::<Settings>().gpus;
    for name in names.iter().filter(|name| context.cards.named(name).next().is_none()) {
        let problem = format!("gridengine.gpus has {name}, which the driver does not show");
        findings.error(problem, "compare it with nvidia-smi");
    }
    let mut cards: Vec<_> = names.iter().flat_map(|name| context.cards.named(name)).collect();
    cards.retain(|card| card.uuid.is_some() && !card.is_in_mig_mode());
    cards.sort_by_key(|card| card.index);
    cards.dedup_by_key(|card| card.index);
    cards.iter().for_each(|card| findings.number("any", card));
    cards.len()
}
