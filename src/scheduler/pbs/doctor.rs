//! PBS's hooks, from the copies that the server has sent to this node's mom.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::Settings;
use super::variable;
use crate::config::Config;
use crate::gpu::Vendor;
use crate::os::environment::Environment;
use crate::os::{files, host};
use crate::scheduler::examine::hook::{Call, Hook, check_same_installation};
use crate::scheduler::examine::{Context, Findings, SchedulerCheck, expand_pattern, rules};
use crate::scheduler::numbering::Numbering;
use crate::scheduler::queues;

const LARGEST_FILE: u64 = 4 * 1024 * 1024;
/// This text marks gpumode's mom hook, whatever name a site has given the hook.
const MARK: &str = "--scheduler=pbs";
/// This text marks a mom hook that runs the health check.
const HEALTH_MARK: &str = "--apply";
/// The periodic event has a sweep, a verdict, a restore and a second verdict, each with its own timeout.
const PERIODIC_TIMEOUTS: u64 = 4;
const EARLY_EVENTS: [&str; 4] =
    ["execjob_begin", "execjob_end", "execjob_abort", "exechost_periodic"];
const SUSPENSION_EVENTS: [&str; 2] = ["execjob_postsuspend", "execjob_preresume"];
const INSTALL: &str = "import the hooks on the server, as gpumode setup pbs says";

pub const CHECK: SchedulerCheck =
    SchedulerCheck { title: "PBS", variable: "PBS_CONF_FILE", locate, examine };

fn locate(config: &Config, environment: &Environment) -> Option<PathBuf> {
    super::home(config.table(), environment, |path| Ok(Some(read(path)))).ok()
}

/// A hook's three files.
struct MomHook {
    name: String,
    attributes: String,
    script: String,
    configuration: String,
}

impl MomHook {
    fn read(attributes: &Path) -> Self {
        Self {
            name: attributes.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            attributes: read(attributes),
            script: read(&attributes.with_extension("PY")),
            configuration: read(&attributes.with_extension("CF")),
        }
    }

    /// PBS leaves out an attribute that has its default.
    fn number(&self, name: &str, default: u64) -> u64 {
        variable(&self.attributes, name).and_then(|text| text.parse().ok()).unwrap_or(default)
    }

    fn is_enabled(&self) -> bool {
        variable(&self.attributes, "enabled") != Some("false")
    }

    /// The command that the hook's configuration names, or else the one in its script.
    fn command(&self) -> serde_json::Result<Vec<String>> {
        if !self.configuration.trim().is_empty()
            && let Some(command) =
                serde_json::from_str::<Value>(&self.configuration)?.get("command")
        {
            return serde_json::from_value(command.clone());
        }
        let list = self.script.lines().find_map(|line| line.trim().strip_prefix("program = "));
        Ok(list.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default())
    }
}

fn examine(context: &Context, home: &Path, findings: &Findings) {
    let (policy, qstat) = (&context.config.policy, super::client("qstat", context.environment));
    rules::check_queues(policy, "queue", || queues::names(&qstat), findings);
    rules::warn_of_free_accounts(policy, queues::OWN_CHECK_OF_ACCOUNTS, findings);
    let folder = home.join("mom_priv/hooks");
    if let Err(error) = fs::read_dir(&folder) {
        let problem = format!("cannot read the mom's hooks in {}: {error}", folder.display());
        return match error.kind() {
            io::ErrorKind::PermissionDenied => findings.warning(problem, "run doctor as root"),
            _ => findings.error(problem, "run doctor on an execution host, or set pbs.home"),
        };
    }
    let hooks: Vec<MomHook> =
        expand_pattern(&folder.join("*.HK")).iter().map(|path| MomHook::read(path)).collect();
    let cgroups = hooks.iter().find(|hook| hook.name == "pbs_cgroups" && hook.is_enabled());
    for (usual_name, is_early) in [("gpumode_early", true), ("gpumode", false)] {
        let mut ours = hooks.iter().filter(|hook| hook.script.contains(MARK));
        let Some(hook) = ours.find(|hook| hook.name.ends_with("_early") == is_early) else {
            findings.error(format!("the mom has no hook {usual_name}"), INSTALL);
            continue;
        };
        examine_hook(context, hook, is_early, findings);
        // The stock hook, even when it is disabled, shows which events this release has.
        let lacking = SUSPENSION_EVENTS.map(|event| !hook.attributes.contains(event));
        let has_them = |other: &MomHook| other.attributes.contains(SUSPENSION_EVENTS[0]);
        if !is_early && lacking.contains(&true) && hooks.iter().any(has_them) {
            findings.warning(
                format!("hook {} does not keep a suspended job's GPUs for it", hook.name),
                set(&hook.name, &format!("event += '{}'", SUSPENSION_EVENTS.join(","))),
            );
        }
        if let Some(theirs) = cgroups.map(|cgroups| cgroups.number("order", 1)) {
            let ours = hook.number("order", 1);
            let (is_right, side, order) = match is_early {
                true => (ours < theirs, "before", theirs.saturating_sub(1)),
                false => (ours > theirs, "after", theirs.saturating_add(1)),
            };
            if !is_right {
                let problem = format!("hook {} does not run {side} pbs_cgroups", hook.name);
                findings.error(problem, set(&hook.name, &format!("order = {order}")));
            }
        }
    }

    let settings = cgroups.and_then(|hook| serde_json::from_str::<Value>(&hook.configuration).ok());
    let devices = settings.as_ref().and_then(|all| all.pointer("/cgroup/devices/enabled"));
    if devices.is_some_and(|enabled| *enabled != false) && context.cards.vendor == Vendor::Nvidia {
        findings.ok("pbs_cgroups names each job's GPUs, by UUID or else by the numbers below");
        context.cards.show_all(Numbering::Minor, findings);
    } else if !context.cards.shown.is_empty() {
        if count_gpu_ids(context, &folder.with_file_name("config.d")) >= context.cards.shown.len() {
            findings.ok("the mom's vnodes have a gpu_id for each GPU, numbered as below");
        } else {
            findings.warning(
                "pbs_cgroups does not assign devices, so only a vnode's gpu_id, as below, names a GPU",
                "enable that hook and its cgroup.devices, unless each GPU is a vnode with a gpu_id",
            );
        }
        context.cards.show_all(context.config.table::<Settings>().gpu_numbers, findings);
    }
}

