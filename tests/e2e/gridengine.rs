//! Grid Engine, with a shell standing in for the shepherd and captured output for qstat.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::node::*;

/// One task's folder in `active_jobs`.
struct Task<'n> {
    node: &'n Node,
    id: String,
    folder: PathBuf,
    /// Shell commands that run in the hook's process, before it.
    before: &'static str,
    variables: Vec<(OsString, OsString)>,
}

fn cell() -> Node {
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

fn captured(name: &str) -> Vec<u8> {
    fs::read(repository(&format!("tests/captures/gridengine/{name}"))).unwrap()
}

fn resource(name: &str, value: &str, consumable: u8) -> String {
    format!(
        "<r><CE_name>{name}</CE_name><CE_stringval>{value}</CE_stringval>\
         <CE_doubleval>{value}</CE_doubleval><CE_consumable>{consumable}</CE_consumable></r>"
    )
}

fn xml(body: &str) -> String {
    format!(
        "<?xml version='1.0'?><d><djob_info><element><JB_job_number>1</JB_job_number>{body}</element></djob_info></d>"
    )
}

/// `-l gpu=COUNT,gpu_mode=MODE`
fn asking(count: &str, mode: &str) -> String {
    let resources = resource("gpu", count, 1) + &resource("gpu_mode", mode, 0);
    xml(&format!("<JB_hard_resource_list>{resources}</JB_hard_resource_list>"))
}

/// As Open Cluster Scheduler describes an RSMAP: each grant is a task, a host and ids.
fn granted(mode: &str, grants: &[(u32, &str, &[&str])]) -> String {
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

fn task<'n>(node: &'n Node, id: &str, xml: impl AsRef<[u8]>) -> Task<'n> {
    let folder = node.path(&format!("active_jobs/{id}"));
    make_folder(&folder);
    write(&folder.join("pe_hostfile"), "node1 1 gpu.q@node1 UNDEFINED\n");
    write(&folder.join("environment"), captured("spool-user-overrides.environment"));
    write(&folder.join("exit_status"), "");
    write(&node.path(&format!("{}.xml", id.split_once('.').unwrap().0)), xml);
    Task { node, id: id.to_owned(), folder, before: "", variables: Vec::new() }
}

impl Task<'_> {
    fn command(&self, words: &str) -> Command {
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

    fn hook(&self, stage: &str) -> Command {
        let arguments =
            self.id.strip_suffix(".1").map_or(self.id.replace('.', " "), |job| format!("{job} 0"));
        self.command(&format!("{stage} --scheduler gridengine -- {arguments}"))
    }

    fn prolog(&self) -> Ran {
        run(&mut self.hook("prolog"))
    }

    fn epilog(&self) -> Ran {
        run(&mut self.hook("epilog"))
    }

    /// The minor numbers in the job's `CUDA_VISIBLE_DEVICES`.
    fn visible(&self) -> Vec<u32> {
        let file = String::from_utf8_lossy(&fs::read(self.folder.join("environment")).unwrap())
            .into_owned();
        let list =
            file.lines().rev().find_map(|line| line.strip_prefix("CUDA_VISIBLE_DEVICES=")).unwrap();
        (0..4).filter(|minor| list.split(',').any(|name| name == uuid(*minor))).collect()
    }
}

