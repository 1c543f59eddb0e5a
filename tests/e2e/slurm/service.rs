//! `check --apply` under Slurm: when a node is drained, rebooted, tested and resumed.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::controller::*;
use crate::node::*;

const DAY: u64 = 24 * 3600;
const REBOOTS: &str = "slurm.reboots_at_once = 2";
const LENIENT: [&str; 4] =
    ["observe = true", "on_fault = 'continue'", "health.gate = 'warn'", "health.gate = 'off'"];

/// The built-in simulator lets a test choose the node's boot and uptime.
fn on_n1(node: &Node, words: &str) -> Ran {
    run(node.command(words).arg("--simulate").arg(&node.folder).env("SLURMD_NODENAME", "n1"))
}

fn apply(node: &Node) -> Ran {
    on_n1(node, "check --apply")
}

fn set_uptime(node: &Node, seconds: u64) {
    node.edit(|state| state["uptime_seconds"] = seconds.into());
}

/// Its card 1 needs a reset, and it has been up for over a day.
fn node_to_reboot(settings: &str) -> Node {
    let node = node_with(settings);
    set_uptime(&node, DAY + 1);
    node.set(1, "health", json!({"recovery_action": 1}));
    node
}

/// A well node that gpumode has drained.
fn drained_node(settings: &str) -> Node {
    let node = node_with(settings);
    set_uptime(&node, DAY + 1);
    write(&node.path("reason"), "gpumode: a fault");
    node
}

fn heal(node: &Node) {
    node.set(1, "health", json!({}));
}

/// The node has booted, and slurmd has not yet registered.
fn boot(node: &Node, id: &str) {
    fs::remove_dir_all(node.path("spool")).unwrap();
    node.edit(|state| state["boot_id"] = id.into());
    set_uptime(node, 100);
}

/// Slurm sees the node as idle again.
fn become_idle(node: &Node) {
    fs::remove_file(node.path("flags")).unwrap();
}

fn set_state(node: &Node, state: &str) {
    write(&node.path("flags"), state);
}

fn places(node: &Node) -> usize {
    node.files_in("places").len()
}

/// Moves the story's reboot and resumes into the past.
fn let_a_day_pass(node: &Node) {
    for path in ["state/story.json", "spool/health/story.json"].map(|name| node.path(name)) {
        let mut story: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let age = |time: &mut Value| *time = time.as_u64().map(|time| time - DAY).into();
        age(&mut story["service"]["last_reboot"]);
        story["service"]["resumes"].as_array_mut().unwrap().iter_mut().for_each(age);
        write(&path, story.to_string());
    }
}

fn steps_in_history(node: &Node) -> Vec<String> {
    let actions = node.history().into_iter().map(|it| it["action"].as_str().unwrap().to_owned());
    actions.filter(|action| ["drain", "reboot", "test", "resume"].contains(&&**action)).collect()
}

#[test]
fn the_binary_alone_is_a_health_check_that_drains_once_and_resumes() {
    let node = sick_node("");
    let health_check = || run(node.command("").env("SLURMD_NODENAME", "n1")).exits(0);
    health_check().says("GPUMODE CRITICAL").says("n1 is drained");
    assert_reason(&node, CARD, "row");
    health_check().says("n1 stays drained");
    heal(&node);
    health_check().says("GPUMODE OK").says("n1 is resumed");
    health_check();
    assert_eq!(orders(&node), ["drain", "resume"]);
    assert_eq!(steps_in_history(&node), ["drain", "resume"]);
}

#[test]
fn the_shipped_script_and_the_nhc_check_drain_with_gpumodes_reason() {
    let nhc = r#"die() { exit 9; }; log() { echo "$1"; }; . hooks/nhc/gpumode.nhc; check_gpumode --apply"#;
    for script in ["hooks/slurm/health-check.sh; true", nhc] {
        let node = sick_node("");
        node.run(&format!("setup slurm --dir {}", node.path("hooks").display())).exits(0);
        let mut bash = Command::new("bash");
        bash.args(["-c", script]).current_dir(&node.folder).env("SLURMD_NODENAME", "n1");
        run(&mut bash).exits(0).says("n1 is drained");
        assert_reason(&node, CARD, "row");
    }
}

