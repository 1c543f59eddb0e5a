//! `gpumode load-sensor` under a real execution daemon.

use super::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn jobs_choose_a_host_by_its_load_values_and_free_gpus_follow_them() {
    let cell = Cell::usual().with_sensor();
    cell.await_values("gpu_count=4 gpu_free=4 gpu_model=a100 gpu_memory=80.000G gpu_cc=9.0");
    for request in ["gpu_model=h100", "gpu_memory=81G", "gpu_cc=10", "gpu_mig=true", "gpu_free=5"] {
        cell.submit(&format!("-l {request}"), "");
    }
    let facts = "gpu_model=a100|h100,gpu_memory=40G,gpu_cc=8.6,gpu_modes=*shared*,gpu_healthy=true";
    let job = cell.run(&format!("-l gpu=3,gpu_mode=shared -l '{facts}'"), "");
    cell.await_values("gpu_count=4 gpu_free=1");
    assert_eq!(cell.states()[1..], ["qw"; 5]);
    cell.user("qdel 1 2 3 4 5").exits(0);
    cell.let_finish(&job);
    cell.await_values("gpu_free=4");
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_lost_gpu_or_a_hung_driver_withdraws_the_facts_until_it_is_mended() {
    let cell = Cell::usual().with_sensor();
    cell.await_values("gpu_model=a100");
    cell.gpus.set(1, "state", "lost");
    cell.await_values("gpu_model=none gpu_count=3 gpu_free=3");
    let choosy = cell.submit("-l gpu=1,gpu_healthy=true", "") + ".undefined";
    let content = cell.run("-l gpu=1", "");
    assert_eq!(cell.states()[1..], ["qw"]);
    cell.let_finish(&content);
    wait_until("one job is left", || cell.states() == ["qw"]);

    write(&cell.gpus.folder.join("config.toml"), "timeout_seconds = 3");
    cell.gpus.quirk(INIT, None, "hang");
    cell.gpus.set(1, "state", "ok");
    cell.await_values("gpu_count=0 gpu_free=0");
    cell.gpus.mend();
    cell.await_start(&choosy);
    cell.await_values("gpu_model=a100 gpu_free=3");
    cell.let_finish(&choosy);
    cell.assert_settles();

    cell.set_sensor("none");
    wait_until("the sensor has quit", || cell.root("pgrep -x gpumode").status == Some(1));
}
