//! The instructions. Whatever is to be typed or pasted is indented, and nothing else is.

use clap::ValueEnum;

use super::Scheduler;
use super::installation::Installation;
use super::shipped::settings;
use crate::config::DEFAULT_PATH;

#[derive(Default)]
struct Steps {
    paragraphs: Vec<String>,
    numbered: usize,
}

impl Steps {
    fn needed(&mut self, what: &str, lines: &[String]) {
        self.numbered += 1;
        self.add(format!("{}. {what}:", self.numbered), lines);
    }

    fn optional(&mut self, what: &str, lines: &[String]) {
        self.add(format!("Optional: {what}:"), lines);
    }

    fn add(&mut self, heading: String, lines: &[String]) {
        let lines: String = lines.iter().map(|line| format!("\n    {line}")).collect();
        self.paragraphs.push(format!("{heading}\n{lines}"));
    }
}

pub fn text(scheduler: Scheduler, here: &Installation, has_files: bool) -> String {
    let name = scheduler.to_possible_value().map(|value| value.get_name().to_owned());
    let (name, gpumode, hooks) = (name.unwrap_or_default(), here.command(), &here.hooks);
    let mut steps = Steps::default();
    // Slurm alone can run the binary without any file of ours.
    let needs_files = scheduler != Scheduler::Slurm || here.config.is_some();
    let write_files = [format!("{gpumode} setup {name} --dir {hooks}")];
    if needs_files && !has_files {
        steps.needed("Write the hook files", &write_files);
    }
    let mut paths = needs(here);
    if scheduler == Scheduler::Slurm && here.config.is_some() {
        paths.push(here.program());
    }
    steps.needed("See that every node that runs jobs, with GPUs or without, has", &paths);
    let (needed, optional): (Part, Part) = match scheduler {
        Scheduler::Slurm => (slurm, slurm_options),
        Scheduler::Pbs => (pbs, |_, _| {}),
        Scheduler::Torque => (torque, torque_options),
        Scheduler::GridEngine => (grid_engine, grid_engine_options),
    };
    needed(&mut steps, here);
    steps.needed("Check a GPU node, as root", &[format!("{gpumode} doctor --scheduler {name}")]);
    if !needs_files && !has_files {
        steps.optional("write the files that the rest needs", &write_files);
    }
    optional(&mut steps, here);
    common_options(&mut steps, here);
    steps.paragraphs.join("\n\n")
}

type Part = fn(&mut Steps, &Installation);

/// What any host needs that runs gpumode. Without the configuration it would apply no policy.
fn needs(here: &Installation) -> Vec<String> {
    let usual = || format!("{DEFAULT_PATH}, if you use one");
    vec![here.binary.clone(), here.config.clone().unwrap_or_else(usual)]
}

fn slurm(steps: &mut Steps, here: &Installation) {
    let what = "Add to slurm.conf (to keep hooks of your own, see below)";
    steps.needed(what, &settings(Scheduler::Slurm, "slurm/slurm.conf", here));
    steps.needed("Have Slurm read it", &["scontrol reconfigure".to_owned()]);
}

fn slurm_options(steps: &mut Steps, here: &Installation) {
    let slurm = format!("{}/slurm", here.hooks);
    steps.optional(
        "to keep hooks of your own, link each on every node as /etc/slurm/site-prolog,\n\
         site-epilog or site-task-prolog (the first two may be folders, such as epilog.d). Do not\n\
         put gpumode into such a folder: Slurm stops at the first script that fails. In slurm.conf,\n\
         name these instead",
        &[("Prolog", "prolog"), ("Epilog", "epilog"), ("TaskProlog", "task-prolog")]
            .map(|(key, script)| format!("{key}={slurm}/{script}.sh")),
    );
    steps.optional(
        "for --gpu_cmode, build the plugin, and again for each release of Slurm",
        &[format!("make -C {slurm}/spank install")],
    );
    steps.add(
        "Do that on every node and login node, and add to plugstack.conf:".to_owned(),
        &settings(Scheduler::Slurm, "slurm/spank/plugstack.conf", here),
    );
    steps.optional(
        "to refuse bad requests at submission, see that the controller has",
        &needs(here),
    );
    steps.add(
        "Run these there (if it has a job_submit.lua, add the calls from ours to that), add lua\n\
         to JobSubmitPlugins in slurm.conf, and restart slurmctld:"
            .to_owned(),
        &[
            format!("install -m 644 {slurm}/gpumode.lua /etc/slurm/"),
            format!("cp -n {slurm}/job_submit.lua /etc/slurm/"),
        ],
    );
    steps.optional(
        "to keep each node's GPU features true, see that every node has",
        &[format!("{slurm}/health-check.sh")],
    );
    steps.add(
        format!(
            "Then add to slurm.conf (this replaces a HealthCheckProgram of your own, such as NHC:\n\
             to keep that, have it run {} features --apply instead):",
            here.command()
        ),
        &[format!("HealthCheckProgram={slurm}/health-check.sh"), "HealthCheckInterval=300".into()],
    );
}

fn pbs(steps: &mut Steps, here: &Installation) {
    steps.needed(
        "Unless PBS has ngpus, define it, and add it to resources: in sched_config",
        &["qmgr -c 'create resource ngpus type=long, flag=nh'".to_owned()],
    );
    steps.needed(
        "Have PBS name each job's GPUs: give each its own vnode with a gpu_id, or set\n\
         cgroup.devices.enabled in the configuration of the stock hook, and run",
        &["qmgr -c 'set hook pbs_cgroups enabled = true'".to_owned()],
    );
    steps.needed("See that the server has these too", &needs(here));
    steps.needed(
        "On the server, import the hooks as root",
        &[format!("cd {}/pbs && qmgr < install.qmgr", here.hooks)],
    );
}

