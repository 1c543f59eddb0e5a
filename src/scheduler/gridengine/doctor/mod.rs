//! Grid Engine's queues and cell, as qmaster has them for this host.

mod cell;
mod complexes;
mod entries;
mod jsv;
mod policy;
mod sensor;

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::os::environment::Environment;
use crate::os::program::{Program, ProgramError};
use crate::os::text;
use crate::scheduler::examine::{Context, Findings, SchedulerCheck};
use cell::{Cell, Object};

const REACH_QMASTER: &str = "source the cell's settings.sh, and see that qmaster answers qconf -sh";

pub const CHECK: SchedulerCheck =
    SchedulerCheck { title: "Grid Engine", variable: "SGE_ROOT", locate, examine };

fn locate(_: &Config, environment: &Environment) -> Option<PathBuf> {
    let usual = ["/opt/sge", "/opt/ocs", "/opt/uge", "/var/lib/gridengine"].map(PathBuf::from);
    let is_cell = |root: &PathBuf| cell::bootstrap_path(root, None).exists();
    environment.path("SGE_ROOT").or_else(|| usual.into_iter().find(is_cell))
}

fn examine(context: &Context, root: &Path, findings: &Findings) {
    let examined = match Cell::open(context, root) {
        Ok(cell) => examine_cell(&cell, findings).map_err(|error| error.to_string()),
        Err(error) => {
            Err(format!("cannot read the cell's bootstrap in {}: {error}", root.display()))
        }
    };
    examined.unwrap_or_else(|problem| findings.error(problem, REACH_QMASTER));
}

fn examine_cell(cell: &Cell, findings: &Findings) -> Result<(), ProgramError> {
    let global = cell.show(&["-sconf"])?;
    let name = cell.context.node_name();
    let found = Some(&name).filter(|name| !name.starts_with('-'));
    let Some(host) = found.and_then(|name| cell.show(&["-se", name]).ok()) else {
        findings.error(
            format!("{} is not an execution host of this cell", text::quoted(&name)),
            "run doctor on one, or give this host's name there with --node",
        );
        return Ok(());
    };
    let name = host.get("hostname").unwrap_or(&name);
    let local = cell.show(&["-sconf", name]).unwrap_or_default();
    let of_cell = |key| if local.entry(key).is_some() { local.get(key) } else { global.get(key) };

    let mut queues = cell.queues_on(name);
    queues.retain(|queue| queue.complex_value(&cell.settings.gpu_complex) != Some("0"));
    let has_gpus = !cell.context.cards.are_absent;
    if has_gpus && queues.is_empty() {
        findings.warning(format!("no queue runs GPU jobs on {name}"), "add it to one's hostlist");
    }
    let mut is_hooked = has_gpus;
    for queue in &queues {
        for stage in ["prolog", "epilog"] {
            // A queue's own entry replaces the cell's entry.
            let entry = queue.get(stage).or(of_cell(stage));
            if has_gpus || entry.is_some_and(entries::runs_gpumode) {
                let all = queues.iter().filter_map(|queue| queue.get(stage).or(of_cell(stage)));
                let name = queue.get("qname").unwrap_or_default();
                entries::examine(cell, name, stage, entry, &all.collect::<Vec<_>>(), findings);
                is_hooked = true;
            }
        }
    }
    if is_hooked {
        check_admin_user(cell, &queues, findings);
        check_qstat(cell, name, findings);
    }
    sensor::examine(cell, &host, &queues, findings);
    if cell.settings.server_jsv {
        jsv::examine(cell, &global, findings);
    }
    let parameters = of_cell("execd_params").unwrap_or_default().to_lowercase();
    let keeps_active = |value| parameters.contains(&format!("keep_active={value}"));
    if ["true", "1", "always", "error"].into_iter().any(keeps_active) {
        findings.warning(
            "execd_params has KEEP_ACTIVE, so a job whose epilog was skipped keeps its GPUs",
            "remove it with qconf -mconf",
        );
    }
    complexes::examine(cell, &host, &queues, findings);
    policy::examine(cell, findings);
    Ok(())
}

fn check_admin_user(cell: &Cell, queues: &[Object], findings: &Findings) {
    let bootstrap = cell.bootstrap_path.display();
    let takes_qrsh = |queue: &Object| queue.get("qtype").is_some_and(|t| t.contains("INTERACTIVE"));
    match &cell.admin_user {
        None => findings.ok("admin_user is root, so qrsh works with a prolog"),
        Some(admin) if queues.iter().any(takes_qrsh) => findings.warning(
            format!(
                "admin_user is {admin}, so Son of Grid Engine kills the prolog of any qrsh job \
                 and puts the queue in error"
            ),
            format!("set admin_user root in {bootstrap}, and restart the daemons"),
        ),
        Some(admin) => findings.note(format!("admin_user is {admin}, so keep qrsh off this host")),
    }
}

fn check_qstat(cell: &Cell, host: &str, findings: &Findings) {
    let qstat = Program {
        name: "qstat",
        setting: ("gridengine.qstat", cell.settings.qstat.as_deref()),
        usual_places: cell.qconf.usual_places.iter().map(|p| p.with_file_name("qstat")).collect(),
        variables: Vec::new(),
        admins: cell.qconf.admins.clone(),
    };
    if let Err(error) = qstat.find() {
        findings.error(error, "install qstat on this host, where only root can change it");
    }
    if !cell.lists("-sh", host) && !cell.lists("-ss", host) {
        findings.error(
            format!("{host} is neither a submit nor an admin host, so its prolog cannot run qstat"),
            format!("qconf -as {host}"),
        );
    }
}
