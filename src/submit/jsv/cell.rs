//! What `qconf` says of the cell: its complexes, and the hosts in a group.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::config::GridEngine as Settings;
use crate::config::schedulers::HostGroup;
use crate::environment::Environment;
use crate::program::Program;
use crate::scheduler::gridengine::CELL_VARIABLES;
use crate::worker::{self, Deadline};

/// For all the questions about one job. The qmaster gives a JSV ten seconds, and cannot answer
/// while each of its threads is waiting for one.
const PATIENCE: Duration = Duration::from_secs(4);
const KEPT_FOR: Duration = Duration::from_secs(60);
const SILENCE_KEPT_FOR: Duration = Duration::from_secs(10);
/// Users can name any number of groups.
const MOST_ANSWERS: usize = 1000;

/// Earlier answers, each with the time until which it holds.
#[derive(Default)]
pub struct Cell(BTreeMap<String, (Instant, Option<String>)>);

pub struct Complex {
    pub name: String,
    pub shortcut: String,
    pub is_rsmap: bool,
    pub counting: Counting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    PerSlot,
    /// For the job, or for each of its hosts.
    Once,
    NotConsumable,
}

/// The cell, for as long as one job is being verified.
pub struct Inquiry<'a> {
    cell: &'a mut Cell,
    settings: &'a Settings,
    deadline: Deadline,
}

impl<'a> Inquiry<'a> {
    pub fn new(cell: &'a mut Cell, settings: &'a Settings) -> Self {
        if cell.0.len() > MOST_ANSWERS {
            cell.0.clear();
        }
        Self { cell, settings, deadline: Deadline::after(Instant::now(), PATIENCE) }
    }

    /// None if the qmaster does not say.
    pub fn complexes(&mut self) -> Vec<Complex> {
        let complex = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [name, shortcut, kind, _, _, consumable, ..] = words[..] else { return None };
            let counting = match consumable {
                "YES" => Counting::PerSlot,
                "JOB" | "HOST" => Counting::Once,
                _ => Counting::NotConsumable,
            };
            let (name, shortcut) = (name.to_owned(), shortcut.to_owned());
            Some(Complex { name, shortcut, is_rsmap: kind == "RSMAP", counting })
        };
        let table = self.ask(&["-sc"]).unwrap_or_default();
        table.lines().filter(|line| !line.starts_with('#')).filter_map(complex).collect()
    }

    pub fn hosts_in(&mut self, group: &HostGroup) -> Option<Vec<String>> {
        let hosts = self.ask(&["-shgrp_resolved", group.as_str()])?;
        Some(hosts.split_whitespace().map(str::to_owned).collect())
    }

    /// An old answer is better than none.
    fn ask(&mut self, arguments: &[&str]) -> Option<String> {
        let (until, answer) =
            self.cell.0.entry(arguments.join(" ")).or_insert((Instant::now(), None));
        if Instant::now() >= *until && !self.deadline.time_left().is_zero() {
            let (mut answers, _) =
                worker::run(self.deadline, qconf(self.settings), |qconf, answers| {
                    match qconf.ask(arguments) {
                        Ok(printed) => answers.send(printed),
                        Err(error) => log::debug!("{error}"),
                    }
                });
            *until = Instant::now() + if answers.is_empty() { SILENCE_KEPT_FOR } else { KEPT_FOR };
            *answer = answers.pop().or(answer.take());
        }
        answer.clone()
    }
}

/// The environment is the qmaster's, or that of the user whom this runs as.
fn qconf(settings: &Settings) -> Program<'_> {
    let environment = Environment::capture();
    let root = environment.path("SGE_ROOT");
    let folder =
        root.as_ref().and_then(|root| Some(root.join("bin").join(environment.path("SGE_ARCH")?)));
    let owner = |root: &Path| Some(root.metadata().ok()?.uid());
    let variable = |name: &str| Some((name.into(), environment.path(name)?.into()));
    let folders = folder.into_iter().chain([PathBuf::from("/usr/bin")]);
    Program {
        name: "qconf",
        setting: ("gridengine.qconf", settings.qconf.as_deref()),
        usual_places: folders.map(|folder| folder.join("qconf")).collect(),
        variables: CELL_VARIABLES.into_iter().filter_map(variable).collect(),
        admins: root.as_deref().and_then(owner).into_iter().collect(),
    }
}
