//! The `[health]` table of the configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use super::{ALL, Level, Signal};
use crate::config::values::any_case;
use crate::os::text;

const MOST_NVLINKS: u32 = 256;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "any_case")]
    pub gate: Gate,
    #[serde(deserialize_with = "path_or_nothing")]
    pub kernel_log: Option<PathBuf>,
    /// The number of active links that each GPU should have.
    #[serde(deserialize_with = "link_count")]
    pub nvlinks: Option<u32>,
    pub pcie_width: Option<u32>,
    levels: BTreeMap<SignalName, WrittenLevel>,
}

/// What the hooks do with findings.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Gate {
    Off,
    Warn,
    Fail,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct SignalName(String);

#[derive(Deserialize)]
struct WrittenLevel(#[serde(deserialize_with = "any_case")] Level);

impl Default for Settings {
    fn default() -> Self {
        let (gate, kernel_log) = (Gate::Warn, Some("/dev/kmsg".into()));
        Self { gate, kernel_log, nvlinks: None, pcie_width: None, levels: BTreeMap::new() }
    }
}

impl Settings {
    pub fn level_of(&self, signal: &Signal) -> Level {
        self.level_named(signal.name).unwrap_or(signal.default_level)
    }

    /// The level that the site has given a signal, if any.
    pub fn level_named(&self, name: &str) -> Option<Level> {
        self.levels.iter().find(|(written, _)| written.0 == name).map(|(_, level)| level.0)
    }
}

impl TryFrom<String> for SignalName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let xid = name.strip_prefix("xid_").and_then(|number| number.parse::<u32>().ok());
        if let Some(number) = xid {
            return Ok(Self(format!("xid_{number}")));
        }
        let names = ALL.map(|signal| signal.name);
        let nearest = names.into_iter().min_by_key(|known| strsim::levenshtein(known, &name));
        match nearest.unwrap_or_default() {
            nearest if nearest == name => Ok(Self(name)),
            nearest => Err(format!(
                "{} is no health signal; the nearest is {nearest}",
                text::quoted(&name)
            )),
        }
    }
}

fn path_or_nothing<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<PathBuf>, D::Error> {
    match PathBuf::deserialize(deserializer)? {
        path if path.as_os_str().is_empty() => Ok(None),
        path if path.is_absolute() => Ok(Some(path)),
        _ => Err(de::Error::custom(r#"the path must start with /, or be "" for none"#)),
    }
}

fn link_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    match u32::deserialize(deserializer)? {
        count @ ..=MOST_NVLINKS => Ok(Some(count)),
        _ => Err(de::Error::custom(format!("give a number up to {MOST_NVLINKS}"))),
    }
}