#[test]
fn a_warning_drains_nothing_and_an_unknown_verdict_changes_nothing() {
    let node = node_with("idle_mode = 'shared'");
    apply(&node).exits(1);
    node.reconfigure("idle_mode = 'shared'", "on_doubt = 'fail'\nnonsense = 1");
    apply(&node).exits(3);
    write(&node.path("reason"), "gpumode: a fault");
    apply(&node).exits(3).says("n1 stays drained");
    assert!(orders(&node).is_empty());
}

#[test]
fn a_lenient_site_has_no_node_drained_or_rebooted() {
    for setting in LENIENT {
        let node = node_to_reboot(&format!("{REBOOTS}\n{setting}"));
        apply(&node);
        write(&node.path("reason"), "gpumode: from before the setting");
        apply(&node);
        assert!(!orders(&node).iter().any(|it| it != "resume") && places(&node) == 0, "{setting}");
    }
}

#[test]
fn a_driver_that_hangs_drains_the_node() {
    let node = node_with("timeout_seconds = 3");
    node.quirk(INIT, None, "hang");
    apply(&node).exits(2);
    assert_reason(&node, "gpumode: ", "no answer from");
}

#[test]
fn anothers_reason_is_left_alone_whatever_the_verdict() {
    for theirs in ["new fans", "Prolog error", "gpumode: a fault : reboot issued : reboot complete"]
    {
        let node = node_to_reboot(REBOOTS);
        write(&node.path("reason"), theirs);
        apply(&node).exits(2);
        heal(&node);
        apply(&node).exits(0);
        on_n1(&node, "recover").exits(0);
        assert!(orders(&node).is_empty(), "{theirs}");
    }
}

#[test]
fn a_reason_that_a_node_in_service_has_kept_counts_for_nothing() {
    for old in ["new fans", "gpumode: a fault"] {
        let node = node_with("");
        write(&node.path("reason"), old);
        for state in ["MIXED+REBOOT_REQUESTED", "IDLE"] {
            set_state(&node, state);
            apply(&node).exits(0);
        }
        node.set(1, "health", json!({"remap_failure": true}));
        apply(&node).exits(2);
        assert_reason(&node, CARD, "row");
        assert_eq!(orders(&node), ["drain"]);
    }
}

#[test]
fn a_node_whose_registration_slurm_has_refused_is_not_resumed() {
    let node = drained_node("");
    set_state(&node, "IDLE+DRAIN+INVALID_REG");
    apply(&node).exits(0).says("n1 stays drained: Slurm has refused its registration");
    assert!(orders(&node).is_empty());
}

#[test]
fn an_operators_reboot_is_never_cancelled() {
    let node = drained_node("");
    let with_next_state = "DOWN+DRAIN+REBOOT_ISSUED\n   NextState=DOWN\n";
    for (state, commands) in [
        ("MIXED+DRAIN+REBOOT_REQUESTED", &["check --apply", "recover", "recover --at-boot"][..]),
        (with_next_state, &["check --apply", "recover", "recover --at-boot"]),
        ("DOWN+DRAIN+REBOOT_ISSUED", &["check --apply", "recover"]),
    ] {
        set_state(&node, state);
        commands.iter().for_each(|words| drop(on_n1(&node, words).says("to be rebooted first")));
    }
    assert!(orders(&node).is_empty());
}

#[test]
fn after_three_resumes_in_a_day_the_node_waits_for_an_operators_recover() {
    let node = drained_node("");
    let fail_again = || write(&node.path("reason"), "gpumode: a fault");
    for _ in 0..3 {
        apply(&node).says("n1 is resumed");
        fail_again();
    }
    apply(&node).exits(0);
    assert_reason(
        &node,
        "gpumode: it waits for gpumode recover",
        "three times in a day, and then a fault",
    );
    let_a_day_pass(&node);
    apply(&node).says("n1 stays drained");
    on_n1(&node, "recover --at-boot").says("n1 stays drained");
    assert_eq!(orders(&node), ["resume", "resume", "resume", "drain"]);
    on_n1(&node, "recover").says("n1 is resumed");
    fail_again();
    apply(&node).says("n1 is resumed");
}

#[test]
fn resumes_of_more_than_a_day_ago_do_not_count() {
    let node = drained_node("");
    for _ in 0..5 {
        write(&node.path("reason"), "gpumode: a fault");
        apply(&node).says("n1 is resumed");
        let_a_day_pass(&node);
    }
}

