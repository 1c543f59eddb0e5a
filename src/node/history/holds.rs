//! Finds the jobs whose time on a card has a start in the history and no end, as after a reboot
//! or a killed epilog. A hold takes memory only while it is open, or if it is lost.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::summary::{Outline, Summary};
use crate::node::spool::HoldId;

#[derive(Default)]
pub struct Holds {
    /// A file is one node's, so the node of the last entry is at hand.
    node: (Vec<u8>, NodeHolds),
    other_nodes: HashMap<Vec<u8>, NodeHolds>,
    oldest_time: Option<Vec<u8>>,
}

#[derive(Default)]
struct NodeHolds {
    open: Vec<Open>,
    /// A later prolog has shown these to be over. An epilog's entry may still come after that prolog's.
    over: HashMap<HoldId, Lost>,
    /// The latest start that has had its end, for each boot and card. A start that is no later is
    /// from a file that overlaps another, or that has come out of turn.
    closed_up_to: BTreeMap<(u32, u32), u64>,
}

struct Open {
    id: HoldId,
    line: Box<[u8]>,
}

pub struct Lost {
    /// The prolog's entry.
    pub line: Box<[u8]>,
    /// When the job was first known to be over.
    pub time: String,
}

impl Holds {
    /// Takes every entry, whatever the filter. A job's two entries may be in different periods.
    pub fn take_in(&mut self, entry: &Outline, line: &[u8]) {
        if self.oldest_time.as_deref().is_none_or(|oldest| entry.time < oldest) {
            self.oldest_time = Some(entry.time.to_owned());
        }
        self.follow(entry, line);
    }

    /// Like [`Self::take_in`], but the entry does not count for the oldest time.
    pub fn follow(&mut self, entry: &Outline, line: &[u8]) {
        let Some(id) = entry.hold else { return };
        if self.node.0 != entry.node {
            let holds = self.other_nodes.remove(entry.node).unwrap_or_default();
            self.other_nodes
                .extend([std::mem::replace(&mut self.node, (entry.node.into(), holds))]);
        }
        match entry.over_before {
            Some(over_before) => self.node.1.start(id, over_before, entry.time, line),
            None => self.node.1.end(id),
        }
    }

    pub fn oldest_time(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.oldest_time.as_ref()?).into_owned())
    }

    /// The lines that started the open holds, in their order on each node.
    pub fn open_starts(self) -> Vec<u8> {
        let open = self.other_nodes.into_values().chain([self.node.1]).flat_map(|node| node.open);
        open.flat_map(|open| open.line.into_iter().chain(*b"\n")).collect()
    }

    /// If it is known which holds are `running`, every other open hold is lost too, as of `now`.
    pub fn lost(self, running: Option<&HashSet<HoldId>>, now: &str) -> impl Iterator<Item = Lost> {
        let is_gone = move |open: &Open| running.is_some_and(|running| !running.contains(&open.id));
        self.other_nodes.into_values().chain([self.node.1]).flat_map(move |node| {
            let gone = node.open.into_iter().filter(is_gone);
            let gone = gone.map(|open| Lost { line: open.line, time: now.to_owned() });
            node.over.into_values().chain(gone)
        })
    }
}

impl NodeHolds {
    fn start(&mut self, id: HoldId, over_before: u64, time: &[u8], line: &[u8]) {
        let is_known = self.closed_up_to.get(&(id.boot, id.card)) >= Some(&id.began)
            || self.open.iter().any(|open| open.id == id)
            || self.over.contains_key(&id);
        if is_known {
            return;
        }
        let is_over = |open: &mut Open| match open.id.boot == id.boot {
            true => open.id.card == id.card && open.id.began < over_before,
            // Only the time of day says which of two boots is the later.
            false => Summary::parse(&open.line).is_some_and(|it| it.time.as_bytes() <= time),
        };
        for Open { id, line } in self.open.extract_if(.., is_over) {
            self.over.insert(id, Lost { line, time: String::from_utf8_lossy(time).into_owned() });
        }
        self.open.push(Open { id, line: line.into() });
    }

    fn end(&mut self, id: HoldId) {
        match self.open.iter().position(|open| open.id == id) {
            Some(place) => drop(self.open.remove(place)),
            None => drop(self.over.remove(&id)),
        }
        let latest = self.closed_up_to.entry((id.boot, id.card)).or_default();
        *latest = id.began.max(*latest);
    }
}
