//! Asks a Grid Engine cell for its settings, with qconf's options that only show.

use std::path::{Path, PathBuf};

use nix::unistd::User;

use crate::os::files;
use crate::os::program::{Program, ProgramError};
use crate::scheduler::examine::Context;
use crate::scheduler::gridengine::qconf;
use crate::scheduler::gridengine::settings::Settings;

const LARGEST_BOOTSTRAP: u64 = 1024 * 1024;

/// One of qconf's objects: a name and a value on each line.
#[derive(Default)]
pub struct Object(Vec<(String, String)>);

impl Object {
    pub fn parse(text: &str) -> Self {
        let text = text.replace("\\\n", " ");
        let pair = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.to_owned(), words.collect::<Vec<_>>().join(" ")))
        };
        Self(text.lines().filter_map(pair).collect())
    }

    /// `None` also for Grid Engine's NONE.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entry(name).filter(|value| !value.eq_ignore_ascii_case("none"))
    }

    pub fn entry(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// One of the object's `complex_values`.
    pub fn complex_value(&self, complex: &str) -> Option<&str> {
        let mut depth = 0;
        let mut values = self.get("complex_values")?.split(|c| {
            depth += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
            c == ',' && depth == 0
        });
        values.find_map(|value| value.trim().strip_prefix(complex)?.strip_prefix('='))
    }
}

pub struct Cell<'a> {
    pub context: &'a Context<'a>,
    pub settings: &'a Settings,
    pub bootstrap_path: PathBuf,
    /// `None` stands for root.
    pub admin_user: Option<String>,
    pub qconf: Program<'a>,
}

pub fn bootstrap_path(root: &Path, cell: Option<String>) -> PathBuf {
    root.join(cell.as_deref().unwrap_or("default")).join("common/bootstrap")
}

impl<'a> Cell<'a> {
    pub fn open(context: &'a Context, root: &Path) -> std::io::Result<Self> {
        let (environment, settings) = (context.environment, context.config.table());
        let bootstrap_path = bootstrap_path(root, environment.text("SGE_CELL"));
        let bootstrap = Object::parse(&files::read_text(&bootstrap_path, LARGEST_BOOTSTRAP)?);
        let admin_user = bootstrap.get("admin_user").filter(|name| *name != "root");
        let admin = admin_user.and_then(|name| User::from_name(name).ok()?);

        let mut qconf = qconf::program(settings, environment, Some(root));
        qconf.usual_places.splice(..0, context.places("qconf", &[]));
        qconf.admins.extend(admin.map(|user| user.uid.as_raw()));
        let admin_user = admin_user.map(str::to_owned);
        Ok(Self { context, settings, bootstrap_path, admin_user, qconf })
    }

    pub fn show(&self, arguments: &[&str]) -> Result<Object, ProgramError> {
        Ok(Object::parse(&self.qconf.ask(arguments)?))
    }

    /// The host's queue instances, each with the values that hold there.
    pub fn queues_on(&self, host: &str) -> Vec<Object> {
        // qconf fails if the host has no queue.
        let all = self.qconf.ask(&["-sq", &format!("*@{host}")]).unwrap_or_default();
        let all = format!("\n{all}");
        all.split("\nqname").skip(1).map(|rest| Object::parse(&format!("qname{rest}"))).collect()
    }

    /// Whether the host is in the list that `-sh` or `-ss` shows.
    pub fn lists(&self, option: &str, host: &str) -> bool {
        self.show(&[option]).is_ok_and(|hosts| hosts.entry(host).is_some())
    }
}