#[test]
fn a_node_is_rebooted_only_under_the_key_and_once_its_jobs_have_ended() {
    let node = node_to_reboot("slurm.reboots_at_once = 0");
    apply(&node).exits(2);
    node.reconfigure("slurm.reboots_at_once = 0", REBOOTS);
    for state in ["MIXED+DRAIN", "ALLOCATED+DRAIN", "IDLE+COMPLETING+DRAIN"] {
        set_state(&node, state);
        apply(&node).says("once its jobs have ended");
    }
    become_idle(&node);
    on_n1(&node, "recover").says("n1 stays drained");
    apply(&node).exits(2).says("n1 is being rebooted");
    apply(&node).says("its reboot is under way");
    assert_eq!(places(&node), 1);
    let asked = fs::read_to_string(node.path("asked")).unwrap().to_lowercase();
    assert!(!asked.contains("nextstate") && !asked.contains("asap"));

    boot(&node, "second");
    heal(&node);
    apply(&node).says("n1 stays drained");
    become_idle(&node);
    apply(&node).exits(0).says("n1 is resumed");
    assert_eq!(places(&node), 0);
    assert_eq!(steps_in_history(&node), ["drain", "reboot", "resume"]);
}

#[test]
fn recover_resumes_a_rebooted_node_at_boot_even_from_the_unit_of_an_earlier_release() {
    for words in ["recover --at-boot", "recover"] {
        let node = node_to_reboot(REBOOTS);
        apply(&node);
        boot(&node, "second");
        heal(&node);
        on_n1(&node, words).exits(0).says("n1 is resumed");
        assert_eq!(places(&node), 0);
    }
}

#[test]
fn a_node_is_rebooted_at_most_once_a_day_and_frees_its_place_meanwhile() {
    let node = node_to_reboot(REBOOTS);
    apply(&node);
    boot(&node, "second");
    become_idle(&node);
    apply(&node).exits(2).says("has rebooted it within a day");
    assert_eq!(places(&node), 0);
    let_a_day_pass(&node);
    apply(&node).says("n1 is being rebooted");
    assert_eq!(reason(&node).matches("reboot issued").count(), 1);
    assert_eq!(orders(&node), ["drain", "reboot", "reboot"]);
}

#[test]
fn a_card_that_must_be_replaced_stops_any_reboot_and_becomes_the_reason() {
    let node = node_to_reboot(REBOOTS);
    set_state(&node, "MIXED");
    apply(&node);
    node.set(2, "health", json!({"remap_failure": true}));
    become_idle(&node);
    apply(&node).exits(2);
    apply(&node).exits(2).says("replacement");
    assert_reason(&node, "gpumode: GPU-a2b2c3d4", "row");
    assert_eq!(orders(&node), ["drain", "drain"]);
}

#[test]
fn a_diskless_node_is_rebooted_only_once_it_has_been_up_for_a_day() {
    let node = node_to_reboot(REBOOTS);
    apply(&node).says("n1 is being rebooted");
    boot(&node, "second");
    fs::remove_dir_all(node.path("state")).unwrap();
    become_idle(&node);
    apply(&node).says("once it has been up for a day");
    assert_eq!(places(&node), 0);
    set_uptime(&node, DAY);
    apply(&node).says("n1 is being rebooted");
}

#[test]
fn a_node_whose_story_has_outlasted_a_boot_need_not_be_a_day_old() {
    let node = node_with(REBOOTS);
    apply(&node).exits(0);
    boot(&node, "second");
    node.set(1, "health", json!({"recovery_action": 1}));
    apply(&node).says("n1 is being rebooted");
}

#[test]
fn a_node_waits_while_other_nodes_have_all_the_places() {
    let node = node_to_reboot(REBOOTS);
    let place = |number| node.path(&format!("places/gpumode-reboot-{number}"));
    for number in [1, 2] {
        write(
            &place(number),
            format!("ReservationName=gpumode-reboot-{number} Nodes=n1{number}\n"),
        );
    }
    apply(&node).exits(2).says("once fewer other nodes are rebooting");
    fs::remove_file(place(2)).unwrap();
    apply(&node).says("n1 is being rebooted");
    boot(&node, "second");
    become_idle(&node);
    apply(&node);
    assert_eq!(node.files_in("places"), [place(1)]);
}

