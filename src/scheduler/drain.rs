//! How gpumode takes a node out of service with a reason of its own, and puts it back.

use std::error::Error;

use crate::config::Config;
use crate::os::environment::Environment;

pub type DrainResult<T> = Result<T, Box<dyn Error>>;

/// All but `is_enabled` wait for the scheduler, so they run in a worker.
pub struct Drain {
    pub is_enabled: fn(&Config, is_simulated: bool) -> bool,
    /// Drains the node of the hook that is running, unless that node already has a reason.
    pub drain: fn(cause: &str, &Config, &Environment) -> DrainResult<()>,
    /// The scheduler's names for this host, among the nodes that gpumode has drained.
    pub drained_nodes: fn(&Config, &Environment) -> DrainResult<Vec<String>>,
    /// Resumes a node if its reason is still gpumode's, and returns whether it was.
    pub resume: fn(node: &str, &Config, &Environment) -> DrainResult<bool>,
}
