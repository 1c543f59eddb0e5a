//! A configuration file that an administrator breaks and mends, and the copy that hooks keep.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::config::Config;
use crate::gpu::Mode;

pub const MISTAKES: [&str; 4] =
    ["energy_sumary = true", "leftovers = 'kil'", "exempt_users = [", "[policy.user"];

/// Explaining a mistake is slow, so each text is parsed once with a kept copy and once without.
static PARSED: Mutex<BTreeMap<(String, bool), Arc<Config>>> = Mutex::new(BTreeMap::new());

pub struct ConfigFile {
    good_text: String,
    mistake: Option<&'static str>,
    is_kept: bool,
    /// What a run that starts now would use.
    pub config: Arc<Config>,
}

impl ConfigFile {
    pub fn new(idle_mode: Option<Mode>) -> Self {
        let idle_mode = idle_mode.map(|mode| format!("idle_mode = '{mode}'")).unwrap_or_default();
        let good_text = format!("{idle_mode}\npolicy.power_watts = [100, 700]\n");
        let mut file = Self { good_text, mistake: None, is_kept: false, config: Arc::default() };
        file.edit(None);
        file
    }

    pub fn edit(&mut self, mistake: Option<&'static str>) {
        let parse = |text: &str| {
            Config::parse(text, Path::new("config.toml"), &crate::commands::table_parsers())
        };
        let text = self.good_text.clone() + mistake.unwrap_or_default();
        let last_good = |_: &Config| self.is_kept.then(|| parse(&self.good_text).unwrap());
        let mut parsed = PARSED.lock().unwrap();
        let config = parsed.entry((text.clone(), self.is_kept)).or_insert_with(|| {
            let stand_in = |error| Config::stand_in(&text, &error, &[], last_good);
            Arc::new(parse(&text).unwrap_or_else(stand_in))
        });
        self.config = config.clone();
        self.mistake = mistake;
        assert_eq!(self.config.mistake.is_some(), mistake.is_some());
    }

    pub fn after_hook(&mut self) {
        self.is_kept |= self.mistake.is_none();
    }

    pub fn after_reboot(&mut self) {
        self.is_kept = false;
        self.edit(self.mistake);
    }

    /// Whether the file has a mistake, and no copy stands in for it.
    pub fn leaves_doubt(&self) -> bool {
        self.mistake.is_some() && !self.is_kept
    }
}