#[test]
fn a_reboot_that_slurm_refuses_is_not_asked_for_again_and_keeps_its_place() {
    let node = node_to_reboot(REBOOTS);
    write(&node.path("refuses-reboot"), "");
    apply(&node).exits(2).says("RebootProgram isn't defined");
    apply(&node).exits(2);
    assert_eq!((orders(&node), places(&node)), (vec!["drain".into(), "reboot".into()], 1));
}

#[test]
fn a_node_that_an_operator_claims_at_the_last_moment_is_not_rebooted() {
    let node = node_to_reboot(REBOOTS);
    write(&node.path("claim"), "new fans");
    apply(&node).exits(2).says("someone else has just changed");
    assert_eq!((reason(&node), orders(&node)), ("new fans".into(), vec!["drain".into()]));
}

#[test]
fn a_drain_that_a_slow_reboot_has_lost_is_restored_without_slurms_notes() {
    for words in ["check --apply", "recover --at-boot"] {
        let node = sick_node("");
        apply(&node);
        let first = reason(&node);
        write(&node.path("reason"), format!("{first} : reboot issued : reboot timed out"));
        set_state(&node, "DOWN");
        on_n1(&node, words).says("n1 is drained");
        assert_eq!(reason(&node), first);
    }
}

#[test]
fn a_silent_controller_is_an_error_that_hides_no_verdict() {
    let node = node_with("timeout_seconds = 2");
    write(&node.path("deaf"), "");
    apply(&node).exits(3).says("GPUMODE OK").says("cannot bring slurm in line: no answer from");
    node.set(1, "health", json!({"remap_failure": true}));
    apply(&node).exits(2).says("cannot bring slurm in line");
    on_n1(&node, "").exits(0);
    assert!(steps_in_history(&node).is_empty());
    fs::remove_file(node.path("deaf")).unwrap();
    node.reconfigure("timeout_seconds = 2", "");
    apply(&node).says("n1 is drained");
}

#[test]
fn a_node_without_gpus_never_runs_scontrol_even_if_it_has_the_library() {
    let node = node_with("");
    node.edit(|state| state["gpus"] = json!([]));
    for words in ["check --apply", ""] {
        on_n1(&node, words).exits(0);
    }
    assert!(!node.path("asked").exists());
}

#[test]
fn a_dry_run_foretells_each_step_and_takes_none() {
    let node = node_to_reboot(&format!("{REBOOTS}\nhealth.test = ['/bin/false']"));
    let dry_run = || on_n1(&node, "check --apply --dry-run");
    dry_run().exits(2).says("n1 would be drained: GPU-a1b2c3d4");
    write(&node.path("reason"), "gpumode: a fault");
    dry_run().says("n1 would be rebooted");
    heal(&node);
    dry_run().exits(0).says("health.test would start on n1");
    node.reconfigure("health.test", "#");
    dry_run().says("n1 would be resumed");
    assert!(orders(&node).is_empty() && steps_in_history(&node).is_empty() && places(&node) == 0);
}

/// The test notes its pid and its runner's in `runs`, and ends with the status in the file `result`.
fn node_to_test(settings: &str) -> Node {
    let node = drained_node(settings);
    let body = r#"cd "${0%/*}"; echo $$ $PPID >>runs; echo "testing $1"
        until [ -s result ] || [ ! -e runs ]; do sleep 0.05; done
        status=$(cat result); rm result; exit "$status""#;
    let line = format!("health.test = [{:?}, 'hard']\nslurm.squeue", node.script("test", body));
    node.reconfigure("slurm.squeue", &line);
    node
}

/// Waits until the test has started `count` times, and returns its pid and its runner's.
fn await_run(node: &Node, count: usize) -> (String, String) {
    let runs = || fs::read_to_string(node.path("runs")).unwrap_or_default();
    wait_until("the test has started", || runs().matches('\n').count() >= count);
    assert_eq!(runs().lines().count(), count);
    let runs = runs();
    let (test, runner) = runs.lines().last().unwrap().split_once(' ').unwrap();
    (test.to_owned(), runner.to_owned())
}

fn end_run(node: &Node, count: usize, status: u8) {
    let (_, runner) = await_run(node, count);
    write(&node.path("result"), status.to_string());
    wait_until("the runner has ended", || !is_running(&runner));
}

