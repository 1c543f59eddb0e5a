//! Grid Engine's queues and cell, as qmaster has them for this host.

mod cell;
mod complexes;

use std::path::{Path, PathBuf};

use super::hook::Hook;
use super::{Findings, Patient, Specialist};
use crate::environment::Environment;
use crate::program::{Program, ProgramError};
use crate::scheduler::Kind;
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
    if queues.is_empty() {
        findings.warning(format!("no queue runs GPU jobs on {name}"), "add it to one's hostlist");
    }
    for queue in &queues {
        for stage in ["prolog", "epilog"] {
            // A queue's own replaces the cell's.
            let entry = queue.get(stage).or(of_cell(stage));
            examine_entry(patient, cell, queue, stage, entry, findings);
        }
    }
    check_admin_user(cell, &queues, findings);
    check_qstat(patient, cell, name, findings);
    if patient.site.config.gridengine.server_jsv && global.get("jsv_url").is_none() {
        findings.error(
            "gridengine.server_jsv is true, but the cell has no JSV, so users' own words are believed",
            "set jsv_url as gpumode setup gridengine says, or remove that setting",
        );
    }
    let parameters = of_cell("execd_params").unwrap_or_default().to_lowercase();
    if ["true", "1", "always"].iter().any(|on| parameters.contains(&format!("keep_active={on}"))) {
        findings.warning(
            "execd_params has KEEP_ACTIVE, so a job whose epilog was skipped keeps its GPUs",
            "remove it with qconf -mconf",
        );
    }
    complexes::examine(patient, &cell.show(&["-sc"])?, &host, &queues, findings);
    Ok(())
}

fn examine_entry(
    patient: &Patient,
    cell: &Cell,
    queue: &Object,
    stage: &'static str,
    entry: Option<&str>,
    findings: &Findings,
) {
    let queue = queue.get("qname").unwrap_or_default();
    let title = format!("the {stage} of {queue}");
    let remedy = format!(
        "set it as gpumode setup gridengine says, or keep GPU jobs out with complex_values {}=0",
        patient.site.config.gridengine.gpu_complex
    );
    let admins = &cell.qconf.admins;
    let hook = Hook { title, scheduler: Kind::GridEngine, command: stage, admins, remedy };
    let Some(entry) = entry else { return hook.report_missing("is not set", findings) };
    let (user, command) =
        entry.split_once('@').filter(|(user, _)| !user.contains('/')).unwrap_or(("", entry));
    let words = command.split_whitespace().map(str::to_owned).collect();
    let Some(call) = hook.examine(&[words], patient, findings) else { return };
    let title = &hook.title;
    if user != "root" {
        findings.error(format!("{title} does not run as root"), "start the entry with root@");
    }
    let ids: Vec<&String> = call.arguments.iter().skip_while(|word| *word != "--").collect();
    if call.through.is_empty() && ids.len() > 1 && ids[1..] != ["$job_id", "$ja_task_id"] {
        findings.error(
            format!("{title} gives gpumode other arguments than it takes"),
            "end the entry with -- $job_id $ja_task_id",
        );
    }
    if call.option("--scheduler").is_none() {
        findings.warning(
            format!("{title} leaves the scheduler to be guessed from the job's own variables"),
            "add --scheduler gridengine",
        );
    }
    if !call.through.is_empty() && !command.contains("env -i") {
        findings.warning(
            format!("{title} is a script, which root runs with variables that the user chose"),
            "put a statically linked env -i in front of it",
        );
    }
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