/// Counts the different ids of this host's vnodes. Only the server has ids that were set with qmgr,
/// so the mom's own definitions in `folder` count only if the server does not answer.
fn count_gpu_ids(context: &Context, folder: &Path) -> usize {
    let host = host::short_name(&context.node_name());
    let shown = super::client("pbsnodes", context.environment).ask(&["-H", "--", &host]);
    let definitions = shown.unwrap_or_else(|_| {
        Vec::from_iter(expand_pattern(&folder.join("*")).iter().map(|path| read(path))).join("\n")
    });
    let ids = definitions.lines().filter_map(|line| {
        let (name, id) = line.split('#').next()?.split_once('=')?;
        name.trim_end().ends_with("resources_available.gpu_id").then(|| id.trim())
    });
    ids.collect::<BTreeSet<_>>().len()
}

fn examine_hook(context: &Context, hook: &MomHook, is_early: bool, findings: &Findings) {
    let events = if is_early { &EARLY_EVENTS[..] } else { &EARLY_EVENTS[..1] };
    let (name, title) = (&hook.name, format!("hook {}", hook.name));
    let has = variable(&hook.attributes, "event").unwrap_or_default();
    let lacking = events.iter().filter(|event| !has.split(',').any(|other| other == **event));
    let lacking = lacking.copied().collect::<Vec<_>>().join(",");
    if !lacking.is_empty() {
        let remedy = set(name, &format!("event += '{lacking}'"));
        findings.error(format!("{title} does not run at {lacking}"), remedy);
    }
    if !is_early && !has.contains("execjob_launch") {
        let problem = format!(
            "{title} does not run at execjob_launch, so no job gets its notices or finds its MPS"
        );
        findings.warning(problem, set(name, "event += execjob_launch"));
    }
    if is_early && context.sends_reports && !has.contains("execjob_epilogue") {
        findings.warning(
            format!("{title} does not run at execjob_epilogue, so no job gets its usage report"),
            set(name, "event += execjob_epilogue") + ", which turns mom_priv/epilogue off",
        );
    }
    if !hook.is_enabled() {
        findings.error(format!("{title} is disabled"), set(name, "enabled = true"));
    }
    let alarm = hook.number("alarm", 30);
    match is_early {
        true => examine_health_check(context, hook, alarm, findings),
        false => context.check_time_limit(&format!("the alarm of {title}"), alarm, findings),
    }
    match hook.command().as_deref() {
        Ok(words @ [program, ..]) => {
            let (program, call) = (Path::new(program), Call::read(words, &[]));
            check_same_installation(&title, program, call.config.as_deref(), context, findings);
            let remedy = INSTALL.to_owned();
            let runner = Hook { title, scheduler: "pbs", command: "prolog", admins: &[], remedy };
            if runner.can_run(program, findings) && hook.is_enabled() && lacking.is_empty() {
                findings.ok(format!("hook {name} runs {}", program.display()));
            }
        }
        Ok([]) => findings.warning(format!("cannot tell what {title} runs"), INSTALL),
        Err(error) => findings.error(
            format!("the configuration of {title} is not usable: {error}"),
            r#"import one such as {"command": ["/usr/bin/gpumode"]}"#,
        ),
    }
}

fn examine_health_check(context: &Context, hook: &MomHook, alarm: u64, findings: &Findings) {
    let name = &hook.name;
    if !hook.script.contains(HEALTH_MARK) {
        findings.warning(
            format!("hook {name} is an older one, which brings no vnode back and misses idle GPUs"),
            INSTALL,
        );
    }
    let longest = PERIODIC_TIMEOUTS * context.config.timeout.as_secs();
    if alarm <= longest {
        findings.warning(
            format!(
                "the alarm of hook {name} is {alarm} s, but its health check may take {longest} s"
            ),
            set(name, &format!("alarm = {}", longest + 10)),
        );
    }
}

fn set(hook: &str, change: &str) -> String {
    format!("qmgr -c \"set hook {hook} {change}\"")
}

fn read(path: &Path) -> String {
    files::read_text(path, LARGEST_FILE).unwrap_or_default()
}
