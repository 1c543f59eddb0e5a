//! `setup` and `doctor`, against the cell.

use super::Cell;
use crate::support::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn setups_commands_wire_in_a_cell_that_has_nothing_of_ours() {
    let cell = Cell::start("root", |text| text);
    cell.root(
        "qconf -rattr exechost complex_values NONE node1 && qconf -mattr queue prolog NONE gpu.q && \
         qconf -mattr queue epilog NONE gpu.q && qconf -sc | grep -v ^gpu >bare && qconf -Mc bare",
    )
    .exits(0);
    cell.root("gpumode doctor").exits(1).says("there is no complex gpu").says("is not set");

    for line in cell.instructions("gridengine").iter().filter(|line| line.contains("qconf")) {
        cell.root(&line.replace("COUNT", "4").replace("HOST", "node1").replace("QUEUE", "gpu.q"))
            .exits(0);
    }
    let steps = cell.instructions("gridengine");
    cell.set_sensor(steps.iter().find_map(|line| line.strip_prefix("load_sensor ")).unwrap());
    cell.await_values("gpu_drained=0");
    cell.root("gpumode doctor").says("Errors: 0. Warnings: 0.");
    let id = cell.run("-l gpu=1,gpu_mode=shared", "");
    assert_eq!(cell.gpus.minors_in(S), cell.visible(&id));
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn doctor_passes_a_sound_cell_and_finds_each_break() {
    let cell = Cell::start("root", |text| text).that_drains();
    let sound = || cell.root("gpumode doctor").exits(0).says("Errors: 0. Warnings: 0.");
    sound().says("the prolog of gpu.q runs").says("offers 4 GPUs").says("/dev/nvidia2");

    let save = "qconf -sq gpu.q >queue && qconf -sc >complexes";
    let mend = "qconf -Mq queue && qconf -Mc complexes && \
                qconf -mattr exechost complex_values \
                gpu=4,gpu_mode=unset,gpu_power=unset,gpu_mps=unset node1";
    cell.root(save).exits(0);
    for (change, status, said) in [
        ("qconf -mattr queue epilog NONE gpu.q@node1", 1, "the epilog of gpu.q is not set"),
        ("qconf -mattr queue load_thresholds np_load_avg=9 gpu.q@node1", 0, "lack gpu_drained"),
        ("sed s/root@// queue >new && qconf -Mq new", 1, "does not run as root"),
        ("sed 's/$job_id/$job_name/' queue >new && qconf -Mq new", 1, "other arguments"),
        ("qconf -mattr exechost complex_values gpu=5 node1", 1, "complex_values gpu=4 node1"),
        ("qconf -rattr exechost complex_values gpu=4 node1", 0, "no value for gpu_mode"),
        ("sed '/^gpu_mode/s/!=/==/' complexes >new && qconf -Mc new", 0, "only one value matches"),
    ] {
        cell.root(change).exits(0);
        cell.root("gpumode doctor").exits(status).says(said);
        cell.root(mend).exits(0);
    }
    sound();

    // A queue without entries of its own has the cell's.
    cell.root(
        "{ qconf -sconf | grep -Ev '^(prolog|epilog) '; cat ../etc/queue; } >global && \
         qconf -Mconf global && qconf -mattr queue prolog NONE gpu.q",
    )
    .exits(0);
    sound();
    write(&cell.path("n1/config.toml"), "gridengine.server_jsv = true");
    cell.root("gpumode doctor").exits(1).says("the cell has no JSV");
    cell.root("gpumode doctor --node elsewhere").exits(1).says("not an execution host");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn doctor_claims_nothing_of_a_jsv_script_and_lets_a_queue_without_gpus_go_without_a_prolog() {
    let cell = Cell::start("root", |text| text).that_drains();
    cell.root(
        "qconf -sq | sed 's/^qname.*/qname cpu.q/; s/^hostlist.*/hostlist node1/' | \
         sed 's/^pe_list.*/pe_list NONE/' >new && qconf -Aq new",
    )
    .exits(0);
    cell.root("gpumode doctor").exits(1).says("the prolog of cpu.q is not set");
    cell.root("qconf -mattr queue complex_values gpu=0 cpu.q").exits(0);
    cell.root("gpumode doctor").exits(0).says("Warnings: 0.");

    write(&cell.path("n1/config.toml"), "gridengine.server_jsv = true");
    let (ours, other) = (cell.path("hooks/gridengine/jsv"), cell.path("other"));
    write(&other, "#!/bin/sh\nwhile read -r _; do :; done\n");
    chmod(&other, 0o755);
    let doctor = |url: String, allowed: &str| {
        let edit =
            format!("1d; s|^jsv_url.*|jsv_url {url}|; s|^(jsv_allowed_mod).*|\\1 {allowed}|");
        cell.root(&format!("qconf -sconf | sed -E '{edit}' >global && qconf -Mconf global"))
            .exits(0);
        cell.root("gpumode doctor")
    };
    let url = format!("script:{}", ours.display());
    doctor(url.clone(), "h,N").exits(0).says("doctor cannot see whether").says("Warnings: 0.");
    doctor(url, "ac,h,v,l_hard,l_soft").exits(1).says("jsv_allowed_mod has ac,v,l_hard,l_soft");
    doctor(other.display().to_string(), "none").exits(0).says("doctor cannot see whether");
    chmod(&other, 0o777);
    cell.root("gpumode doctor").exits(1).says("chmod go-w");
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn doctor_warns_of_qrsh_under_another_admin_user() {
    Cell::usual()
        .that_drains()
        .root("gpumode doctor")
        .exits(0)
        .says("admin_user is sgeadmin")
        .says("Warnings: 1.");
}
