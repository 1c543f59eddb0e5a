//! The health check, as `setup` wires it: it drains, reboots, tests and resumes a node.

use super::health::{CARD, FATAL_XID, reasons, recover_n1};
use super::*;

const STORY: &str = "/var/lib/gpumode/story.json";
const SICK: &str = "has had Xid 79 (it has fallen off the bus)";

/// `setup`'s lines with a short interval, and a RebootProgram that slurm.sh plays.
pub const WATCHED: Setup = Setup {
    prepare: |folder| {
        let (here, script) = (folder.display(), repository("tests/cluster/slurm.sh"));
        write_script(&folder.join("reboot"), &format!("exec /bin/bash {script:?} {here} reboot"));
        edit_site_conf(folder, |conf| {
            conf.replace("HealthCheckInterval=300", "HealthCheckInterval=2")
                + &format!("RebootProgram={here}/reboot\n")
        });
        let nodes = (1..=9).map(|number| folder.join(format!("n{number}")));
        for node in nodes.filter(|node| node.exists()) {
            write(&node.join("config.toml"), "health.kernel_log = '/etc/gpumode/kmsg'\n");
            write(&node.join("kmsg"), "");
        }
    },
    ..USUAL
};

impl Cluster {
    fn configure(&self, node: &str, more: &str) {
        let path = self.path(&format!("{node}/config.toml"));
        write(&path.with_extension("new"), fs::read_to_string(&path).unwrap() + more + "\n");
        fs::rename(path.with_extension("new"), path).unwrap();
    }

