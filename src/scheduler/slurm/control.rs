//! Drains, reboots and resumes a node through scontrol. The reason alone shows whose drain it is,
//! since a node may keep nothing across a reboot.

use std::error::Error;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::features::settings::Features;
use super::inspect::SlurmConf;
use super::settings::Settings;
use super::{doctor, job_name, programs};
use crate::config::Config;
use crate::job::Job;
use crate::os::environment::Environment;
use crate::os::host::{self, NodeName};
use crate::os::hostlist::Hostlist;
use crate::os::program::{Program, ProgramError};
use crate::os::worker::{self, Deadline};
use crate::scheduler::control::{Answer, ControlError, Controller, Node, Reason, Rebooter};

const SIGNATURE: &str = "gpumode:";
/// Slurm adds these to a reason as a reboot goes on.
const NOTES: [&str; 3] = [" : reboot issued", " : reboot timed out", " : Not responding"];
/// Slurm adds this to the reason of a node that someone has rebooted with `nextstate=DOWN`.
const KEPT_DOWN: &str = " : reboot complete";
/// Slurm makes only one reservation of a name, so each of these is a lock for the whole cluster.
const PLACE: &str = "gpumode-reboot-";
/// A node that never comes back frees its place after this time.
const MINUTES_IN_PLACE: u32 = 60;

#[derive(Debug, thiserror::Error)]
enum NodeError {
    #[error("scontrol did not show the node {0}")]
    NotShown(String),
    #[error("{0} is not rebooted, since someone else has just changed its state")]
    Changed(String),
}

struct Slurmctld<'a> {
    config: &'a Config,
    environment: &'a Environment,
    deadline: Deadline,
}

pub fn connect<'a>(
    config: &'a Config,
    environment: &'a Environment,
    is_simulated: bool,
    deadline: Deadline,
) -> Option<Box<dyn Controller + 'a>> {
    let slurmctld = Slurmctld { config, environment, deadline };
    // A simulated node must not reach the real Slurm by accident.
    let is_there = config.table::<Features>().scontrol.is_some()
        || (!is_simulated && (environment.has("SLURMD_NODENAME") || slurmctld.conf().is_some()));
    (config.table::<Settings>().drain_reason && is_there).then(|| Box::new(slurmctld) as _)
}

impl Controller for Slurmctld<'_> {
    fn nodes(&self) -> Answer<Vec<Node>> {
        self.ask(|scontrol| self.own_names()?.into_iter().map(|it| show(it, scontrol)).collect())
    }

    fn drain(&self, node: &Node, cause: &str) -> Answer<()> {
        self.tell(&["update", &node_option(node), "State=DRAIN", &reason_option(cause)])
    }

    /// Without slurmdbd, Slurm 24.11 keeps a resumed node's reason, and shows it again when Slurm itself
    /// next takes the node out. That reason must not look like gpumode's.
    fn resume(&self, node: &Node) -> Answer<()> {
        self.tell(&["update", &node_option(node), "State=RESUME", "Reason=resumed by gpumode"])
    }

    /// Slurm holds a batch job whose prolog fails, unless the job has been requeued first.
    fn send_elsewhere(&self, job: &Job) -> Answer<()> {
        if self.config.table::<Settings>().spare_controller {
            return Ok(());
        }
        self.ask(|scontrol| {
            let squeue = programs::squeue(self.config, job.cluster.as_deref());
            // Another node may have requeued the job already, and it may now be running elsewhere.
            let (jobs, node) = (format!("--jobs={}", job.id), job.node_name.as_deref());
            let listing = squeue.ask(&["--noheader", "--all", "--format=%A %N", &jobs])?;
            let nodes = listing.lines().find_map(|line| line.strip_prefix(&format!("{} ", job.id)));
            let is_here = nodes.zip(node).is_some_and(|(nodes, node)| lists(nodes, node));
            // Slurm requeues a heterogeneous job as a whole, and only through its leader.
            let name = || match &job.leader {
                Some(leader) => Ok(Some(leader.to_string())),
                None => job_name::unambiguous(&job.id, &squeue),
            };
            if is_here && let Some(name) = name()? {
                match scontrol.ask(&["requeue", &name]) {
                    // Slurm refuses this for a job of srun's, and for one that forbids it.
                    Err(error @ ProgramError::Failed { .. }) => log::debug!("{error}"),
                    requeued => drop(requeued?),
                }
            }
            Ok(())
        })
    }

    fn rebooter(&self) -> Option<&dyn Rebooter> {
        (self.config.table::<Settings>().reboots_at_once > 0).then_some(self)
    }

    fn give_up_place(&self, node: &Node) -> Answer<()> {
        self.ask(|scontrol| {
            for (place, _) in places(scontrol)?.iter().filter(|(_, it)| lists(it, &node.name)) {
                scontrol.ask(&["delete", &format!("ReservationName={place}")])?;
            }
            Ok(())
        })
    }
}