#[test]
fn captured_jobs_get_their_count_and_their_mode() {
    for (scenario, id, listing, count, mode) in [
        ("l-gpu-mode", "3.1", "l-gpu-mode", 2, E),
        ("v-var", "4.1", "v-var", 1, E),
        ("ac-context", "5.1", "ac-context", 1, P),
        ("pe-per-slot", "7.1", "pe-per-slot", 2, P),
        ("pe-per-job", "26.1", "pe-per-job", 1, P),
        ("array-task2", "6.2", "ac-context", 1, P),
        ("qrsh", "1.1", "ac-context", 1, P),
        ("user-overrides", "32.1", "ac-context", 1, P),
        ("plain", "25.1", "wildcard", 0, P),
    ] {
        let node = cell();
        (0..4).for_each(|index| node.set(index, "mode", S));
        let complex = if scenario == "pe-per-job" { "gpuj" } else { "gpu" };
        node.configure(&format!(
            "policy.queue.'gpu.q'.default_mode = 'prohibited'\ngridengine.gpu_complex = '{complex}'"
        ));
        let mut task = task(&node, id, captured(&format!("qstat-j.{listing}.xml")));
        if scenario.starts_with("pe-") {
            write(&task.folder.join("pe_hostfile"), captured("spool-pe.pe_hostfile"));
        }
        task.variables = captured_environment(&format!("gridengine/{scenario}.prolog.env"));
        // Without arguments, the environment shows the scheduler and the shepherd the job.
        run(&mut task.command("prolog")).says_nothing();
        assert_eq!(node.minors_in(mode), [2, 3][..count], "{scenario}");
        assert_eq!(task.visible(), [2, 3][..count], "{scenario}");
        task.variables = captured_environment(&format!("gridengine/{scenario}.epilog.env"));
        task.epilog().says_nothing();
        assert_eq!(node.modes(), [S; 4], "{scenario}");
    }
}

#[test]
fn an_epilog_exits_0_with_no_record_twice_and_on_a_fault() {
    let node = cell();
    let mut task = task(&node, "1.1", asking("1", S));
    for scenario in ["prolog-exit1", "prolog-exit99", "prolog-exit100", "qdel-in-prolog"] {
        task.variables = captured_environment(&format!("gridengine/{scenario}.epilog.env"));
        task.epilog().says_nothing();
    }
    task.prolog().says_nothing();
    node.set(0, "state", "lost");
    task.epilog().exits(0).says("the GPU is lost");
    assert!(node.record_path(2).exists());
    run(&mut task.command("epilog --scheduler gridengine --bogus")).exits(0);
}

#[test]
fn qstat_is_the_cells_and_gets_nothing_of_the_users() {
    let node = cell();
    let mut task = task(&node, "1.1", asking("1", S));
    let planted = node.script("home/qstat", "exit 1");
    for name in ["PATH", "SGE_ROOT", "SGE_BINARY_PATH", "SGE_JOB_SPOOL_DIR", "SGE_CELL", "HOME"] {
        task.variables.push((name.into(), planted.parent().unwrap().into()));
    }
    task.prolog().says_nothing();
    assert!(
        !fs::read_to_string(node.path("qstat.env"))
            .unwrap()
            .contains(node.path("home").to_str().unwrap())
    );
    chmod(&node.path("qstat"), 0o757);
    task.prolog().exits(1).says("refusing to run qstat");
}

