//! What the nodes' verdicts come to for a whole site. No I/O.

mod concern;
mod life;

use std::collections::HashSet;

use serde::Serialize;

pub use concern::{Concern, Kind};
pub use life::{Life, Stay, cards_named};

use crate::node::health::Level;
use crate::node::site::{NodeFile, Verdict};
use crate::os::text;

/// A node is silent once it has missed three health checks. These are the least and the most time that this may take.
const SILENT_AFTER_SECONDS: (u64, u64) = (30 * 60, 26 * 3600);

/// The fields are a public interface.
#[derive(Serialize)]
pub struct Fleet {
    /// In the order of their kinds, and then of their nodes.
    pub attention: Vec<Concern>,
    pub nodes: Vec<FleetNode>,
}

#[derive(Serialize)]
pub struct FleetNode {
    pub node: String,
    /// This is `None` for a node that has never sent a verdict.
    pub age_seconds: Option<u64>,
    pub is_silent: bool,
    #[serde(flatten)]
    pub verdict: Option<Verdict>,
}

impl Fleet {
    /// `now` is in seconds since 1970.
    pub fn of(files: Vec<NodeFile>, now: u64) -> Self {
        let mut nodes = Vec::from_iter(files.into_iter().map(|file| {
            let cards = match &file.verdict {
                Some(verdict) => Vec::from_iter(verdict.cards.iter().flat_map(|it| it.gpu.clone())),
                None => file.cards_ever.into_keys().collect(),
            };
            (FleetNode::of(file.node, file.verdict, now), cards)
        }));
        // A node that has been renamed may leave a file behind, whose cards now report under the new name.
        let reporting = nodes.iter().filter(|(node, _)| !node.is_silent);
        let reported: HashSet<_> = reporting.flat_map(|(_, cards)| cards.clone()).collect();
        nodes.retain(|(node, cards)| {
            !node.is_silent || cards.is_empty() || !cards.iter().all(|gpu| reported.contains(gpu))
        });
        let mut nodes = Vec::from_iter(nodes.into_iter().map(|(node, _)| node));
        nodes.sort_by_cached_key(|it| text::in_natural_order(&it.node));
        Self { attention: concern::of(&nodes), nodes }
    }

    pub fn level(&self) -> Option<Level> {
        self.attention.iter().map(|concern| concern.level).max()
    }

    pub fn gpu_count(&self) -> usize {
        self.nodes.iter().flat_map(|node| &node.verdict).map(|verdict| verdict.cards.len()).sum()
    }

    /// The concerns of each kind that there is.
    pub fn by_kind(&self) -> impl Iterator<Item = (Kind, &[Concern])> {
        self.attention.chunk_by(|a, b| a.kind == b.kind).map(|alike| (alike[0].kind, alike))
    }

    /// Such as `1 sick card, 2 nodes not reporting`.
    pub fn attention_in_words(&self) -> String {
        let counts = Vec::from_iter(self.by_kind().map(|(kind, alike)| kind.counted(alike)));
        if counts.is_empty() { "nothing needs attention".to_owned() } else { counts.join(", ") }
    }
}

impl FleetNode {
    fn of(node: String, verdict: Option<Verdict>, now: u64) -> Self {
        let age_seconds = verdict.as_ref().map(|verdict| now.saturating_sub(verdict.time));
        let interval = verdict.as_ref().and_then(|verdict| verdict.interval_seconds).unwrap_or(0);
        let (soonest, latest) = SILENT_AFTER_SECONDS;
        let patience = interval.saturating_mul(3).clamp(soonest, latest);
        Self { node, age_seconds, is_silent: age_seconds.is_none_or(|age| age > patience), verdict }
    }
}