#[test]
fn the_test_runs_once_on_the_idle_node_in_shared_mode_and_its_pass_resumes_the_node() {
    let node = node_to_test("");
    set_state(&node, "MIXED+DRAIN");
    apply(&node).says("health.test runs once its jobs have ended");
    become_idle(&node);
    apply(&node).exits(0).says("health.test has started on n1");
    await_run(&node, 1);
    assert_eq!(node.modes(), [S; 4]);
    apply(&node).says("health.test is running");
    on_n1(&node, "recover").says("health.test is running");
    assert!(orders(&node).is_empty());

    end_run(&node, 1, 0);
    assert_eq!(orders(&node), ["resume"]);
    assert_eq!(steps_in_history(&node), ["test", "test", "resume"]);
    assert_eq!(fs::read_to_string(node.path("state/test.log")).unwrap(), "testing hard\n");
    node.assert_pristine();
}

#[test]
fn a_pass_does_not_count_for_the_next_drain() {
    let node = node_to_test("");
    apply(&node);
    end_run(&node, 1, 0);
    node.quirk(SET, Some(1), json!({"fail": "no_permission"}));
    node.slurm_job(1, "1").asking(S).simulated_prolog().exits(1);
    node.mend();
    apply(&node).says("health.test has started");
    end_run(&node, 2, 0);
}

#[test]
fn a_test_that_fails_is_run_again_only_for_an_operators_recover() {
    let node = node_to_test("");
    apply(&node);
    end_run(&node, 1, 4);
    assert_reason(&node, "gpumode: it waits for gpumode recover", "has failed (exit status: 4)");
    node.assert_pristine();
    apply(&node).says("n1 stays drained");
    on_n1(&node, "recover --at-boot").says("n1 stays drained");
    on_n1(&node, "recover").says("health.test has started");
    end_run(&node, 2, 0);
    assert_eq!(orders(&node), ["drain", "resume"]);
}

#[test]
fn a_test_that_brings_out_a_passing_fault_is_not_repeated() {
    let node = node_to_test("");
    apply(&node);
    await_run(&node, 1);
    node.set(1, "health", json!({"recovery_action": 1}));
    end_run(&node, 1, 0);
    heal(&node);
    apply(&node).exits(0);
    assert_reason(&node, "gpumode: it waits for gpumode recover", "has left the node sick");
    node.assert_pristine();
}

#[test]
fn a_test_that_outlasts_its_limit_or_cannot_run_is_no_pass() {
    let slow = node_to_test("health.test_minutes = 0.02");
    apply(&slow);
    let (test, runner) = await_run(&slow, 1);
    wait_until("both have ended", || !is_running(&test) && !is_running(&runner));
    assert_reason(&slow, "gpumode: it waits", "did not end within health.test_minutes");
    slow.assert_pristine();

    let missing = node_to_test("");
    fs::remove_file(missing.path("test")).unwrap();
    apply(&missing);
    wait_until("the node is given up", || reason(&missing).contains("could not be run"));
}

#[test]
fn a_test_whose_runner_is_killed_is_no_pass() {
    let node = node_to_test("");
    apply(&node);
    let (_, runner) = await_run(&node, 1);
    kill(Pid::from_raw(runner.parse().unwrap()), Signal::SIGKILL).unwrap();
    end_run(&node, 1, 0);
    wait_until("the node is given up", || apply(&node).stdout.contains("was cut off"));
    assert_eq!(orders(&node), ["drain"]);
    node.reconfigure("health.test", "#");
    on_n1(&node, "recover").says("n1 is resumed");
    // The runner holds the cards until init has reaped it.
    wait_until("recover has put the cards back", || {
        on_n1(&node, "recover").exits(0);
        node.modes() == [E; 4]
    });
}

#[test]
fn no_test_starts_at_boot_before_slurm_has_seen_the_reboot_end() {
    let node = node_to_test("");
    set_state(&node, "DOWN+DRAIN+REBOOT_ISSUED");
    on_n1(&node, "recover --at-boot").exits(0).says("has seen the reboot end");
    assert!(steps_in_history(&node).is_empty());
}

#[test]
fn a_node_that_gives_jobs_no_gpu_is_not_drained_for_its_display_card() {
    for (gres, is_drained) in
        [("(null)", false), ("gpudirect:1", false), ("nic:2,gpu:a100:4(S:0-1)", true)]
    {
        let node = sick_node("");
        write(&node.path("gres"), gres);
        run(node.command("check --apply").env("SLURMD_NODENAME", "n1")).exits(2);
        assert_eq!(orders(&node) == ["drain"], is_drained, "{gres}");
    }
}