#[test]
fn a_qstat_that_fails_or_hangs_is_a_fault_and_does_not_outlive_the_hook() {
    let node = cell();
    let task = task(&node, "1.1", "");
    let qstat = node.script("own", "echo 'error: no qmaster' >&2; exit 1");
    node.configure(&format!("timeout_seconds = 2\ngridengine.qstat = '{}'", qstat.display()));
    task.prolog().exits(1).says("error: no qmaster");
    node.script("own", r#"echo $$ >"$SGE_ROOT/pid"; exec sleep 600"#);
    task.prolog().exits(1).says("own within timeout_seconds");
    let status = format!("/proc/{}/status", fs::read_to_string(node.path("pid")).unwrap().trim());
    wait_until("qstat has died", || {
        fs::read_to_string(&status).map_or(true, |text| text.contains("zombie"))
    });
}

#[test]
fn what_the_user_wrote_gives_100_and_never_a_queue_error() {
    let node = cell();
    for (listing, cause) in [
        (asking("1", "excl*|shared"), r#"-l: "excl*|shared" is not a GPU mode"#),
        (asking("1.5", S), r#"-l gpu: "1.5" is not a whole number"#),
        (xml("<JB_job_name>&</JB_job_name>"), "garbles qstat's output"),
        ("<unknown_jobs><ST_name>1</ST_name></unknown_jobs>".to_owned(), "has been deleted"),
    ] {
        task(&node, "1.1", listing).prolog().exits(100).says(cause);
    }
    task(&node, "1.1", asking("0", "typo")).prolog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_resource_beats_a_variable_which_beats_the_context() {
    let node = cell();
    node.configure("gridengine.mode_complex = 'cmode'");
    let variable = |list, name, value| {
        format!(
            "<{list}><v><VA_variable>{name}</VA_variable><VA_value>{value}</VA_value></v></{list}>"
        )
    };
    let (context, environment) =
        (variable("JB_context", "gpu_mode", S), variable("JB_env_list", "GPU_MODE", P));
    for (resources, more, mode) in [
        (String::new(), context.clone(), S),
        (resource("gpu_mode", "typo", 0), context.clone() + &environment, P),
        (resource("cmode", "default", 0), environment.clone(), S),
    ] {
        let resources = resource("gpu", "1", 1) + &resources;
        let mut listing = xml(&format!(
            "<JB_hard_resource_list>{resources}</JB_hard_resource_list>{more}<x>?</x>"
        ))
        .into_bytes();
        let place = listing.iter().rposition(|byte| *byte == b'?').unwrap();
        listing.splice(place..place, *b"\xff\x01\x0b\x1b");
        task(&node, "1.1", listing).prolog().says_nothing();
        assert_eq!(node.minors_in(mode), [2]);
    }
}

#[test]
fn a_count_is_for_this_hosts_slots_in_all_its_queues() {
    let node = cell();
    let hosts =
        "node1 1 a.q@node1 UNDEFINED\nnode2 8 a.q@node2 UNDEFINED\nnode1 2 b.q@node1 UNDEFINED\n";
    let scoped = |scope| {
        let gpu = resource("gpu", "1", 1);
        xml(&format!(
            "<JB_request_set_list><s><JRS_scope>{scope}</JRS_scope><JRS_hard_resource_list>{gpu}</JRS_hard_resource_list></s></JB_request_set_list>"
        ))
    };
    for (scope, count) in [(0, 3), (1, 1), (2, 2)] {
        let task = task(&node, "1.1", scoped(scope));
        write(&task.folder.join("pe_hostfile"), hosts);
        task.prolog().says_nothing();
        assert_eq!(task.visible().len(), count);
        task.epilog().says_nothing();
    }
}

#[test]
fn concurrent_prologs_never_choose_the_same_gpu_and_the_rest_are_requeued() {
    let node = cell();
    node.quirk(SET, None, json!({"delay_ms": 50}));
    let tasks: Vec<Task> =
        (1..=7).map(|task_id| task(&node, &format!("1.{task_id}"), asking("1", S))).collect();
    let children: Vec<_> = tasks.iter().map(|task| task.hook("prolog").spawn().unwrap()).collect();
    let mut statuses: Vec<_> =
        children.into_iter().map(|child| finish(child).status.unwrap()).collect();
    let mut given: Vec<u32> = tasks.iter().flat_map(Task::visible).collect();
    statuses.sort_unstable();
    given.sort_unstable();
    assert_eq!((statuses, given), (vec![0, 0, 0, 0, 99, 99, 99], vec![0, 1, 2, 3]));
}

#[test]
fn gpus_are_reclaimed_from_a_job_that_is_gone_and_never_from_a_live_one() {
    let node = cell();
    let (gone, next) = (task(&node, "1.1", asking("3", P)), task(&node, "2.1", asking("2", S)));
    gone.prolog().says_nothing();
    gone.prolog().says_nothing();
    next.prolog().exits(99).says("needs 2 GPUs on this host, and only 1 are free");
    node.run("recover").says("Nothing to do");

    fs::remove_dir_all(&gone.folder).unwrap();
    next.prolog().exits(0).says("job 1.1 still held");
    assert_eq!(node.modes(), [S, S, P, E]);
    node.run("recover").exits(0);
    next.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn a_lost_mig_or_reserved_gpu_is_never_handed_out() {
    let node = cell();
    node.configure("gridengine.gpus = '1-3'");
    node.set(1, "state", "lost");
    node.set(2, "mig", ["7g.40gb"].as_slice());
    task(&node, "1.1", asking("2", S)).prolog().exits(99);
    let task = task(&node, "2.1", asking("1", S));
    task.prolog().exits(0);
    assert_eq!(task.visible(), [1]);
}

#[test]
fn rsmap_ids_count_for_this_task_and_this_host_only() {
    let (by_uuid, by_minor) = (uuid(0), "gridengine.gpu_numbers = 'minor'");
    for (config, ids, minors) in [
        ("", &["0", "1"][..], &[2, 3][..]),
        ("", &["gpu3", "GPU3"], &[1]),
        ("", &[&by_uuid], &[0]),
        (by_minor, &["gpu0", "1"], &[0, 1]),
    ] {
        let node = cell();
        node.configure(config);
        let grants = [
            (1, "node1", &["0", "1", "2", "3"][..]),
            (2, "node2", &["2"]),
            (2, "node1.site.example", ids),
        ];
        let mut task = task(&node, "1.2", granted(S, &grants));
        task.variables.push(("SGE_HGR_gpu".into(), "0 1 2 3".into()));
        task.prolog().says_nothing();
        assert_eq!((node.minors_in(S), task.visible()), (minors.to_vec(), minors.to_vec()));
        task.epilog().says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn an_rsmap_is_never_guessed_at() {
    let node = cell();
    task(&node, "1.1", granted(S, &[(1, "node2", &["0"])])).prolog().says_nothing();
    task(&node, "1.1", granted(S, &[])).prolog().exits(1).says("shows no granted ids");
    task(&node, "1.1", granted(S, &[(1, "node1", &["0", "left"])]))
        .prolog()
        .exits(1)
        .says("\"left\" does not name");
    assert_eq!(node.calls(SET), 0);
}

#[test]
fn live_jobs_that_are_granted_one_id_share_it() {
    let node = cell();
    let grant = [(1, "node1", &["0"][..])];
    let (first, second) =
        (task(&node, "1.1", granted(S, &grant)), task(&node, "2.1", granted(P, &grant)));
    first.prolog().says_nothing();
    second.prolog().exits(0).says("job 1.1 shares it");
    second.epilog().says_nothing();
    assert_eq!(node.modes()[0], S);
    first.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn closed_descriptors_and_soft_limits_do_no_harm() {
    let node = cell();
    let mut task = task(&node, "1.1", asking("1", "exclusive_thread"));
    node.set(0, "mode", S);
    task.before = "ulimit -S -f 0; exec <&- >&- 2>&-;";
    task.prolog().says_nothing();
    assert_eq!((node.record(2)["baseline"]["mode"].as_str(), task.visible()), (Some(S), vec![2]));
}

#[test]
fn a_full_pipe_for_output_delays_the_hook_but_does_not_change_its_status() {
    let node = cell();
    node.configure("timeout_seconds = 2");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let size = nix::fcntl::fcntl(&writer, nix::fcntl::FcntlArg::F_GETPIPE_SZ).unwrap();
    std::io::Write::write_all(&mut writer, &vec![0; size as usize]).unwrap();
    run(task(&node, "1.1", asking("1", "typo")).hook("prolog").stderr(writer)).exits(100);
    drop(reader);
}

#[test]
fn the_arguments_must_name_the_shepherds_job() {
    let node = cell();
    let task = task(&node, "1.1", asking("1", S));
    run(&mut task.command("prolog --scheduler gridengine -- 2 0"))
        .exits(1)
        .says("the shepherd is that of 1.1");
    node.run("prolog --scheduler gridengine -- 1 0").exits(1).says("no sge_shepherd");
    task.prolog().says_nothing();
    node.run("epilog --scheduler gridengine -- 1 0").says_nothing();
    node.assert_pristine();
}
