//! The name of a host, checked so that ssh can take it for nothing else.

use std::fmt;
use std::str::FromStr;

use crate::os::text;

const LONGEST_NAME: usize = 255;

#[derive(Debug, thiserror::Error)]
#[error("{} is not a host's name or address", text::quoted(.0))]
pub struct BadHost(String);

/// It cannot be an option, nor shell text where an ssh_config puts `%h` into a command.
pub struct Host(String);

impl FromStr for Host {
    type Err = BadHost;

    fn from_str(name: &str) -> Result<Self, BadHost> {
        let is_valid = name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == ':')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c));
        if is_valid { Ok(Self(name.to_owned())) } else { Err(BadHost(name.to_owned())) }
    }
}

impl Host {
    /// By name alone, so that no name service can stall it. In doubt, ssh finds the right one.
    pub fn is_this_one(&self) -> bool {
        let own = nix::unistd::gethostname().unwrap_or_default();
        let own = own.to_string_lossy();
        let short = own.split('.').next().unwrap_or_default();
        ["localhost", &own, short].iter().any(|name| name.eq_ignore_ascii_case(&self.0))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