impl Rebooter for Slurmctld<'_> {
    /// All nodes run their health check at once, so counting the others would let too many through.
    fn take_place(&self, node: &Node) -> Answer<bool> {
        self.ask(|scontrol| {
            let mut taken = places(scontrol)?;
            for number in 1..=self.config.table::<Settings>().reboots_at_once {
                let place = format!("{PLACE}{number}");
                if taken.iter().any(|(_, nodes)| lists(nodes, &node.name)) {
                    return Ok(true);
                }
                if taken.iter().any(|(name, _)| *name == place) {
                    continue;
                }
                let Err(error) = reserve(&place, node, scontrol) else { return Ok(true) };
                // Slurm's releases word the refusal of a duplicate differently.
                taken = places(scontrol)?;
                if taken.iter().all(|(name, _)| *name != place) {
                    return Err(error.into());
                }
            }
            Ok(false)
        })
    }

    /// `ASAP` and `nextstate` can each wipe a drain, even one of an operator's.
    fn reboot(&self, node: &Node) -> Answer<()> {
        self.ask(|scontrol| {
            // Taking a place has taken time, in which an operator may have claimed the node.
            let now = show(node.name.parse()?, scontrol)?;
            let cause = now.reason.own().filter(|_| now.is_drained && !now.is_to_reboot);
            let cause = cause.ok_or_else(|| NodeError::Changed(node.name.clone()))?;
            // Slurm 22.05 replaces a reason that still has the notes of an earlier reboot.
            scontrol.ask(&["reboot", &reason_option(cause), &node.name])?;
            Ok(())
        })
    }
}

impl Slurmctld<'_> {
    fn ask<T: Serialize + DeserializeOwned + Send>(
        &self,
        question: impl FnOnce(&Program) -> Result<T, Box<dyn Error>>,
    ) -> Answer<T> {
        let configured = self.config.table::<Features>().slurm_conf.clone();
        let slurm_conf = configured.or_else(|| self.environment.path("SLURM_CONF"));
        let scontrol = programs::scontrol(self.config, slurm_conf.as_deref());
        worker::ask(self.deadline, || question(&scontrol)).map_err(ControlError)
    }

    fn tell(&self, arguments: &[&str]) -> Answer<()> {
        self.ask(|scontrol| Ok(scontrol.ask(arguments).map(drop)?))
    }

    fn conf(&self) -> Option<PathBuf> {
        let configured = self.config.table::<Features>().slurm_conf.clone();
        configured.or_else(|| (doctor::CHECK.locate)(self.config, self.environment))
    }

    /// slurm.conf may give a host another name, or several. A dynamic node is in no file.
    fn own_names(&self) -> Result<Vec<NodeName>, Box<dyn Error>> {
        let listed = || {
            let conf = SlurmConf::read(&self.conf()?).ok()?;
            conf.nodes_called(&host::own_name()).ok().filter(|names| !names.is_empty())
        };
        match self.environment.text("SLURMD_NODENAME").map(|name| vec![name]).or_else(listed) {
            Some(names) => Ok(names.iter().map(|name| name.parse()).collect::<Result<_, _>>()?),
            None => Ok(vec![NodeName::of_this_host()?.without_domain().to_string().parse()?]),
        }
    }
}

