//! A configuration file that an administrator breaks and mends, and the copy that hooks keep.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::commands::table_parsers;
use crate::config::Config;
use crate::gpu::Mode;

pub const MISTAKES: [&str; 4] =
    ["shared_gpu = true", "leftovers = 'kil'", "exempt_users = [", "[policy.user"];

/// The rules of the queues in [`super::oracle::QUEUES`].
const POLICY: &str = "
policy.power_watts = [100, '100%']
policy.queue.green.max_power = 400
policy.queue.half = { max_power = '50%', default_power = 500 }
policy.queue.usual = { default_mode = 'exclusive', default_power = 500 }
";

/// Explaining a mistake is slow, so each text is parsed once with a kept copy and once without.
static PARSED: Mutex<BTreeMap<(String, bool), Arc<Config>>> = Mutex::new(BTreeMap::new());

pub struct ConfigFile {
    /// The keys that stay the same for a node's whole life.
    lasting_text: String,
    observes: bool,
    mistake: Option<&'static str>,
    is_kept: bool,
    /// What a run that starts now would use.
    pub config: Arc<Config>,
}

impl ConfigFile {
    pub fn new(idle_mode: Option<Mode>, accounting: bool) -> Self {
        let idle_mode = idle_mode.map(|mode| format!("idle_mode = '{mode}'")).unwrap_or_default();
        let lasting_text = format!("{idle_mode}\nusage.accounting = {accounting}{POLICY}");
        let mut file = Self {
            lasting_text,
            observes: false,
            mistake: None,
            is_kept: false,
            config: Arc::default(),
        };
        file.edit(None);
        file
    }

    pub fn observe(&mut self, observes: bool) {
        self.observes = observes;
        self.edit(self.mistake);
    }

    pub fn edit(&mut self, mistake: Option<&'static str>) {
        let parse = |text: &str| Config::parse(text, Path::new("config.toml"), &table_parsers());
        let good_text = format!("observe = {}\n{}", self.observes, self.lasting_text);
        let text = good_text.clone() + mistake.unwrap_or_default();
        let last_good = |_: &Config| self.is_kept.then(|| parse(&good_text).unwrap());
        let mut parsed = PARSED.lock().unwrap();
        let config = parsed.entry((text.clone(), self.is_kept)).or_insert_with(|| {
            let stand_in = |error| Config::stand_in(&text, &error, &table_parsers(), last_good);
            Arc::new(parse(&text).unwrap_or_else(stand_in))
        });
        self.config = config.clone();
        self.mistake = mistake;
        assert_eq!(self.config.mistake.is_some(), mistake.is_some());
        assert_eq!(self.config.observe, self.observes);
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
