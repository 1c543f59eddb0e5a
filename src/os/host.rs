//! The names of hosts, and what the kernel says of this one.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs};

use nix::time::ClockId;

use super::text;

const LONGEST_NODE_NAME: usize = 253;
/// The kernel gives its first PID namespace this fixed inode.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not the name of one node; use up to {LONGEST_NODE_NAME} letters, digits and ._-",
    text::quoted(.0)
)]
pub struct BadNodeName(String);

/// One node's name: never a list, a range or an option.
#[derive(Clone)]
pub struct NodeName(String);

impl NodeName {
    pub fn of_this_host() -> Result<Self, BadNodeName> {
        own_name().parse()
    }

    pub fn without_domain(mut self) -> Self {
        self.0.truncate(self.0.find('.').unwrap_or(self.0.len()));
        self
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = BadNodeName;

    fn from_str(name: &str) -> Result<Self, BadNodeName> {
        let is_valid = name.len() <= LONGEST_NODE_NAME
            && text::is_name(name, "._-")
            // To Slurm and Grid Engine these names mean every node.
            && !["all", "default", "global"].contains(&name.to_ascii_lowercase().as_str());
        if is_valid { Ok(Self(name.to_owned())) } else { Err(BadNodeName(name.to_owned())) }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub fn own_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// A host as a node section names it: without its domain, and in lower case.
pub fn short_name(host: &str) -> String {
    host.split('.').next().unwrap_or(host).to_ascii_lowercase()
}

/// Whether two names are one host's. A short name matches a long one, but two domains must agree.
pub fn is_same_host(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}

/// The seconds since the boot. Unlike /proc/uptime, this clock is the same inside a container.
pub fn uptime() -> std::io::Result<f64> {
    Ok(Duration::from(ClockId::CLOCK_BOOTTIME.now()?).as_secs_f64())
}

/// The kernel's name for this boot. `root` is the folder that has `proc`.
pub fn boot_id(root: &Path) -> std::io::Result<String> {
    Ok(fs::read_to_string(root.join("proc/sys/kernel/random/boot_id"))?.trim().to_owned())
}

pub fn is_in_first_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|own| own.ino() == FIRST_PID_NAMESPACE)
}
