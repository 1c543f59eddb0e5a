//! What gpumode has done to take the node out of service and bring it back. No I/O.

use serde::{Deserialize, Serialize};

/// These fields are a stored format. Times are in seconds since 1970.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    /// Why the node is out, under a scheduler that asks gpumode and keeps no reason itself.
    pub reason: Option<String>,
    /// When gpumode has resumed the node of its own accord, within the last day.
    pub resumes: Vec<u64>,
    /// Why the node stays out until an operator's `recover`, even once it is well.
    pub awaits_recover: Option<String>,
    pub last_reboot: Option<u64>,
    /// The boot in which the node last took one of the cluster's places for a reboot.
    pub has_place_since: Option<String>,
    pub test: Option<TestState>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestState {
    Started,
    Passed,
    Failed(String),
}

impl Service {
    /// A test that has passed says nothing about trouble that came later.
    pub fn note_trouble(&mut self) {
        self.test.take_if(|test| *test == TestState::Passed);
    }

    /// The node is in service, whoever has put it back.
    pub fn note_return(&mut self) {
        (self.awaits_recover, self.test) = (None, None);
    }

    /// An operator has run `recover`.
    pub fn start_afresh(&mut self) {
        self.resumes.clear();
        self.awaits_recover = None;
        self.test.take_if(|test| *test != TestState::Passed);
    }
}

impl TestState {
    /// Says how the test has failed. Call this only while no test is running.
    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Started => Some("was cut off before it ended"),
            Self::Passed => None,
            Self::Failed(how) => Some(how),
        }
    }
}
