//! The things at a site that need somebody's attention.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::FleetNode;
use crate::gpu::GpuUuid;
use crate::node::health::{Level, SignalName, card_name};
use crate::node::site::{CardInVerdict, FindingInVerdict, Verdict};
use crate::os::text;

/// From the most pressing to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    SickCard,
    RepeatOffender,
    SickNode,
    Doubt,
    Silent,
    Warning,
}

/// The fields are a public interface.
#[derive(Serialize)]
pub struct Concern {
    pub kind: Kind,
    /// A concern at `Ignore` is only a heads-up, and leaves the exit status alone.
    pub level: Level,
    /// One mistake in a shared file troubles every node, and is still one concern.
    pub nodes: Vec<String>,
    pub gpu: Option<GpuUuid>,
    pub serial: Option<String>,
    pub text: String,
    pub remedy: String,
}

impl Kind {
    pub fn heading(self) -> &'static str {
        match self {
            Self::SickCard => "Sick cards",
            Self::RepeatOffender => "Repeat offenders",
            Self::SickNode => "Sick nodes",
            Self::Doubt => "Nodes in doubt",
            Self::Silent => "Nodes not reporting",
            Self::Warning => "Warnings",
        }
    }

    /// Counts the cards or the nodes that `concerns`, which are of this kind, are about.
    pub(super) fn counted(self, concerns: &[Concern]) -> String {
        let cards: HashSet<_> = concerns.iter().map(|it| (&it.nodes, &it.gpu)).collect();
        let nodes: HashSet<_> = concerns.iter().flat_map(|it| &it.nodes).collect();
        let nodes_that_are = |what| format!("{} {what}", text::counted(nodes.len(), "node"));
        match self {
            Self::SickCard => text::counted(cards.len(), "sick card"),
            Self::RepeatOffender => text::counted(cards.len(), "repeat offender"),
            Self::SickNode => text::counted(nodes.len(), "sick node"),
            Self::Doubt => nodes_that_are("in doubt"),
            Self::Silent => nodes_that_are("not reporting"),
            Self::Warning => nodes_that_are("with a warning"),
        }
    }
}

pub(super) fn of(nodes: &[FleetNode]) -> Vec<Concern> {
    let (mut concerns, mut places) = (Vec::<Concern>::new(), HashMap::new());
    for concern in nodes.iter().flat_map(of_node) {
        let key = (concern.kind, concern.gpu.clone(), concern.text.clone(), concern.remedy.clone());
        let place = *places.entry(key).or_insert(concerns.len());
        match concerns.get_mut(place) {
            Some(same) if same.nodes.last() == concern.nodes.last() => {}
            Some(same) => same.nodes.extend(concern.nodes),
            None => concerns.push(concern),
        }
    }
    concerns.sort_by_key(|concern| concern.kind);
    concerns
}

fn of_node(node: &FleetNode) -> Vec<Concern> {
    let mut concerns = Vec::from_iter(node.is_silent.then(|| silence(node)));
    let Some(verdict) = &node.verdict else { return concerns };
    concerns.extend(verdict.findings.iter().map(|finding| of_finding(node, verdict, finding)));

    let is_named = |card: &CardInVerdict| {
        concerns.iter().any(|it| it.kind == Kind::RepeatOffender && it.gpu == card.gpu)
    };
    let offenders = verdict.cards.iter().filter(|card| card.recent_faults >= 2 && !is_named(card));
    let offenders = Vec::from_iter(offenders.map(|card| {
        let (name, faults) = (card_name(card.gpu.as_ref(), card.pci), card.recent_faults);
        let text = format!("{name} has had {faults} faults of its memory or its bus in 30 days");
        let remedy = "see gpumode fleet --gpu for a record to send to its supplier";
        Concern::new(node, Kind::RepeatOffender, Level::Ignore, text, remedy).on(Some(card))
    }));
    concerns.extend(offenders);

    // The cards may be well again while the node waits for its test, or for an operator.
    let is_explained = concerns.iter().any(|concern| concern.level == Level::Fail);
    concerns.extend(verdict.reason.as_ref().filter(|_| !is_explained).map(|reason| {
        let text = format!("passes its check, but is still out of service ({reason})");
        let remedy = "run gpumode check --apply --dry-run there, to see what it waits for";
        Concern::new(node, Kind::Warning, Level::Warn, text, remedy)
    }));
    concerns
}

fn of_finding(node: &FleetNode, verdict: &Verdict, finding: &FindingInVerdict) -> Concern {
    let is = |signal: SignalName| finding.signal == signal.to_string();
    let is_of_card = finding.gpu.is_some() || finding.pci.is_some();
    let kind = match finding.level() {
        _ if is(SignalName::Repeats) => Kind::RepeatOffender,
        Level::Fail if is_of_card => Kind::SickCard,
        Level::Fail => Kind::SickNode,
        Level::Unknown => Kind::Doubt,
        _ if is(SignalName::Doubt) => Kind::Doubt,
        _ => Kind::Warning,
    };
    let card = verdict.cards.iter().find(|card| finding.is_about(card));
    let concern = Concern::new(node, kind, finding.level(), finding.text.clone(), &finding.remedy);
    Concern { gpu: finding.gpu.clone(), ..concern.on(card) }
}

fn silence(node: &FleetNode) -> Concern {
    let (text, remedy) = match node.age_seconds {
        Some(age) => (
            format!("has not reported for {}", roughly(age)),
            "see whether it is up and has site_dir mounted; if it is gone for good, delete its file in v1/nodes",
        ),
        None => (
            "has sent its jobs, but never a verdict".to_owned(),
            "give it a health check; gpumode setup prints how",
        ),
    };
    Concern::new(node, Kind::Silent, Level::Warn, text, remedy)
}

/// Nodes that fell silent together get the same words, and so become one concern.
fn roughly(seconds: u64) -> String {
    match seconds / 60 {
        minutes @ ..120 => format!("{} min", minutes / 10 * 10),
        minutes @ 120..2880 => format!("{} h", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    }
}

impl Concern {
    fn new(node: &FleetNode, kind: Kind, level: Level, text: String, remedy: &str) -> Self {
        let (nodes, remedy) = (vec![node.node.clone()], remedy.to_owned());
        Self { kind, level, nodes, gpu: None, serial: None, text, remedy }
    }

    fn on(self, card: Option<&CardInVerdict>) -> Self {
        let Some(card) = card else { return self };
        Self { gpu: card.gpu.clone(), serial: card.serial.clone(), ..self }
    }
}
