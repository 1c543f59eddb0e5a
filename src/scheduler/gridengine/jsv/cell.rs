//! What `qconf` says of the cell: its complexes, the hosts in a group, and a user's default project.
//!
//! The qmaster cannot answer `qconf` while each of its threads is waiting for a JSV. So a question
//! runs on by itself, and a later job collects the answer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::job::submission::Name;
use crate::os::environment::Environment;
use crate::os::program::Running;
use crate::scheduler::gridengine::project;
use crate::scheduler::gridengine::qconf::{self, Complex};
use crate::scheduler::gridengine::settings::{HostGroup, Settings};

/// One job's questions share this wait, which is enough when another qmaster thread is free.
const SERVER_WAIT: Duration = Duration::from_millis(500);
/// At a client only qsub waits, for ten seconds, and no later job can collect the answer.
const CLIENT_WAIT: Duration = Duration::from_secs(4);
/// A failed question is not repeated for this long. After a wait in vain, no job waits for this long.
const PAUSE: Duration = Duration::from_secs(10);
const RENEWED_AFTER: Duration = Duration::from_secs(60);
/// An idle cell's answer can be of any age, and is then worth waiting to renew.
const DOUBTED_AFTER: Duration = Duration::from_secs(600);
const GIVEN_UP_AFTER: Duration = Duration::from_secs(60);
/// Users can name any number of groups.
const MOST_QUESTIONS: usize = 1000;
const MOST_RUNNING: usize = 64;
const COMPLEXES: &str = "-sc";

#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error("qconf has not answered yet; try again")]
    NotYet,
    #[error("{0}")]
    Failed(String),
}

#[derive(Default)]
pub struct Cell {
    /// The key is qconf's arguments.
    questions: BTreeMap<String, Question>,
    waited_in_vain: Option<Instant>,
}

/// Each time is that of the asking, since the answer may lie uncollected for long.
#[derive(Default)]
struct Question {
    running: Option<(Instant, Running)>,
    answer: Option<(Instant, String)>,
    failure: Option<(Instant, String)>,
}

fn is_within<T>(dated: &Option<(Instant, T)>, age: Duration) -> bool {
    dated.as_ref().is_some_and(|(asked, _)| asked.elapsed() < age)
}

impl Question {
    fn collect(&mut self, until: Instant) {
        let Some((asked, mut running)) = self.running.take() else { return };
        match running.answer(until) {
            Ok(Some(printed)) => (self.answer, self.failure) = (Some((asked, printed)), None),
            Ok(None) if asked.elapsed() < GIVEN_UP_AFTER => self.running = Some((asked, running)),
            Ok(None) => {}
            Err(error) => self.failure = Some((asked, error.to_string())),
        }
    }

    fn is_due(&self) -> bool {
        self.running.is_none()
            && !is_within(&self.answer, RENEWED_AFTER)
            && !is_within(&self.failure, PAUSE)
    }
}

fn about(group: &HostGroup) -> String {
    format!("-shgrp_resolved {}", group.as_str())
}

impl Cell {
    /// Collects what has been answered, and starts to ask what jobs will need. It never waits.
    pub fn prepare(&mut self, settings: &Settings) {
        self.questions.values_mut().for_each(|question| question.collect(Instant::now()));
        if self.questions.len() > MOST_QUESTIONS {
            self.questions.retain(|_, kept| kept.answer.is_some() || kept.running.is_some());
        }
        if settings.server_jsv || !settings.slot_limits.is_empty() {
            self.start(COMPLEXES, settings);
        }
        for group in settings.slot_limits.keys() {
            self.start(&about(group), settings);
        }
    }

    /// Starts qconf, if the question is due.
    fn start(&mut self, arguments: &str, settings: &Settings) {
        let running = self.questions.values().filter(|other| other.running.is_some()).count();
        let question = self.questions.entry(arguments.to_owned()).or_default();
        if !question.is_due() || running >= MOST_RUNNING {
            return;
        }
        // The environment is the qmaster's, or that of the user who runs the JSV.
        let environment = Environment::capture();
        let qconf = qconf::program(settings, &environment, environment.path("SGE_ROOT").as_deref());
        match qconf.start(&arguments.split(' ').collect::<Vec<_>>()) {
            Ok(running) => question.running = Some((Instant::now(), running)),
            Err(error) => question.failure = Some((Instant::now(), error.to_string())),
        }
    }
}

/// The cell, for as long as one job is being verified.
pub struct Inquiry<'a> {
    cell: &'a mut Cell,
    settings: &'a Settings,
    /// `None` if this job waits for nothing.
    until: Option<Instant>,
}

impl<'a> Inquiry<'a> {
    pub fn new(cell: &'a mut Cell, settings: &'a Settings, is_at_server: bool) -> Self {
        if is_at_server {
            cell.prepare(settings);
        }
        let wait = if is_at_server { SERVER_WAIT } else { CLIENT_WAIT };
        let may_wait = cell.waited_in_vain.is_none_or(|then| then.elapsed() >= PAUSE);
        Self { cell, settings, until: may_wait.then(|| Instant::now() + wait) }
    }

    pub fn complexes(&mut self) -> Result<Vec<Complex>, Unknown> {
        self.ask(COMPLEXES).map(qconf::complexes)
    }

    pub fn hosts_in(&mut self, group: &HostGroup) -> Result<Vec<String>, Unknown> {
        Ok(self.ask(&about(group))?.split_whitespace().map(str::to_owned).collect())
    }

    pub fn default_project(&mut self, user: &str) -> Name {
        let shown = project::user_arguments(user).and_then(|words| self.ask(&words.join(" ")).ok());
        shown.map_or(Name::Unknown, project::default_in)
    }

    /// An old answer is better than none.
    fn ask(&mut self, arguments: &str) -> Result<&str, Unknown> {
        self.cell.start(arguments, self.settings);
        let question = self.cell.questions.get_mut(arguments).ok_or(Unknown::NotYet)?;
        let until = self.until.filter(|_| !is_within(&question.answer, DOUBTED_AFTER));
        question.collect(until.unwrap_or_else(Instant::now));
        if until.is_some() && question.running.is_some() {
            self.cell.waited_in_vain = Some(Instant::now());
        }
        match (&question.answer, &question.failure) {
            (Some((_, printed)), _) => Ok(printed),
            (_, Some((_, why))) if question.running.is_none() => Err(Unknown::Failed(why.clone())),
            _ => Err(Unknown::NotYet),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expired_answer_serves_until_its_renewal_is_collected() {
        let settings = Settings { qconf: Some("/bin/sleep".into()), ..Settings::default() };
        let answer = Some((Instant::now() - RENEWED_AFTER, "old".to_owned()));
        let mut cell = Cell::default();
        cell.questions.insert("600".to_owned(), Question { answer, ..Question::default() });
        assert_eq!(Inquiry::new(&mut cell, &settings, true).ask("600").unwrap(), "old");
        assert!(cell.questions["600"].running.is_some() && cell.waited_in_vain.is_none());
    }
}
