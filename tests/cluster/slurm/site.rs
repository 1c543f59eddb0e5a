//! `site_dir` on four nodes, each with its own spool and history. The folder is on a stand-in for an NFS
//! server, which squashes root. Questions are asked outside the nodes, as on a login node.

use serde_json::Value;

use super::*;

const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
const SITE: Setup = Setup { nodes: 4, credential_seconds: 10, prepare: with_site, ..USUAL };

fn with_site(folder: &Path) {
    build_file_server(folder);
    for (number, node) in NODES.iter().enumerate() {
        let config = format!("site_dir = {:?}\ntimeout_seconds = 8", folder.join("mounted"));
        write(&folder.join(node).join("config.toml"), config);
        let gpus = Gpus { folder: folder.join(node) };
        for (index, minor) in MINORS.into_iter().enumerate() {
            gpus.set(index, "uuid", uuid(minor).replace("b2c3d4", &format!("{number:06}")));
        }
    }
}

fn health_check(cluster: &Cluster, node: &str) {
    cluster.on(node, &format!("env SLURMD_NODENAME={node} gpumode")).exits(0);
}

/// Waits until the export has each node's history, no more and no less.
fn await_delivery(cluster: &Cluster, nodes: &[&str]) {
    let export = cluster.path("export").display().to_string();
    for node in nodes {
        let compare = format!(
            "sh -c '[ ! -e /run/gpumode/health/site-behind ] &&
             cat {export}/v1/entries/*/{node}.jsonl | cmp - /var/log/gpumode/history.jsonl'"
        );
        wait_until("the node has delivered", || cluster.on(node, &compare).status == Some(0));
    }
}

fn await_empty_queue(cluster: &Cluster) {
    wait_until("the queue is empty", || cluster.root("squeue -h").exits(0).stdout.is_empty());
}

/// Returns the reports that the owner gets, which must be those that root gets.
#[track_caller]
fn reports(cluster: &Cluster, job: &str) -> Vec<Value> {
    let words = format!("gpumode usage --json --job {job}");
    let own = cluster.user(&words).exits(0).stdout;
    assert_eq!(cluster.root(&words).exits(0).stdout, own);
    own.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn nodes_of(report: &Value) -> Vec<&str> {
    report["gpus"].as_array().unwrap().iter().map(|gpu| gpu["node"].as_str().unwrap()).collect()
}

fn totals(cluster: &Cluster, fields: [&str; 2]) -> Value {
    let total = cluster.root("gpumode history --site --totals --user alice --json").exits(0).json();
    json!(fields.map(|field| &total[field]))
}

#[test]
#[ignore = "needs root, Slurm and libfuse3"]
fn a_job_on_four_nodes_and_an_array_each_get_one_report() {
    let cluster = SITE.start();
    cluster.root("touch ../mounted/by-root").exits(1).says("Permission denied");
    cluster.on("n2", "gpumode doctor --scheduler manual").says("users get copies");

    let job = cluster.start("-N4 --gres=gpu:2", "");
    job.finish();
    let array = "sbatch --parsable --array=1-6 --gres=gpu:4 --wrap true";
    let array = cluster.user(array).exits(0).stdout;
    let roots = cluster.root("sbatch --parsable -o /dev/null --gres=gpu:1 --wrap true").stdout;
    await_empty_queue(&cluster);
    await_delivery(&cluster, &NODES);

    let [whole] = reports(&cluster, &job.id).try_into().unwrap();
    assert_eq!(nodes_of(&whole), NODES.map(|node| [node; 2]).concat());
    cluster.user("gpumode usage --job 1").says("job 1: 8 GPUs").says("4 of 4 nodes have reported");
    assert_eq!(reports(&cluster, &array).len(), 6);
    cluster.user(&format!("gpumode usage --job {array}")).says("6 tasks").says("least");
    cluster.user("gpumode usage --job 2_4").says("job 2_4 on n").says("4 GPUs");
    assert_eq!(cluster.user("gpumode usage --since 1h --json").stdout.lines().count(), 7);
    assert_eq!(totals(&cluster, ["jobs", "untimed"]), json!([7, 0]));

    cluster.root(&format!("gpumode usage --job {roots}")).exits(0);
    cluster.user(&format!("gpumode usage --job {roots}")).exits(1).says("no GPU on record");
    cluster.root("find ../export -uid 0 -o -uid 65534").says_nothing();
    assert_expires(&cluster);
}

/// Runs the manual's lines on this year.
fn assert_expires(cluster: &Cluster) {
    let manual = fs::read_to_string(repository("docs/site-folder.md")).unwrap();
    let section = manual.split("\n## ").find(|it| it.starts_with("Expiring")).unwrap();
    let lines = Vec::from_iter(section.lines().filter_map(|line| line.strip_prefix("    ")));
    let script = lines.join("\n").replace("/shared/gpumode", "../mounted");
    cluster.root(&format!("set -e\n{}", script.replace("2025", "$(date -u +%Y)"))).says_nothing();
    cluster.root("cd ../export/v1; find entries jobs owners -mindepth 1").says_nothing();

    cluster.user("srun -w n1 --gres=gpu:1 true").exits(0);
    await_empty_queue(cluster);
    let own_jobs = || cluster.user("gpumode usage --since 1h --json").stdout;
    wait_until("the new job is there", || own_jobs().contains("\"nodes_reported\":1"));
    assert_eq!(own_jobs().lines().count(), 1);
}

#[test]
#[ignore = "needs root, Slurm and libfuse3"]
fn a_requeued_jobs_runs_stay_apart_and_a_node_that_is_down_at_the_end_is_named() {
    let cluster = SITE.start();
    let job = cluster.start("-N2 -w n[1-2] --gres=gpu:1", "");
    cluster.root("scontrol requeuehold 1").exits(0);
    wait_until("it is pending again", || cluster.root("squeue -h -o %T").stdout == "PENDING\n");
    cluster.root("scontrol update job=1 ReqNodeList=n[3-4] && scontrol release 1").exits(0);
    job.await_start();
    job.finish();
    await_delivery(&cluster, &NODES);
    let runs = reports(&cluster, &job.id);
    assert_eq!(Vec::from_iter(runs.iter().map(nodes_of)), [["n1", "n2"], ["n3", "n4"]]);
    cluster.user("gpumode usage --job 1").says("(run 1 of 2)").says("(run 2 of 2)");

    let job = cluster.start("-N4 --no-kill --gres=gpu:1", "");
    wait_until("n4 has begun the job", || nodes_of(&reports(&cluster, &job.id)[0]) == NODES);
    write(&cluster.path("etc/stay-down"), "");
    let (script, folder) = (repository("tests/cluster/slurm.sh"), cluster.folder());
    cluster.on("n4", &format!("bash {script:?} {folder:?} reboot")).exits(0);
    wait_until("n4 is off", || cluster.path("run/reboots").exists());
    cluster.root("scontrol update NodeName=n4 State=down Reason=test").exits(0);
    job.finish();
    await_delivery(&cluster, &NODES[..3]);
    let lacks_n4 = || {
        let report = cluster.user("gpumode usage --job 2").exits(0).says("In all:");
        report.says("3 of 4 nodes have reported. The figures leave out n4.");
    };
    lacks_n4();

    fs::remove_file(cluster.path("etc/stay-down")).unwrap();
    cluster.start("-w n4 --gres=gpu:4", "").finish();
    await_delivery(&cluster, &NODES);
    lacks_n4();
    assert_eq!(totals(&cluster, ["jobs", "untimed"]), json!([3, 1]));
}

#[test]
#[ignore = "needs root, Slurm and libfuse3"]
fn a_folder_that_hangs_holds_up_no_job_and_gets_everything_when_it_comes_back() {
    let cluster = SITE.start();
    let signal = |name: &str| {
        cluster.root(&format!("kill -{name} $(cat ../run/file_server.pid)")).says_nothing();
    };
    cluster.start("-N4 --gres=gpu:1", "").finish();
    await_delivery(&cluster, &NODES);

    signal("STOP");
    for _ in 0..3 {
        cluster.start("-N4 --gres=gpu:4 --comment=gpu_mode=shared", "").finish();
    }
    NODES.iter().for_each(|node| health_check(&cluster, node));
    assert_eq!(cluster.node_states(), ["idle"; 4]);
    assert_eq!(cluster.n1.modes(), [E; 4]);
    // `ps` sees only this cluster. A process that has ended keeps its name until it is reaped.
    let writers = || cluster.root("ps -C gpumode -o stat= | grep -vc Z").stdout;
    wait_until("each node has one writer", || writers() == "4\n");
    cluster.on("n3", "gpumode usage --job 2").exits(1).says("no answer").says("job 2 on n3");
    wait_until("check warns", || cluster.on("n2", "gpumode check").stdout.contains("not answered"));
    assert_eq!(cluster.root("cat ../export/v1/entries/*/* | wc -l").stdout, "8\n");

    signal("CONT");
    await_delivery(&cluster, &NODES);
    cluster.user("gpumode usage --job 4").says("16 GPUs").says("4 of 4 nodes have reported");
    assert_eq!(totals(&cluster, ["jobs", "untimed"]), json!([4, 0]));
    for node in NODES {
        cluster.on(node, "gpumode check").exits(0);
        let file = cluster.root(&format!("cat ../export/v1/nodes/{node}.json")).json();
        assert_eq!(file["verdict"]["findings"], json!([]));
    }
}

/// Under `RunInJob` a delivery is in its job's cgroups. Slurm 24.11.5 fails on four nodes with that flag,
/// with "bad node index" from its extern steps.
#[test]
#[ignore = "needs root, Slurm, libfuse3 and cgroup v1"]
fn hooks_in_their_jobs_cgroups_deliver_too_since_26_05() {
    let setup = Setup { prolog_flags: "Alloc,RunInJob", constrain_devices: true, ..SITE };
    let cluster = setup.start();
    cluster.start("-N4 --gres=gpu:1", "").finish();
    await_delivery(&cluster, &NODES);

    cluster.root("kill -STOP $(cat ../run/file_server.pid)").says_nothing();
    cluster.start("-N4 --gres=gpu:1", "").finish();
    assert_eq!(cluster.node_states(), ["idle"; 4]);
    cluster.root("kill -CONT $(cat ../run/file_server.pid)").says_nothing();
    NODES.iter().for_each(|node| health_check(&cluster, node));
    await_delivery(&cluster, &NODES);
}