    /// gpumode reboots a node that is not a day old only if the node's story has outlasted a boot.
    fn allow_reboots(&self, node: &str, at_once: u32) {
        self.configure(node, &format!("slurm.reboots_at_once = {at_once}"));
        self.edit_story(node, r#"s/"has_outlasted_a_boot": *false/"has_outlasted_a_boot":true/"#);
    }

    fn edit_story(&self, node: &str, change: &str) {
        let (health, sed) = ("/run/gpumode/health", format!("sed -Ei '{change}'"));
        self.on(node, &format!("flock {health}/story.lock {sed} {STORY} {health}/story.json"))
            .exits(0);
    }

    fn sicken(&self, node: &str) {
        write(&self.path(&format!("{node}/kmsg")), FATAL_XID);
    }

    /// Such as `IDLE+DRAIN`.
    fn state(&self, node: &str) -> String {
        let shown = self.root(&format!("scontrol show node {node}")).exits(0).stdout;
        shown.split_whitespace().find_map(|word| word.strip_prefix("State=")).unwrap().to_owned()
    }

    #[track_caller]
    fn await_state(&self, node: &str, state: &str) {
        wait_until(&format!("{node} is {state}"), || self.state(node) == state);
    }

    /// Waits until a whole health check has run from its start to its end.
    pub fn await_checks(&self, node: &str) {
        let stamp = || self.on(node, "stat -c %y /run/gpumode/tallies/slurm.check").stdout;
        for _ in 0..3 {
            let last = stamp();
            wait_until("another health check has run", || ![&*last, ""].contains(&&*stamp()));
        }
    }

    /// The nodes that have gone down for a reboot, in order.
    fn reboots(&self) -> Vec<String> {
        let names = fs::read_to_string(self.path("run/reboots")).unwrap_or_default();
        names.lines().map(Into::into).collect()
    }

    fn keep_rebooting_nodes_down(&self) {
        write(&self.path("etc/stay-down"), "");
    }

    fn let_nodes_come_up(&self) {
        fs::remove_file(self.path("etc/stay-down")).unwrap();
    }

    fn places(&self) -> usize {
        self.root("scontrol show reservation").exits(0).stdout.matches("gpumode-reboot-").count()
    }

    /// The actions in n1's history that concern its service.
    fn steps_of_n1(&self) -> String {
        let history = self.on("n1", "cat /var/log/gpumode/history.jsonl").exits(0).stdout;
        let entries = history.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
        let actions = entries.map(|entry| entry["action"].as_str().unwrap().to_owned());
        let is_step = |action: &String| ["drain", "reboot", "test", "resume"].contains(&&**action);
        Vec::from_iter(actions.filter(is_step)).join(" ")
    }

    /// The test notes n1's modes and state in home/tested, and passes once home/pass exists.
    fn install_test(&self) {
        let home = self.path("home").display().to_string();
        let body = format!(
            "{home}/../gpumode status | grep -c ' {S} ' >>{home}/tested
            until rm {home}/pass 2>/dev/null; do sleep 0.1; done"
        );
        write_script(&self.path("test"), &body);
        self.configure("n1", &format!("health.test = [{:?}]", self.path("test")));
    }

    /// Lets the test pass, after seeing that the node is kept from jobs and in shared mode during it.
    fn pass_test(&self) {
        let tested = self.path("home/tested");
        wait_until("the test runs", || fs::read(&tested).is_ok_and(|text| !text.is_empty()));
        self.await_checks("n1");
        assert!(self.state("n1").contains("DRAIN"), "{}", self.state("n1"));
        assert_eq!(self.n1.modes(), [S; 4]);
        assert_eq!(fs::read_to_string(&tested).unwrap(), "4\n");
        fs::remove_file(tested).unwrap();
        write(&self.path("home/pass"), "");
    }

    /// As gpumode-recover.service does. `slurmd -b` dates the boot after this run, so without
    /// `ReturnToService=2` Slurm may take a node that is resumed here for one that has rebooted again.
    fn recover_at_boot(&self) {
        let command = format!("{} recover --at-boot", self.path("gpumode").display());
        write_script(&self.path("etc/at-boot"), &command);
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_idle_sick_card_is_drained_rebooted_tested_and_resumed_but_not_a_third_time() {
    let cluster = Setup { more_conf: "ReturnToService=0", ..WATCHED }.start();
    cluster.install_test();
    cluster.sicken("n1");
    cluster.await_state("n1", "IDLE+DRAIN");
    assert_eq!(reasons(&cluster), format!("n1 {CARD} {SICK}\n"));

    let let_a_day_pass =
        || cluster.edit_story("n1", r#"s/"last_reboot": *[0-9]+/"last_reboot":1/"#);
    cluster.allow_reboots("n1", 1);
    cluster.pass_test();
    cluster.await_state("n1", "IDLE");
    assert_eq!(
        (cluster.steps_of_n1(), cluster.places()),
        ("drain reboot test test resume".into(), 0)
    );
    cluster.start("-w n1 --gres=gpu:4", "").finish();

    cluster.sicken("n1");
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.await_checks("n1");
    assert_eq!(cluster.reboots(), ["n1"]);
    let_a_day_pass();
    cluster.pass_test();
    cluster.await_state("n1", "IDLE");

    let_a_day_pass();
    cluster.sicken("n1");
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.await_checks("n1");
    assert!(reasons(&cluster).contains("three times in 30 days"), "{}", reasons(&cluster));
    assert_eq!(cluster.reboots(), ["n1", "n1"]);

    // Not even an operator's reboot, which empties the kernel's log, brings the card back.
    cluster.root("scontrol reboot n1").exits(0);
    wait_until("n1 has gone down", || cluster.reboots().len() == 3);
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.await_checks("n1");
    assert_eq!(cluster.node_states(), ["drain", "idle"]);
    recover_n1(&cluster, "--forget 0000:1c:00.0").says("health.test has started");
    cluster.pass_test();
    cluster.await_state("n1", "IDLE");
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_reboot_waits_for_the_nodes_jobs_and_recover_resumes_the_node_at_boot() {
    let cluster = WATCHED.start();
    cluster.recover_at_boot();
    cluster.allow_reboots("n1", 1);
    let job = cluster.start("-w n1", "");
    cluster.sicken("n1");
    cluster.await_state("n1", "MIXED+DRAIN");
    cluster.await_checks("n1");
    assert_eq!((cluster.state("n1"), cluster.places()), ("MIXED+DRAIN".into(), 0));
    job.finish();
    wait_until("n1 has gone down", || cluster.reboots() == ["n1"]);
    cluster.await_state("n1", "IDLE");
    assert!(fs::read_to_string(cluster.path("log/reboots.log")).unwrap().contains("n1 is resumed"));
    cluster.start("-w n1 --gres=gpu:4", "").finish();
    cluster.assert_settles();
}

#[test]
#[ignore = "needs root and Slurm"]
fn of_eight_sick_nodes_only_two_reboot_at_once() {
    let cluster = Setup { nodes: 8, more_conf: "ResumeTimeout=600", ..WATCHED }.start();
    let nodes = Vec::from_iter((1..=8).map(|number| format!("n{number}")));
    nodes.iter().for_each(|node| cluster.allow_reboots(node, 2));
    cluster.keep_rebooting_nodes_down();
    nodes.iter().for_each(|node| cluster.sicken(node));
    wait_until("two nodes have gone down", || cluster.reboots().len() >= 2);
    let first = cluster.reboots();
    cluster.await_checks(nodes.iter().find(|node| !first.contains(node)).unwrap());
    let states = Vec::from_iter(nodes.iter().map(|node| cluster.state(node)));
    assert!(states.iter().all(|state| state.contains("DRAIN")), "{states:?}");
    assert_eq!(states.iter().filter(|state| state.contains("REBOOT")).count(), 2, "{states:?}");
    assert_eq!((cluster.reboots().len(), cluster.places()), (2, 2));

    cluster.let_nodes_come_up();
    for count in 3..=8 {
        wait_until("another node has gone down", || {
            let shown = cluster.root("scontrol show nodes").exits(0).stdout;
            assert!(shown.matches("REBOOT_").count() <= 2, "{shown}");
            cluster.reboots().len() >= count
        });
    }
    nodes.iter().for_each(|node| cluster.await_state(node, "IDLE"));
    assert_eq!((cluster.reboots().len(), cluster.places()), (8, 0));
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_node_outside_the_default_partition_reboots_within_the_sites_own_reservation() {
    let cluster = WATCHED.start();
    let reserve = "ReservationName=course Nodes=n1 StartTime=now Duration=60 Users=alice";
    cluster.root(&format!("scontrol create reservation {reserve} PartitionName=debug")).exits(0);
    cluster.root("scontrol update PartitionName=main Nodes=n2").exits(0);
    cluster.allow_reboots("n1", 1);
    cluster.sicken("n1");
    wait_until("n1 has gone down", || cluster.reboots() == ["n1"]);
    cluster.await_state("n1", "IDLE+RESERVED");
    cluster.start("-p debug --reservation=course --gres=gpu:4", "").finish();
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_operators_reason_is_never_overwritten_and_the_node_is_neither_rebooted_nor_resumed() {
    let cluster = WATCHED.start();
    let claim = |node| {
        cluster.root(&format!("scontrol update NodeName={node} State=drain Reason=fans")).exits(0)
    };
    claim("n1");
    for node in ["n1", "n2"] {
        cluster.sicken(node);
    }
    cluster.await_state("n2", "IDLE+DRAIN");
    claim("n2");
    for node in ["n1", "n2"] {
        cluster.allow_reboots(node, 2);
        cluster.await_checks(node);
        cluster
            .on(node, &format!("env SLURMD_NODENAME={node} gpumode recover --forget 2"))
            .exits(0);
        cluster.await_checks(node);
        cluster.on(node, "gpumode check").exits(0);
    }
    assert_eq!(cluster.root("sinfo -hN -p main -o '%t %E'").stdout, "drain fans\ndrain fans\n");
    assert!(cluster.reboots().is_empty());
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_operators_reboot_is_never_cancelled_and_its_next_state_holds() {
    let cluster = Setup { more_conf: "ReturnToService=0", ..WATCHED }.start();
    for (count, options, end) in [(1, "", "IDLE"), (2, "nextstate=DOWN", "DOWN")] {
        let job = cluster.start("-w n1", "");
        cluster.sicken("n1");
        cluster.await_state("n1", "MIXED+DRAIN");
        cluster.root(&format!("scontrol reboot {options} n1")).exits(0);
        recover_n1(&cluster, "--forget 0000:1c:00.0").says("it is to be rebooted first");
        cluster.await_checks("n1");
        assert_eq!(cluster.state("n1"), "MIXED+DRAIN+REBOOT_REQUESTED");
        job.finish();
        wait_until("n1 has gone down", || cluster.reboots().len() == count);
        cluster.await_state("n1", end);
        cluster.await_checks("n1");
        assert_eq!(cluster.state("n1"), end);
        cluster.recover_at_boot();
    }
}

/// Without slurmdbd, Slurm 24.11 keeps the reason of a node that has been resumed.
#[test]
#[ignore = "needs root and Slurm"]
fn the_reason_of_an_earlier_drain_neither_stops_a_drain_nor_claims_slurms_own() {
    let prepare = |folder: &Path| {
        (WATCHED.prepare)(folder);
        let prolog = |program| format!("\nProlog={program}");
        let usual = prolog(folder.join("gpumode").display().to_string());
        edit_site_conf(folder, |conf| conf.replace(&usual, &prolog("/bin/false".into())));
    };
    let cluster = Setup { prepare, ..WATCHED }.start();
    cluster.root("scontrol update NodeName=n1 State=drain Reason=fans").exits(0);
    cluster.root("scontrol update NodeName=n1 State=resume").exits(0);
    cluster.n1.set(2, "health", json!({"recovery_action": 2}));
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.n1.set(2, "health", json!({}));
    cluster.await_state("n1", "IDLE");

    cluster.submit("-w n1", "");
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.await_checks("n1");
    assert_eq!(
        (cluster.state("n1"), cluster.steps_of_n1()),
        ("IDLE+DRAIN".into(), "drain resume".into())
    );
}

/// Slurm 22.05 drops the drain then, and under `ReturnToService=2` gives the node jobs once it is up.
#[test]
#[ignore = "needs root and Slurm"]
fn a_reboot_slower_than_resume_timeout_lets_no_job_onto_an_untested_or_sick_node() {
    let cluster = Setup { more_conf: "ResumeTimeout=2", ..WATCHED }.start();
    cluster.recover_at_boot();
    cluster.install_test();
    cluster.keep_rebooting_nodes_down();
    // No reboot mends this card on n2.
    cluster.n2.set(2, "health", json!({"recovery_action": 2}));
    cluster.sicken("n1");
    for node in ["n1", "n2"] {
        cluster.allow_reboots(node, 2);
    }
    wait_until("both have gone down", || cluster.reboots().len() == 2);
    wait_until("both have timed out", || {
        cluster.root("scontrol show nodes").stdout.matches("reboot timed out").count() == 2
    });
    let job = cluster.submit("--gres=gpu:1", "");
    cluster.let_nodes_come_up();
    cluster.await_state("n2", "IDLE+DRAIN");
    cluster.root("scontrol show job 1").says("JobState=PENDING").says("Restarts=0");
    cluster.pass_test();
    job.await_start();
    cluster.root("scontrol show job 1").says("BatchHost=n1").says("Restarts=0");
    job.finish();
    assert!(reasons(&cluster).starts_with(&format!("n2 {CARD} ")), "{}", reasons(&cluster));
    assert_eq!((cluster.reboots().len(), cluster.places()), (2, 0));
}

/// Slurm 22.05 replaces a reason to which it has already added "reboot issued".
#[test]
#[ignore = "needs root and Slurm"]
fn a_node_that_needs_a_second_reboot_keeps_gpumodes_reason() {
    let cluster = WATCHED.start();
    cluster.n1.set(2, "health", json!({"recovery_action": 2}));
    cluster.allow_reboots("n1", 1);
    wait_until("n1 has gone down", || cluster.reboots().len() == 1);
    cluster.await_state("n1", "IDLE+DRAIN");
    cluster.keep_rebooting_nodes_down();
    cluster.edit_story("n1", r#"s/"last_reboot": *[0-9]+/"last_reboot":1/"#);
    wait_until("n1 has gone down again", || cluster.reboots().len() == 2);
    cluster.n1.set(2, "health", json!({}));
    cluster.let_nodes_come_up();
    cluster.await_state("n1", "IDLE");
}

#[test]
#[ignore = "needs root and Slurm"]
fn a_sites_own_health_check_drains_through_the_line_that_setup_prints() {
    let prepare = |folder: &Path| {
        (WATCHED.prepare)(folder);
        write_script(&folder.join("own"), "true");
        let program = |name| format!("HealthCheckProgram={}/{name}", folder.display());
        edit_site_conf(folder, |conf| conf.replace(&program("gpumode"), &program("own")));
    };
    let cluster = Setup { prepare, ..WATCHED }.start();
    let doctor = || cluster.on("n1", "gpumode doctor --node n1").exits(0);
    doctor().says("has not run gpumode check --apply").says("Warnings: 1.");

    let steps = cluster.instructions("slurm");
    let line = steps.iter().find(|line| line.ends_with(" check --apply")).unwrap();
    write_script(&cluster.path("own.new"), line);
    fs::rename(cluster.path("own.new"), cluster.path("own")).unwrap();
    cluster.await_checks("n1");
    doctor().says("gpumode's check last ran").says("Warnings: 0.");
    cluster.sicken("n1");
    cluster.await_state("n1", "IDLE+DRAIN");
}
