//! Grid Engine, with a shell standing in for the shepherd and captured output for qstat.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::node::*;

/// One task's folder in `active_jobs`.
pub struct Task<'n> {
    pub node: &'n Node,
    pub id: String,
    pub folder: PathBuf,
    /// Shell commands that run in the hook's process, before it.
    pub before: &'static str,
    pub variables: Vec<(OsString, OsString)>,
}

pub fn cell() -> Node {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    for folder in ["active_jobs", "home"] {
        make_folder(&node.path(folder));
    }
    run(Command::new("cp").arg("/bin/sh").arg(node.path("sge_shepherd"))).says_nothing();
    node.script(
        "qstat",
        r#"env >"$SGE_ROOT/qstat.env"; [ "$1 $3" = "-j -xml" ] && cat "$SGE_ROOT/$2.xml""#,
    );
    node
}

pub fn captured(name: &str) -> Vec<u8> {
    fs::read(repository(&format!("tests/captures/gridengine/{name}"))).unwrap()
}

pub fn resource(name: &str, value: &str, consumable: u8) -> String {
    format!(
        "<r><CE_name>{name}</CE_name><CE_stringval>{value}</CE_stringval>\
         <CE_doubleval>{value}</CE_doubleval><CE_consumable>{consumable}</CE_consumable></r>"
    )
}

pub fn xml(body: &str) -> String {
    format!(
        "<?xml version='1.0'?><d><djob_info><element><JB_job_number>1</JB_job_number>{body}</element></djob_info></d>"
    )
}

/// `-l gpu=COUNT,gpu_mode=MODE`
pub fn asking(count: &str, mode: &str) -> String {
    let resources = resource("gpu", count, 1) + &resource("gpu_mode", mode, 0);
    xml(&format!("<JB_hard_resource_list>{resources}</JB_hard_resource_list>"))
}

/// As Open Cluster Scheduler describes an RSMAP: each grant is a task, a host and ids.
pub fn granted(mode: &str, grants: &[(u32, &str, &[&str])]) -> String {
    let rsmap = resource("gpu", "1", 1).replace("</r>", "<CE_valtype>10</CE_valtype></r>");
    let mut tasks = String::new();
    for task in [1, 2] {
        tasks += &format!(
            "<element><JAT_task_number>{task}</JAT_task_number><JAT_granted_resources_list>"
        );
        for (_, host, ids) in grants.iter().filter(|grant| grant.0 == task) {
            let ids: String = ids
                .iter()
                .map(|id| format!("<element><RESL_value>{id}</RESL_value></element>"))
                .collect();
            tasks += &format!(
                "<element><GRU_name>gpu</GRU_name><GRU_resource_map_list>{ids}</GRU_resource_map_list>\
                 <GRU_host>{host}</GRU_host></element>"
            );
        }
        tasks += "</JAT_granted_resources_list></element>";
    }
    xml(&format!(
        "<JB_request_set_list><s><JRS_scope>0</JRS_scope><JRS_hard_resource_list>{rsmap}{}\
         </JRS_hard_resource_list></s></JB_request_set_list><JB_ja_tasks>{tasks}</JB_ja_tasks>",
        resource("gpu_mode", mode, 0)
    ))
}

pub fn task<'n>(node: &'n Node, id: &str, xml: impl AsRef<[u8]>) -> Task<'n> {
    let folder = node.path(&format!("active_jobs/{id}"));
    make_folder(&folder);
    write(&folder.join("pe_hostfile"), "node1 1 gpu.q@node1 UNDEFINED\n");
    write(&folder.join("environment"), captured("spool-user-overrides.environment"));
    write(&folder.join("exit_status"), "");
    write(&node.path(&format!("{}.xml", id.split_once('.').unwrap().0)), xml);
    Task { node, id: id.to_owned(), folder, before: "", variables: Vec::new() }
}

impl Task<'_> {
    pub fn command(&self, words: &str) -> Command {
        let mut shepherd = Command::new(self.node.path("sge_shepherd"));
        shepherd.env_clear().env("SGE_ROOT", &self.node.folder).current_dir(&self.folder);
        let script =
            format!(r#"(cd ../../home; {} exec /usr/bin/env -i "$@"); exit $?"#, self.before);
        shepherd.args(["-c", &script, "hook"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        shepherd.args(
            self.variables.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref())),
        );
        shepherd.args([BINARY, "--config"]).arg(self.node.path("site.toml")).args(words.split(' '));
        shepherd
    }

    pub fn hook(&self, stage: &str) -> Command {
        let arguments =
            self.id.strip_suffix(".1").map_or(self.id.replace('.', " "), |job| format!("{job} 0"));
        self.command(&format!("{stage} --scheduler gridengine -- {arguments}"))
    }

    pub fn prolog(&self) -> Ran {
        run(&mut self.hook("prolog"))
    }

    pub fn epilog(&self) -> Ran {
        run(&mut self.hook("epilog"))
    }

    /// Runs a hook under a hard `ulimit`, which root in a container may not lift either.
    pub fn under_limit(&self, stage: &str, limit: &str) -> Ran {
        let as_root = "setpriv --bounding-set -sys_resource";
        let start = if nix::unistd::geteuid().is_root() { as_root } else { "" };
        let (mut limited, hook) = (Command::new("sh"), self.hook(stage));
        limited.args(["-c", &format!(r#"ulimit {limit}; exec {start} "$@""#), "sh"]);
        limited.env("SGE_ROOT", &self.node.folder).current_dir(&self.folder);
        run(limited.arg(hook.get_program()).args(hook.get_args()))
    }

    pub fn has_last_variable(&self, line: &str) -> bool {
        let file = fs::read(self.folder.join("environment")).unwrap();
        file.ends_with(format!("\n{line}\n").as_bytes())
    }

    /// The minor numbers in the job's `CUDA_VISIBLE_DEVICES`.
    pub fn visible(&self) -> Vec<u32> {
        let file = String::from_utf8_lossy(&fs::read(self.folder.join("environment")).unwrap())
            .into_owned();
        let list =
            file.lines().rev().find_map(|line| line.strip_prefix("CUDA_VISIBLE_DEVICES=")).unwrap();
        (0..4).filter(|minor| list.split(',').any(|name| name == uuid(*minor))).collect()
    }
}

pub struct Sensor {
    pub child: Child,
    pub reports: BufReader<ChildStdout>,
}

impl Sensor {
    pub fn start(node: &Node) -> Self {
        let mut command = node.command("load-sensor --host node1");
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        Self { reports: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The next report, as `name:value` words.
    pub fn report(&mut self) -> String {
        self.send("\n");
        let mut lines = (&mut self.reports).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "begin");
        let values = lines.take_while(|line| line != "end");
        values.map(|line| line.strip_prefix("node1:").unwrap().to_owned() + " ").collect()
    }

    #[track_caller]
    pub fn reports(&mut self, values: &str) {
        let report = self.report();
        assert!(report.contains(&format!("{values} ")), "{report}");
    }

    pub fn children_after_report(&mut self) -> String {
        self.report();
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.child.id())).unwrap()
    }
}