fn show(name: NodeName, scontrol: &Program) -> Result<Node, Box<dyn Error>> {
    // A node whose partitions are all hidden is shown only with --all.
    let printed = scontrol.ask(&["--all", "show", "node", name.as_str()])?;
    if printed.split_whitespace().next() != Some(&format!("NodeName={name}")) {
        return Err(NodeError::NotShown(name.to_string()).into());
    }
    // These two fields come last, and their free text may look like any other.
    let is_free_text = |line: &str| line.starts_with("Comment=") || line.starts_with("Extra=");
    let lines = printed.lines().map(str::trim).take_while(|line| !is_free_text(line));
    let field = |key: &str| lines.clone().find_map(|line| line.strip_prefix(key));

    let state = field("State=").and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    let is = |flags: &[&str]| state.split('+').any(|it| flags.contains(&it.trim_end_matches('*')));
    let reason = match field("Reason=") {
        Some(_) if is(&["INVALID_REG", "FAIL"]) => Reason::Anothers,
        Some(reason) if is(&["DRAIN", "DOWN"]) => whose(reason),
        Some(_) if is(&["REBOOT_REQUESTED"]) => Reason::Anothers,
        // A node in service may still show the reason of its last drain.
        _ => Reason::None,
    };
    Ok(Node {
        name: name.to_string(),
        reason,
        is_drained: is(&["DRAIN"]),
        has_jobs: !is(&["IDLE", "DOWN"]) || is(&["COMPLETING"]),
        offers_no_gpus: field("Gres=").is_some_and(|gres| {
            !gres.split(',').any(|it| it.split([':', '(']).next() == Some("gpu"))
        }),
        is_refused: is(&["INVALID_REG"]),
        is_to_reboot: is(&["REBOOT_REQUESTED"])
            || field("NextState=").is_some_and(|it| it != "N/A"),
        is_rebooting: is(&["REBOOT_ISSUED"]),
        may_have_place: is(&["MAINTENANCE", "RESERVED"]),
    })
}

fn whose(reason: &str) -> Reason {
    let Some(rest) = reason.strip_prefix(SIGNATURE).filter(|rest| !rest.contains(KEPT_DOWN)) else {
        return Reason::Anothers;
    };
    // Slurm adds who gave the reason and when, in brackets.
    let cause = rest.rsplit_once(" [").map_or(rest, |(cause, _)| cause);
    Reason::Own(NOTES.iter().fold(cause.trim().to_owned(), |cause, note| cause.replace(note, "")))
}

/// Lists the places that are taken, each with its nodes.
fn places(scontrol: &Program) -> Result<Vec<(String, String)>, ProgramError> {
    let place = |line: &str| {
        let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
        let name = field("ReservationName=").filter(|name| name.starts_with(PLACE))?;
        Some((name.to_owned(), field("Nodes=")?.to_owned()))
    };
    Ok(scontrol.ask(&["--oneliner", "show", "reservation"])?.lines().filter_map(place).collect())
}

fn reserve(place: &str, node: &Node, scontrol: &Program) -> Result<String, ProgramError> {
    let (name, nodes) = (format!("ReservationName={place}"), format!("Nodes={}", node.name));
    let duration = format!("Duration={MINUTES_IN_PLACE}");
    // With these flags, neither jobs nor the site's own reservations stand in the way.
    let fixed = ["StartTime=now", "Users=root", "Flags=MAINT,IGNORE_JOBS"];
    scontrol.ask(&[&["create", "reservation", &name, &nodes, &duration][..], &fixed].concat())
}

fn lists(nodes: &str, node: &str) -> bool {
    Hostlist::parse(nodes).is_ok_and(|nodes| nodes.contains(node))
}

fn reason_option(cause: &str) -> String {
    format!("Reason={SIGNATURE} {cause}")
}

fn node_option(node: &Node) -> String {
    format!("NodeName={}", node.name)
}
