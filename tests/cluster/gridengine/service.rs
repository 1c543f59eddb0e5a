//! A sick host takes no job, and comes back with nobody's help.

use super::*;

impl Cell {
    fn set_recovery_action(&self, action: u32) {
        self.gpus.set(0, "health", json!({"recovery_action": action}));
    }

    fn await_drain(&self) {
        self.await_values("gpu_drained=1 gpu_healthy=0");
        wait_until("the queue is in alarm", || self.queue_is("a"));
    }

    /// The only job stays queued through several scheduling runs, and the queue is not in error.
    #[track_caller]
    fn assert_job_waits(&self) {
        // A job that has been requeued is in state Rq.
        let is_queued = || matches!(self.states().concat().as_str(), "qw" | "Rq");
        wait_until("the job is queued", is_queued);
        let prologs = || self.root("gpumode history --json").stdout.matches("prolog").count();
        let before = prologs();
        std::thread::sleep(std::time::Duration::from_secs(4));
        assert_eq!((prologs(), self.queue_is("E")), (before, false));
        assert!(is_queued());
    }

    fn finish(&self, job: &str) {
        let id = format!("{job}.undefined");
        self.await_start(&id);
        self.let_finish(&id);
        self.assert_settles();
    }
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn an_idle_sick_card_keeps_jobs_off_until_it_is_well_and_the_sites_test_has_passed() {
    let cell = Cell::usual().that_drains();
    let test = cell.path("test");
    let body = "ls -l /proc/$PPID/fd; : >/run/testing; until [ -e /run/pass ]; do sleep 0.1; done";
    write(&test, format!("#!/bin/sh\n{body}\n"));
    chmod(&test, 0o755);
    write(&cell.path("n1/config.toml"), format!("health.test = ['{}']", test.display()));
    cell.set_recovery_action(1);
    cell.await_drain();
    let job = cell.submit("-l gpu=1", "");
    cell.assert_job_waits();

    cell.set_recovery_action(0);
    wait_until("the test runs", || cell.root("test -e /run/testing").status == Some(0));
    cell.assert_job_waits();
    let open_files = cell.root(": >/run/pass; cat /var/lib/gpumode/test.log").says("lock").stdout;
    assert!(!open_files.contains("pipe:") && !open_files.contains("socket:"), "{open_files}");
    cell.finish(&job);
    wait_until("only the sensor is left", || cell.root("pgrep -cx gpumode").stdout == "1\n");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_job_that_meets_a_sick_card_is_requeued_and_the_queue_is_not_in_error() {
    let cell = Cell::usual().that_drains();
    // The card fails between two load reports, just as the job starts.
    cell.root("pkill -STOP -ox gpumode").exits(0);
    cell.set_recovery_action(1);
    let job = cell.submit("-l gpu=4", "");
    wait_until("the prolog has failed", || cell.root("gpumode check --reason").status == Some(2));
    cell.root("pkill -CONT -ox gpumode").exits(0);
    cell.await_drain();
    cell.assert_job_waits();
    let told = cell.user(&format!("cat job.e{job}")).says("this job has not started on it").stdout;
    assert!(!told.contains("reset"), "{told}");
    cell.set_recovery_action(0);
    cell.finish(&job);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_fault_that_the_sensor_cannot_see_ends_in_a_drain_that_recover_lifts() {
    let cell = Cell::usual().that_drains();
    cell.gpus.quirk(SET, None, json!({"fail": "unknown"}));
    let job = cell.submit("-l gpu=1,gpu_mode=shared", "");
    cell.await_drain();
    cell.root("gpumode check --reason").says("resumed three times in a day");
    cell.assert_job_waits();
    cell.gpus.mend();
    cell.root("gpumode recover").exits(0);
    cell.finish(&job);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_queue_that_a_manager_has_disabled_stays_so() {
    let cell = Cell::usual().that_drains();
    cell.set_recovery_action(1);
    cell.await_drain();
    cell.root("qmod -d gpu.q").exits(0);
    cell.set_recovery_action(0);
    cell.await_values("gpu_drained=0 gpu_healthy=1");
    assert!(cell.queue_is("d"));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn without_the_threshold_a_job_bounces_only_for_a_while_and_then_the_queue_is_in_error() {
    let cell = Cell::usual().with_sensor();
    cell.set_recovery_action(1);
    cell.await_values("gpu_drained=1");
    cell.root("touch -d '-3 minutes' /run/gpumode/tallies/gridengine.in-service").exits(0);
    cell.submit("-l gpu=4", "");
    wait_until("the queue is in error", || cell.queue_is("E"));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_jobs_variables_and_limits_drain_no_host() {
    let cell = Cell::usual().that_drains();
    let forged = "-v SLURMD_NODENAME=node1,gpu_drained=1,PBS_MSHOST=node1";
    cell.finish(&cell.submit(&format!("-l gpu=1,gpu_mode=shared {forged}"), ""));
    let padding = "-v A=$(printf %9000s | tr ' ' x),B=$(printf %9000s | tr ' ' x)";
    cell.refused(&format!("-l gpu=1,gpu_mode=shared,h_fsize=1 {padding}"));
    cell.finish(
        &cell.submit("-l gpu=2 -v GLIBC_TUNABLES=glibc.rtld.optional_static_tls=4000000", ""),
    );
    assert!(!cell.root("gpumode history").says("prolog").stdout.contains("drain"));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn doctor_finds_a_threshold_that_no_sensor_serves() {
    let cell = Cell::usual().that_drains();
    cell.set_sensor("none");
    wait_until("the queue is in alarm", || cell.queue_is("a"));
    cell.root("gpumode doctor").exits(1).says("gpu.q takes no job on this host");
}
