//! Grid Engine's queues and cell, as qmaster has them for this host.

mod cell;
mod complexes;
mod entries;
mod jsv;

use std::path::{Path, PathBuf};

use super::{Findings, Patient, Specialist};
use crate::environment::Environment;
use crate::program::{Program, ProgramError};
use crate::scheduler::Kind;
use crate::scheduler::gridengine::qconf;
use crate::site::Site;
use crate::text;
use cell::{Cell, Object};

pub const SPECIALIST: Specialist = Specialist {
    kind: Kind::GridEngine,
    title: "Grid Engine",
    variable: "SGE_ROOT",
    locate,
    examine,
};

fn locate(_: &Site, environment: &Environment) -> Option<PathBuf> {
    let usual = ["/opt/sge", "/opt/ocs", "/opt/uge", "/var/lib/gridengine"].map(PathBuf::from);
    let is_cell = |root: &PathBuf| cell::bootstrap_path(root, None).exists();
    environment.path("SGE_ROOT").or_else(|| usual.into_iter().find(is_cell))
}

fn examine(patient: &Patient, root: &Path, findings: &Findings) {
    let remedy = "source the cell's settings.sh, and see that qmaster answers qconf -sh";
    match Cell::open(patient, root).map(|cell| examine_cell(patient, &cell, findings)) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => findings.error(error, remedy),
        Err(error) => findings.error(
            format!("cannot read the cell's bootstrap in {}: {error}", root.display()),
            remedy,
        ),
    }
}

fn examine_cell(patient: &Patient, cell: &Cell, findings: &Findings) -> Result<(), ProgramError> {
    let global = cell.show(&["-sconf"])?;
    let name = patient.node_name();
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
    let gpu_complex = &patient.site.config.gridengine.gpu_complex;
    queues.retain(|queue| queue.complex_value(gpu_complex) != Some("0"));
    let has_gpus = !patient.cards.are_absent;
    if has_gpus && queues.is_empty() {
        findings.warning(format!("no queue runs GPU jobs on {name}"), "add it to one's hostlist");
    }
    let mut is_hooked = has_gpus;
    for queue in &queues {
        for stage in ["prolog", "epilog"] {
            // A queue's own replaces the cell's.
            let entry = queue.get(stage).or(of_cell(stage));
            if has_gpus || entry.is_some_and(entries::runs_gpumode) {
                entries::examine(patient, cell, queue, stage, entry, findings);
                is_hooked = true;
            }
        }
    }
    if is_hooked {
        check_admin_user(cell, &queues, findings);
        check_qstat(patient, cell, name, findings);
    }
    if patient.site.config.gridengine.server_jsv {
        jsv::examine(cell, &global, findings);
    }
    let parameters = of_cell("execd_params").unwrap_or_default().to_lowercase();
    if ["true", "1", "always"].iter().any(|on| parameters.contains(&format!("keep_active={on}"))) {
        findings.warning(
            "execd_params has KEEP_ACTIVE, so a job whose epilog was skipped keeps its GPUs",
            "remove it with qconf -mconf",
        );
    }
    let complexes = qconf::complexes(&cell.qconf.ask(&["-sc"])?);
    complexes::examine(patient, &complexes, &host, &queues, findings);
    Ok(())
}

fn check_admin_user(cell: &Cell, queues: &[Object], findings: &Findings) {
    let takes_qrsh = |queue: &Object| queue.get("qtype").is_some_and(|t| t.contains("INTERACTIVE"));
    match &cell.admin_user {
        None => findings.ok("admin_user is root, so qrsh works with a prolog"),
        Some(admin) if queues.iter().any(takes_qrsh) => findings.warning(
            format!(
                "admin_user is {admin}, so Son of Grid Engine kills the prolog of any qrsh job \
                 and puts the queue in error"
            ),
            format!(
                "set admin_user root in {}, and restart the daemons",
                cell.bootstrap_path.display()
            ),
        ),
        Some(admin) => findings.note(format!("admin_user is {admin}, so keep qrsh off this host")),
    }
}

fn check_qstat(patient: &Patient, cell: &Cell, host: &str, findings: &Findings) {
    let qstat = Program {
        name: "qstat",
        setting: ("gridengine.qstat", patient.site.config.gridengine.qstat.as_deref()),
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
