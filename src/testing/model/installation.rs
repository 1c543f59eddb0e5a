//! gpumode's files on one node, among them a configuration that an administrator breaks and mends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::bench::{Bench, Settings};
use crate::commands::table_parsers;
use crate::gpu::{Backend, Mode, Vendor};
use crate::node::context::{ContextArgs, RunContext};
use crate::os::files;
use crate::os::syslog::Syslog;

pub const MISTAKES: [&str; 4] =
    ["shared_gpu = true", "leftovers = 'kil'", "exempt_users = [", "[policy.user"];

/// The rules of the queues in [`super::oracle::QUEUES`].
const POLICY: &str = "
policy.power_watts = [50, '100%']
policy.queue.green.max_power = 400
policy.queue.half = { max_power = '50%', default_power = 500 }
policy.queue.usual = { default_mode = 'exclusive', default_power = 500 }
";

pub struct Installation {
    folder: TempDir,
    pub bench: Bench,
    /// The keys that stay the same for a node's whole life.
    lasting_text: String,
    observes: bool,
    /// A card looks lost to a run that is cut short, so only a life without such runs may set this.
    pub counts_faults: bool,
    mistake: Option<&'static str>,
    /// A prolog has seen a good configuration.
    must_have_copy: bool,
    /// What a run that starts now would use. It is opened anew only after an edit or a reboot.
    context: Option<RunContext>,
}

impl Installation {
    pub fn new(
        whole: &[Settings],
        idle_mode: Option<Mode>,
        accounting: bool,
        vendor: Vendor,
    ) -> Self {
        // The folder is in memory, since every record is synced.
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir_in("/dev/shm").unwrap();
        let path = folder.path().display();
        let idle_mode = idle_mode.map(|mode| format!("idle_mode = '{mode}'")).unwrap_or_default();
        let lasting_text = format!(
            "spool_dir = '{path}/spool'\nhistory_file = '{path}/history'\nstate_dir = '{path}/state'\ntimeout_seconds = 3600\n\
             health.kernel_log = '{path}/kmsg'\n{idle_mode}\nusage.accounting = {accounting}{POLICY}"
        );
        files::replace(&folder.path().join("kmsg"), b"", 0o644).unwrap();
        let bench = Bench::new(whole, &folder.path().join("spool"), vendor);
        Self {
            folder,
            bench,
            lasting_text,
            observes: false,
            counts_faults: false,
            mistake: None,
            must_have_copy: false,
            context: None,
        }
    }

    pub fn context(&mut self) -> &mut RunContext {
        if self.context.is_none() {
            self.context = Some(self.open());
        }
        let context = self.context.as_mut().unwrap();
        context.renew_deadline();
        context
    }

    fn open(&self) -> RunContext {
        let mistake = self.mistake.unwrap_or_default();
        let level = if self.counts_faults { "fail" } else { "ignore" };
        let Self { observes, lasting_text, .. } = self;
        let text = format!(
            "observe = {observes}\nhealth.levels.repeats = '{level}'\n{lasting_text}{mistake}"
        );
        files::replace(&self.path("config.toml"), text.as_bytes(), 0o644).unwrap();
        let args = ContextArgs { config: Some(self.path("config.toml")), ..ContextArgs::default() };
        let mut context =
            RunContext::open(&args, &table_parsers(), crate::scheduler::cgroup::LOOKUP).unwrap();
        context.backend = (Arc::new(self.bench.clone()) as Arc<dyn Backend>).into();
        context.model_records = Some(Box::new(self.bench.clone()));
        context.syslog = Syslog::File(self.path("syslog"));
        assert_eq!(context.config.mistake.is_some(), self.mistake.is_some());
        assert!(context.config.observe || !self.observes);
        assert!(context.policy_doubt().is_none() || !self.must_have_copy, "no copy was kept");
        context
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns what has been written to `syslog` or `history` since the last call.
    pub fn take(&self, log: &str) -> String {
        let text = fs::read_to_string(self.path(log)).unwrap_or_default();
        let _ = fs::remove_file(self.path(log));
        text
    }

    pub fn observe(&mut self, observes: bool) {
        (self.observes, self.context) = (observes, None);
    }

    pub fn edit(&mut self, mistake: Option<&'static str>) {
        (self.mistake, self.context) = (mistake, None);
    }

    pub fn has_mistake(&self) -> bool {
        self.mistake.is_some()
    }

    pub fn after_prolog(&mut self) {
        self.must_have_copy |= self.mistake.is_none();
    }

    /// The records stay, as in a spool that is on a disk.
    pub fn after_reboot(&mut self) {
        self.context = None;
    }

    /// Whether the file has a mistake, and no copy stands in for it.
    pub fn leaves_doubt(&mut self) -> bool {
        self.context().policy_doubt().is_some()
    }

    pub fn observes(&mut self) -> bool {
        self.context().config.observe
    }
}
