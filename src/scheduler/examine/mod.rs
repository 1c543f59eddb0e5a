//! What `doctor` examines. Nothing here changes anything.

mod cards;
mod driver;
mod findings;
mod glob;
mod gridengine;
mod hook;
mod node_files;
mod pbs;
mod permissions;
mod script;
mod slurm;
mod torque;

use std::path::{Path, PathBuf};

pub use findings::Diagnosis;

use cards::Cards;
use findings::Findings;

use crate::cli::SiteArgs;
use crate::environment::Environment;
use crate::gpu::Machine;
use crate::scheduler::Kind;
use crate::site::Site;

/// What the command line asks to have examined.
pub struct Scope<'a> {
    pub scheduler: Option<Kind>,
    pub home: Option<&'a Path>,
    pub node: Option<&'a str>,
    pub site_args: &'a SiteArgs,
}

/// What a scheduler's examination has to go on.
struct Patient<'a> {
    site: &'a Site,
    scope: &'a Scope<'a>,
    environment: &'a Environment,
    cards: &'a Cards,
    machine: &'a Machine,
}

struct Specialist {
    kind: Kind,
    title: &'static str,
    /// Set in the shell of someone who works with this scheduler.
    variable: &'static str,
    /// Where its files are, if they are where they usually are.
    locate: fn(&Site, &Environment) -> Option<PathBuf>,
    examine: fn(&Patient, &Path, &Findings),
}

const SPECIALISTS: [Specialist; 4] =
    [slurm::SPECIALIST, gridengine::SPECIALIST, pbs::SPECIALIST, torque::SPECIALIST];

/// Each part has a worker and a deadline of its own, so that a driver or a server that hangs is
/// one finding, and hides no other.
pub fn examine(site: &mut Site, scope: &Scope) -> Diagnosis {
    let environment = &Environment::capture();
    let mut diagnosis = Diagnosis::default();
    diagnosis.add("Configuration and files", site, |_, findings| {
        node_files::examine(site, findings);
    });
    site.renew_deadline();
    let read = crate::survey::Cards::read(site);
    site.renew_deadline();
    diagnosis.add("Driver", site, |_, findings| {
        driver::examine(&read, site.config.expected_gpus, findings)
    });
    let is_whole = read.problem.is_none() && !read.is_confined() && read.uncounted() == 0;
    let are_absent = is_whole && read.driver.is_none();
    let cards = &Cards { shown: if is_whole { read.gpus } else { Vec::new() }, are_absent };
    for specialist in specialists(site, scope, environment) {
        site.renew_deadline();
        diagnosis.add(specialist.title, site, |machine, findings| {
            let patient = Patient { site, scope, environment, cards, machine };
            let home = scope.home.and_then(|home| std::path::absolute(home).ok());
            match home.or_else(|| (specialist.locate)(site, environment)) {
                Some(home) => (specialist.examine)(&patient, &home, findings),
                None => findings.error(
                    "its files are in none of the usual places",
                    format!("name them with --scheduler {} --home PATH", specialist.kind.name()),
                ),
            }
        });
    }
    if diagnosis.parts() == 2 && scope.scheduler.is_none() {
        site.renew_deadline();
        diagnosis.add("Scheduler", site, |_, findings| {
            findings.warning(
                "no scheduler was found, so nothing shows that jobs run gpumode",
                "name yours with --scheduler slurm, gridengine, pbs or torque, and --home PATH",
            );
        });
    }
    diagnosis
}

/// The one that is named, or else those that the environment shows, or else those installed.
fn specialists(site: &Site, scope: &Scope, environment: &Environment) -> Vec<Specialist> {
    let those = |is_meant: &dyn Fn(&Specialist) -> bool| -> Vec<Specialist> {
        SPECIALISTS.into_iter().filter(is_meant).collect()
    };
    if let Some(kind) = scope.scheduler {
        return those(&|specialist| specialist.kind == kind);
    }
    // A simulated node has none of this computer's schedulers.
    if scope.site_args.simulate.is_some() {
        return Vec::new();
    }
    Some(those(&|specialist| environment.has(specialist.variable)))
        .filter(|shown| !shown.is_empty())
        .unwrap_or_else(|| those(&|specialist| (specialist.locate)(site, environment).is_some()))
}

impl Patient<'_> {
    fn node_name(&self) -> String {
        let own = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        self.scope.node.map_or_else(own, str::to_owned)
    }

    /// Where to look for one of a scheduler's programs: in the caller's `PATH`, then in `folders`.
    fn places(&self, program: &str, folders: &[PathBuf]) -> Vec<PathBuf> {
        let path = self.environment.path("PATH").unwrap_or_default();
        let searched = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let places = searched.chain(folders.iter().cloned()).map(|folder| folder.join(program));
        places.filter(|place| place.exists()).collect()
    }

    /// A scheduler that gives up on a hook first leaves it no time to roll back or say why.
    fn check_patience(&self, setting: &str, seconds: u64, findings: &Findings) {
        let timeout = self.site.config.timeout.as_secs();
        if seconds <= timeout {
            findings.warning(
                format!("{setting} is {seconds} s, but gpumode may take {timeout} s"),
                format!("raise it to {}, or lower timeout_seconds", timeout + 10),
            );
        }
    }
}
