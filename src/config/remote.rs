//! The `[remote]` table: how `qgpumode` and `qgpureset` reach another host.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::values::{absolute_path, some_absolute_path, timeout};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remote {
    /// The program and the site's options for it. The list is never empty.
    #[serde(deserialize_with = "command")]
    pub ssh: Vec<String>,
    /// What stands before the command on the other host, such as `sudo -n`.
    pub prefix: Vec<String>,
    /// Where `qgpumode` and `qgpureset` are on the other host. Torque's may be first in its `PATH`.
    #[serde(deserialize_with = "absolute_path")]
    pub folder: PathBuf,
    /// The other host's configuration, if it is not the usual one.
    #[serde(deserialize_with = "some_absolute_path")]
    pub config: Option<PathBuf>,
    #[serde(rename = "timeout_seconds", deserialize_with = "timeout")]
    pub timeout: Duration,
}

impl Default for Remote {
    fn default() -> Self {
        Self {
            ssh: vec!["ssh".to_owned()],
            prefix: Vec::new(),
            folder: "/usr/bin".into(),
            config: None,
            // ssh must connect, and the other host must reach its own deadline and say why.
            timeout: Duration::from_secs(30),
        }
    }
}

fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let is_program =
        |name: &String| name.starts_with('/') || !(name.is_empty() || name.contains(['/', ' ']));
    let advice =
        r#"give a program's name or whole path, and then its options: ["ssh", "-l", "ops"]"#;
    let words = Vec::<String>::deserialize(deserializer).unwrap_or_default();
    if words.first().is_some_and(is_program) { Ok(words) } else { Err(de::Error::custom(advice)) }
}
