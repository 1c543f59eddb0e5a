//! How a node is taken out of service with a reason of gpumode's, and put back.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::job::Job;
use crate::os::environment::Environment;
use crate::os::worker::Deadline;

#[derive(Clone, Copy)]
pub enum Control {
    None,
    /// The scheduler runs `check --apply` and obeys what it says, so gpumode keeps the reason.
    Asks,
    /// gpumode tells the scheduler. The function returns `None` if it must not.
    IsTold(Connect),
}

type Connect = for<'a> fn(
    &'a Config,
    &'a Environment,
    is_simulated: bool,
    Deadline,
) -> Option<Box<dyn Controller + 'a>>;

/// Each method ends by the deadline that the controller was made with.
pub trait Controller {
    /// The scheduler's nodes on this host. A host mostly has one.
    fn nodes(&self) -> Answer<Vec<Node>>;

    /// This replaces any reason, so the caller must just have read the node.
    fn drain(&self, node: &Node, cause: &str) -> Answer<()>;

    fn resume(&self, node: &Node) -> Answer<()>;

    /// Has a job that cannot start here wait for another node, if it would not by itself.
    fn send_elsewhere(&self, _: &Job) -> Answer<()> {
        Ok(())
    }

    /// `None` if gpumode may reboot no node.
    fn rebooter(&self) -> Option<&dyn Rebooter> {
        None
    }

    /// Gives back any place that [`Rebooter::take_place`] has taken for the node.
    fn give_up_place(&self, _: &Node) -> Answer<()> {
        Ok(())
    }
}

pub trait Rebooter {
    /// The cluster has one place for each node that may be rebooting. Returns `false` if none is free.
    fn take_place(&self, node: &Node) -> Answer<bool>;

    /// The node stays drained.
    fn reboot(&self, node: &Node) -> Answer<()>;
}

pub type Answer<T> = Result<T, ControlError>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ControlError(pub String);

/// A node as its scheduler sees it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub reason: Reason,
    /// A reason alone does not keep jobs away.
    pub is_drained: bool,
    pub has_jobs: bool,
    /// No job gets a GPU here, so a display card without its driver is no reason for a drain.
    pub offers_no_gpus: bool,
    /// The scheduler does not accept the node as it has registered, so no resume would work.
    pub is_refused: bool,
    /// Someone has asked for a reboot, or has said what is to follow one.
    pub is_to_reboot: bool,
    pub is_rebooting: bool,
    /// The node is in a reservation, which may be its place for a reboot.
    pub may_have_place: bool,
}

/// Why a node is out of service.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    #[default]
    None,
    /// gpumode has taken it out, for this cause.
    Own(String),
    Anothers,
}

impl Reason {
    pub fn own(&self) -> Option<&str> {
        if let Self::Own(cause) = self { Some(cause) } else { None }
    }
}
