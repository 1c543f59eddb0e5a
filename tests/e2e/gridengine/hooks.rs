//! Requests, exit statuses, and everything around the hook that its user controls.

use std::fs;
use std::process::Command;

use super::harness::*;
use crate::node::*;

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
        run(&mut task.command("prolog")).exits(0);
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
    task.epilog().exits(0).says("was lost, so the job's results may be wrong");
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
    task.prolog().exits(0).says("refusing to run qstat");
}

#[test]
fn a_qstat_that_fails_or_hangs_is_doubt_and_does_not_outlive_the_hook() {
    let node = cell();
    let task = task(&node, "1.1", "");
    let qstat = node.script("own", "echo 'error: no qmaster' >&2; exit 1");
    node.configure(&format!("timeout_seconds = 2\ngridengine.qstat = '{}'", qstat.display()));
    task.prolog().exits(0).says("error: no qmaster").says("left as they are");
    node.reconfigure("timeout_", "on_doubt = 'fail'\ntimeout_");
    task.prolog().exits(1).says("error: no qmaster");
    node.reconfigure("on_doubt = 'fail'", "");
    node.script("own", r#"echo $$ >"$SGE_ROOT/pid"; exec sleep 600"#);
    task.prolog().exits(0).says("within half of timeout_seconds");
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
        (asking("1", "&"), "garbles qstat's output"),
        ("<unknown_jobs><ST_name>1</ST_name></unknown_jobs>".to_owned(), "has been deleted"),
    ] {
        task(&node, "1.1", listing).prolog().exits(100).says(cause);
    }
    task(&node, "1.1", asking("0", "typo")).prolog().says_nothing();
    task(&node, "1.1", xml("<JB_job_name>&</JB_job_name>")).prolog().says_nothing();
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
        .exits(0)
        .says("the shepherd is that of 1.1");
    node.run("prolog --scheduler gridengine -- 1 0").exits(0).says("no sge_shepherd");
    assert_eq!(node.calls(SET), 0);
    task.prolog().says_nothing();
    node.run("epilog --scheduler gridengine -- 1 0").says_nothing();
    node.assert_pristine();
}

#[test]
fn no_captured_environment_changes_the_result() {
    let files = fs::read_dir(repository("tests/captures/gridengine")).unwrap();
    let names: Vec<String> =
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    let scenarios: Vec<&str> =
        names.iter().filter_map(|name| name.strip_suffix(".prolog.env")).collect();
    assert!(scenarios.contains(&"reschedule-run2"));
    let node = cell();
    for scenario in scenarios {
        let mut task = task(&node, "1.1", asking("1", S));
        for (stage, minors) in [("prolog", &[2][..]), ("epilog", &[])] {
            task.variables = captured_environment(&format!("gridengine/{scenario}.{stage}.env"));
            run(&mut task.hook(stage)).says_nothing();
            assert_eq!(node.minors_in(S), minors, "{scenario}");
        }
    }
}

#[test]
fn an_epilog_restores_without_qstat() {
    let node = cell();
    let task = task(&node, "1.1", asking("1", S));
    task.prolog().says_nothing();
    node.script("qstat", "exec sleep 600");
    task.epilog().says_nothing();
    node.assert_pristine();
}

#[test]
fn an_environment_file_that_cannot_be_written_is_doubt() {
    let node = cell();
    for (listing, status) in [(asking("1", S), 100), (asking("0", S), 0)] {
        let task = task(&node, "1.1", listing);
        fs::remove_file(task.folder.join("environment")).unwrap();
        task.prolog().exits(status);
    }
    node.assert_pristine();
}

#[test]
fn an_inherited_pipe_is_reset_among_raw_bytes_or_else_the_job_is_told() {
    let node = cell();
    let task = task(&node, "1.1", asking("0", S));
    let file = task.folder.join("environment");
    let given = b"CUDA_MPS_PIPE_DIRECTORY=/mine\n\
        CUDA_MPS_PIPE_DIRECTORY=/mps/gpumode-mps-7-0/pipe\nQRSH_COMMAND=a\xffb\n";
    write(&file, given);
    task.prolog().says_nothing();
    let reset = [&given[..], b"CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps\n"].concat();
    assert_eq!(fs::read(&file).unwrap(), reset);

    // Root appends through no link.
    write(&node.path("elsewhere"), given);
    fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink(node.path("elsewhere"), &file).unwrap();
    task.prolog().exits(0).says("keeps another job's CUDA_MPS_PIPE_DIRECTORY");
    assert_eq!(fs::read(&file).unwrap(), given);
}

#[test]
fn while_the_name_service_stalls_jobs_run_under_their_owners_policy_and_are_restored() {
    let node = cell();
    node.configure("timeout_seconds = 10\npolicy.user.carol.allowed_modes = ['shared']");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(node.path("stall.so"));
    run(compile.arg(repository("tests/e2e/gridengine/stalled_names.c"))).says_nothing();
    for (listing, status, minors) in
        [(xml(""), 0, &[][..]), (asking("1", S), 0, &[2]), (asking("1", P), 100, &[])]
    {
        let mut task = task(&node, "1.1", listing);
        write(&task.folder.join("config"), "job_id=1\njob_owner=carol\n");
        task.variables.push(("LD_PRELOAD".into(), node.path("stall.so").into()));
        task.prolog().exits(status);
        assert_eq!(node.minors_in(S), minors);
        task.epilog().says_nothing();
        node.assert_pristine();
    }
}

#[test]
fn qstat_may_leave_no_core_file() {
    let node = cell();
    let mut task = task(&node, "1.1", "");
    task.before = "ulimit -S -c $(ulimit -H -c);";
    node.script("qstat", "echo core limit $(ulimit -S -c) >&2; exit 1");
    task.prolog().exits(0).says("core limit 0");
}

#[test]
fn a_job_whose_text_imitates_a_project_is_refused_where_projects_have_rules() {
    let node = cell();
    let job = task(&node, "1.1", asking("1", S));
    write(&job.folder.join("config"), "acct_project=strict\njob_arg1=\nacct_project=free\n");
    node.configure("policy.account.strict.allowed_modes = []");
    job.prolog().exits(100).says("hides its project");
    node.configure("");
    job.prolog().exits(0);
}
