//! Power caps, MPS, leftover processes and energy, under real jobs.

use super::*;
use crate::leftover;

fn cell(config: &str) -> Cell {
    let cell = Cell::usual();
    let mps = format!("mps.program = {:?}", install_mps(cell.folder()));
    write(&cell.gpus.folder.join("config.toml"), format!("{config}\n{mps}"));
    cell
}

fn printed(cell: &Cell, file: &str) -> String {
    fs::read_to_string(cell.path(&format!("home/{file}"))).unwrap()
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_power_cap_is_set_and_restored_and_one_out_of_range_stops_only_the_job() {
    let cell = cell("policy.power_watts = [250, 600]");
    let id = cell.run("-l gpu=1 -v GPU_POWER=80%", "");
    assert_eq!(cell.gpus.watts(), [560, 700, 700, 700]);
    cell.let_finish(&id);
    cell.assert_settles();
    assert!(cell.refused("-l gpu=1 -ac gpu_power=30%").contains("gpu_power may be 250 to 600 W"));
    assert_eq!(cell.gpus.watts(), [700; 4]);
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn two_jobs_each_get_their_own_mps_daemon_as_their_owner() {
    let cell = cell("");
    let client = format!(
        "{} client; sed \"s/groups=$(id -G) /groups=the job's /\" $CUDA_MPS_PIPE_DIRECTORY/../log/control.log",
        cell.path("nvidia-cuda-mps-control").display()
    );
    let jobs =
        [0, 1].map(|_| cell.run("-l gpu=1 -v GPU_MPS=yes,CUDA_MPS_PIPE_DIRECTORY=/tmp", &client));
    for (file, gpu) in [("job.o1", uuid(2)), ("job.o2", uuid(3))] {
        assert_eq!(printed(&cell, file), format!("{gpu}\nuid=61000 groups=the job's gpus={gpu}\n"));
    }
    let daemons = || cell.root("pgrep -c -f 'mps-control [s]erve'").stdout;
    cell.let_finish(&jobs[0]);
    wait_until("one job is left", || cell.states() == ["r"]);
    assert_eq!(daemons(), "1\n");
    cell.user("qdel 2").exits(0);
    cell.assert_settles();
    assert_eq!((daemons(), cell.root("ls /dev/shm").stdout), ("0\n".into(), String::new()));
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn the_mps_daemon_has_its_jobs_limits_and_what_it_starts_ends_with_the_job() {
    let cell = cell("");
    let edit = "sed 's/^execd_params .*/execd_params ENABLE_ADDGRP_KILL=true/'";
    cell.root(&format!("qconf -sconf | {edit} >global && qconf -Mconf global")).exits(0);
    // The user has the daemon start a process that gpumode does not know for one of the daemon's.
    let server = cell.path("nvidia-cuda-mps-server");
    fs::remove_file(&server).unwrap();
    write(&server, "#!/bin/sh\nexec env -i setsid sleep 601\n");
    chmod(&server, 0o755);

    let show = "grep -hE '^(Groups|Max (cpu|file size|address))' /proc/$1/status /proc/$1/limits";
    let script = format!(
        "show() {{ {show}; }}; {} client; show $$ >~/of-job\n\
         show $(cat $CUDA_MPS_PIPE_DIRECTORY/server.pid) >~/of-server",
        cell.path("nvidia-cuda-mps-control").display()
    );
    let id = cell.run("-l gpu=1,gpu_mps=yes,s_vmem=3G,h_vmem=4G,s_cpu=500,h_fsize=1G", &script);
    let of_job = printed(&cell, "of-job");
    assert!(of_job.contains("3221225472") && of_job.contains(" 500 "), "{of_job}");
    assert_eq!(printed(&cell, "of-server"), of_job);
    let has_server = || cell.root("pgrep -fx 'sleep 601'").status == Some(0);
    wait_until("the server runs", has_server);
    cell.let_finish(&id);
    cell.assert_settles();
    wait_until("the server has ended", || !has_server());
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_jobs_text_gives_its_mps_daemon_no_other_group() {
    let cell = cell("");
    cell.write_job("$JOB_ID", "");
    cell.user("qsub -N job -l gpu=1,gpu_mps=yes ~/job.sh 'x\nadd_grp_id=61002'").exits(0);
    wait_until("the job is in error", || cell.states() == ["Eqw"]);
    assert!(printed(&cell, "job.e1").contains("hides its group"));
    cell.user("qdel 1").exits(0);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_job_is_kept_from_the_daemon_of_the_job_that_submitted_it() {
    let cell = cell("");
    let show = "echo $CUDA_MPS_PIPE_DIRECTORY";
    let parent = cell.run("-l gpu=1,gpu_mps=yes", show);
    let parents_pipe = printed(&cell, "job.o1");
    let pipe_of_child = |options: &str, given: &str| {
        let id = cell.run(&format!("{options} -v CUDA_MPS_PIPE_DIRECTORY={}", given.trim()), show);
        cell.let_finish(&id);
        wait_until("only the parent is left", || cell.states() == ["r"]);
        printed(&cell, &format!("job.o{}", id.split_once('.').unwrap().0))
    };
    assert_eq!(pipe_of_child("-l gpu=1", &parents_pipe), "/tmp/nvidia-mps\n");
    assert_eq!(pipe_of_child("", &parents_pipe), "/tmp/nvidia-mps\n");
    assert_eq!(pipe_of_child("-l gpu=1", "/tmp/mine/pipe"), "/tmp/mine/pipe\n");
    let own = pipe_of_child("-l gpu=1,gpu_mps=yes", &parents_pipe);
    assert!(own.contains("/gpumode-mps-") && own != parents_pipe, "{own}");
    cell.let_finish(&parent);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_leftover_is_named_to_the_job_and_killed() {
    let cell = cell("leftovers = 'kill'");
    let pid = leftover::plant(&cell, &cell.gpus, 2, 2);
    let id = cell.run("-l gpu=1", "");
    assert!(
        printed(&cell, "job.e1")
            .contains(&format!("process {pid} (\"sleep\") of user alice is left over"))
    );
    assert!(!leftover::is_running(&cell, &pid));
    cell.let_finish(&id);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn by_default_the_epilog_ends_what_the_job_left_and_no_task_of_another() {
    let cell = cell("");
    let id = cell.run("-l gpu=1", &leftover::ESCAPE.replace("nvidia0", "nvidia2"));
    let other = cell.run("", "sleep 600 <nvidia2 & echo $! >running");
    let pids = ["left", "running"].map(|name| leftover::pid_in(&cell, name));
    let numbers = pids.iter().map(|pid| pid.parse::<u32>().unwrap());
    cell.gpus.set(0, "processes", Vec::from_iter(numbers));
    cell.let_finish(&id);
    wait_until("the epilog has spoken", || printed(&cell, "job.e1").contains("nothing proves"));
    assert_eq!(pids.map(|pid| leftover::is_running(&cell, &pid)), [false, true]);
    cell.let_finish(&other);
    cell.assert_settles();
}

#[test]
#[ignore = "needs root and Grid Engine"]
fn the_jobs_energy_reaches_the_jobs_output() {
    let cell = cell("usage.summary = true");
    let id = cell.run("-l gpu=1", "");
    cell.gpus.set(0, "energy_millijoules", 4_200_000);
    cell.let_finish(&id);
    cell.assert_settles();
    assert!(printed(&cell, "job.o1").contains("1.2 Wh at "));
    cell.user("gpumode history --job 1 --totals").exits(0).says("4200");
}