fn torque(steps: &mut Steps, here: &Installation) {
    let scripts = ["prologue", "epilogue", "prologue.parallel", "epilogue.parallel"];
    let copy = |name| format!("cp -n {}/torque/{name} /var/spool/torque/mom_priv/", here.hooks);
    steps.needed(
        "On every node, as root (to a script that exists, add the line from ours instead: last in\n\
         a prologue, and first, without exec, in an epilogue)",
        &scripts.map(copy),
    );
    let config = here.config.as_deref().unwrap_or(DEFAULT_PATH);
    steps.needed(
        &format!(
            "Start {config} with the mode of an idle GPU (or, if the mom was built without\n\
             NVML, with torque.mom_sets_mode = false)"
        ),
        &[r#"idle_mode = "exclusive""#.to_owned()],
    );
}

fn torque_options(steps: &mut Steps, here: &Installation) {
    let filter = format!("{}/torque/submit-filter", here.hooks);
    steps.optional(
        "to refuse bad requests at submission, see that every submit host has",
        &[needs(here), vec![filter.clone()]].concat(),
    );
    steps.add(
        "Then add to torque.cfg there (this replaces a filter of your own):".to_owned(),
        &[format!("SUBMITFILTER {filter}")],
    );
}

fn add_complexes(file: &str) -> String {
    format!("{{ qconf -sc; cat {file}; }} >all-complexes && qconf -Mc all-complexes")
}

fn grid_engine(steps: &mut Steps, here: &Installation) {
    let complexes = add_complexes(&format!("{}/gridengine/complexes", here.hooks));
    steps.needed(
        "As a manager, add the complexes (from the file, drop any that you have)",
        &[complexes],
    );
    let value = |line: &String| match line.split_whitespace().next() {
        Some("gpu") | None => "gpu=COUNT".to_owned(),
        Some(name) => format!("{name}=unset"),
    };
    let values = settings(Scheduler::GridEngine, "gridengine/complexes", here);
    let values: Vec<String> = values.iter().map(value).collect();
    steps.needed(
        "For each HOST, with the COUNT of its GPUs (it must be a submit or an admin host)",
        &[format!("qconf -mattr exechost complex_values {} HOST", values.join(","))],
    );
    let entries = settings(Scheduler::GridEngine, "gridengine/queue", here);
    let entries = entries.iter().filter_map(|line| line.split_once(' '));
    let commands =
        entries.map(|(name, entry)| format!("qconf -mattr queue {name} '{entry}' QUEUE"));
    steps.needed(
        "For each QUEUE on those hosts (this replaces its prolog and epilog, and qrsh then needs\n\
         admin_user root)",
        &commands.collect::<Vec<_>>(),
    );
}

fn grid_engine_options(steps: &mut Steps, here: &Installation) {
    let hooks = &here.hooks;
    let (jsv, sensor) = (format!("{hooks}/gridengine/jsv"), format!("{hooks}/sensor/load-sensor"));
    steps.optional(
        "to refuse bad requests at submission, see that the qmaster's host and its shadows have",
        &[needs(here), vec![jsv.clone()]].concat(),
    );
    steps.add(
        "Then set with qconf -mconf (a cell has one server JSV, so this replaces your own):".into(),
        &[format!("jsv_url {jsv}")],
    );
    steps.add(
        "With gridengine.slot_limits, give each queue the same limits with qconf -mq QUEUE. They\n\
         hold a job that requests nothing, as after qsub -clear. For example:"
            .to_owned(),
        &["h_vmem INFINITY,[@amd=1G],[@xeon=700M]".to_owned()],
    );
    steps.optional(
        "to have each host report its GPUs, see that every execution host has",
        std::slice::from_ref(&sensor),
    );
    steps.add(
        "Then run the first line, and set the second with qconf -mconf HOST (it replaces a\n\
         load_sensor of your own, also the cell's: to keep that, name both, with a comma between):"
            .to_owned(),
        &[add_complexes(&format!("{hooks}/sensor/complexes")), format!("load_sensor {sensor}")],
    );
}

fn common_options(steps: &mut Steps, here: &Installation) {
    let (binary, bin, hooks) = (&here.binary, here.bin(), &here.hooks);
    steps.optional(
        "to bring the GPUs to their idle state at boot, on every GPU node",
        &[
            format!("cp -n {hooks}/systemd/gpumode-recover.service /etc/systemd/system/"),
            "systemctl enable gpumode-recover".to_owned(),
        ],
    );
    steps.optional(
        "for LBNL Node Health Check, run the first line, and add the second to nhc.conf",
        &[format!("cp -n {hooks}/nhc/gpumode.nhc /etc/nhc/scripts/"), "* || check_gpumode".into()],
    );
    steps.optional(
        "for qgpumode and qgpureset, unless the package has made these links",
        &["qgpumode", "qgpureset"].map(|name| format!("ln -s {binary} {bin}/{name}")),
    );
    steps.optional(
        "to let the group gpuops run those through sudo",
        &[format!("visudo -cf {hooks}/sudo/gpumode && cp -n {hooks}/sudo/gpumode /etc/sudoers.d/")],
    );
}
