//! `setup`. The cluster suites follow its instructions for Slurm and Grid Engine.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::node::*;

const SCHEDULERS: [&str; 4] = ["slurm", "pbs", "torque", "gridengine"];

fn setup(node: &Node, scheduler: &str) -> Ran {
    node.run(&format!("setup {scheduler} --dir {}", node.path("hooks").display()))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The lines that are to be typed or pasted.
fn typed(ran: &Ran) -> impl Iterator<Item = &str> {
    ran.stdout.lines().filter_map(|line| line.strip_prefix("    "))
}

/// Within hooks/, less what `make` and Python leave there.
fn shipped_files() -> Vec<PathBuf> {
    let find = "find . -type f ! -name '*.so' ! -name '*.pyc' ! -name '.*'";
    let found = run(Command::new("sh").args(["-c", find]).current_dir(repository("hooks")));
    found.exits(0).stdout.lines().map(PathBuf::from).collect()
}

#[test]
fn every_file_of_hooks_is_embedded_and_gets_this_sites_paths() {
    let node = Node::new();
    SCHEDULERS.into_iter().for_each(|name| assert_eq!(setup(&node, name).exits(0).stderr, ""));
    assert!(shipped_files().len() > 20);
    for name in shipped_files() {
        let path = node.path("hooks").join(&name);
        assert!(path.exists(), "add {name:?} to its scheduler's setup.rs");
        let (shipped, written) = (read(&repository("hooks").join(&name)), read(&path));
        assert_eq!(shipped.lines().count(), written.lines().count(), "{name:?}");
        assert!(
            !written.contains("/usr/bin/gpu") && !written.contains("/usr/bin/qgpu"),
            "{name:?}"
        );
        let mode = path.metadata().unwrap().mode();
        assert_eq!((mode & 0o100 != 0, mode & 0o022), (shipped.starts_with("#!"), 0), "{name:?}");
    }
    assert!(
        read(&node.path("hooks/pbs/gpumode_hook.py")).contains(&format!(
            r#"["{BINARY}", "--config", "{}"]"#,
            node.path("site.toml").display()
        ))
    );
    assert!(read(&node.path("hooks/sudo/gpumode")).contains("site.toml --local *, "));
}

#[test]
fn the_launcher_obeys_no_variable_and_passes_on_only_its_arguments() {
    let node = Node::new();
    let launcher = node.path("hooks/gridengine/launcher");
    setup(&node, "gridengine").says(&format!("'root@{} {BINARY} ", launcher.display()));
    let launch = |words: &[&str]| {
        // With these a dynamic loader prints, and a statically linked glibc fails to start.
        let tunables = "glibc.rtld.optional_static_tls=0xfffffffffffff000";
        let variables = [("LD_SHOW_AUXV", "1"), ("LD_DEBUG", "all"), ("GLIBC_TUNABLES", tunables)];
        run(Command::new(&launcher).args(words).envs(variables).current_dir(&node.folder))
    };
    launch(&["/usr/bin/env"]).says_nothing();
    let ran = launch(&["/bin/sh", "-c", r#"echo "$PWD|$0|$1|$2"; exit 99"#, "a b", "", "-i"]);
    assert_eq!(ran.exits(99).stdout, "/|a b||-i\n");
    launch(&["/absent"]).exits(127).says("cannot run the program");
    launch(&[]).exits(127);
}

#[test]
fn the_instructions_name_only_files_that_are_written() {
    for scheduler in SCHEDULERS {
        let node = Node::new();
        let ran = setup(&node, scheduler).exits(0);
        let words = typed(&ran).flat_map(|line| line.split([' ', '=', ';', '@']));
        let paths = words.map(Path::new).filter(|path| path.starts_with(node.path("hooks")));
        let paths: Vec<&Path> = paths.collect();
        assert!(!paths.is_empty() && paths.iter().all(|path| path.exists()), "{paths:?}");
    }
}

#[test]
fn the_instructions_say_which_host_needs_what_and_what_a_line_replaces() {
    let node = Node::new();
    let both = format!(":\n\n    {BINARY}\n    {}\n", node.path("site.toml").display());
    let script = |name: &str| format!("has:\n\n    {}\n", node.path("hooks").join(name).display());
    setup(&node, "slurm")
        .says(&format!("the controller has{both}"))
        .says("restart slurmctld")
        .says(&format!("every node {}", script("slurm/health-check.sh")))
        .says("replaces a HealthCheckProgram of your own, such as NHC");
    setup(&node, "gridengine")
        .says(&format!("the qmaster's host and its shadows have{both}"))
        .says("one server JSV, so this replaces your own")
        .says(&format!("every execution host {}", script("sensor/load-sensor")))
        .says("load_sensor of your own");
    setup(&node, "pbs").says(&format!("the server has these too{both}"));
    setup(&node, "torque").says(&format!("every submit host has{both}"));
}

#[test]
fn without_dir_it_only_prints_and_has_the_real_path() {
    let node = Node::new();
    symlink(BINARY, node.path("link")).unwrap();
    let before = node.files_in("");
    let ran =
        run(Command::new(node.path("link")).args(["setup", "slurm"]).current_dir(&node.folder));
    ran.exits(0)
        .says(&format!("    Prolog={BINARY}\n    Epilog={BINARY}\n    TaskProlog={BINARY}\n"));
    assert_eq!(node.files_in(""), before);
    node.run("setup pbs").exits(0).says("site.toml setup pbs --dir /etc/gpumode/hooks");
    node.run("setup lsf").exits(2).says("gridengine, slurm, pbs, torque");
}

#[test]
fn under_slurm_a_configuration_elsewhere_reaches_the_hooks() {
    let node = Node::new();
    let relative = ["--config", "site.toml", "setup", "slurm", "--dir", "./hooks/"];
    let ran = run(Command::new(BINARY).args(relative).current_dir(&node.folder)).exits(0);
    let hook = |key: &str, context: &str| {
        let program = typed(&ran).find_map(|line| line.strip_prefix(key)).unwrap();
        let job = node.slurm_job(1, "2").asking(S);
        run(Command::new(program).envs(job.variables).env("SLURM_SCRIPT_CONTEXT", context))
    };
    hook("Prolog=", "prolog_slurmd").says_nothing();
    assert_eq!(node.minors_in(S), [2]);
    hook("Epilog=", "epilog_slurmd").says_nothing();
    node.assert_pristine();
}

#[test]
fn the_health_check_and_the_plugin_get_the_configuration_too() {
    let node = Node::new();
    let config = node.path("site.toml");
    setup(&node, "slurm").exits(0).says(&format!("gpumode={BINARY} config={}\n", config.display()));
    assert!(!read(&node.path("hooks/slurm/spank/step.c")).contains("site.toml"));
    let check = r#"die() { echo "$2"; }; . hooks/nhc/gpumode.nhc; check_gpumode"#;
    let check = || run(Command::new("bash").args(["-c", check]).current_dir(&node.folder));
    check().says_nothing();
    node.set(0, "state", "lost");
    check().exits(1).says("lost");
}

#[test]
fn torques_instructions_satisfy_doctor() {
    let node = Node::new();
    make_folder(&node.path("mom_priv"));
    let ran = setup(&node, "torque").exits(0);
    for line in typed(&ran).filter(|line| line.contains("mom_priv")) {
        let line = line.replace("/var/spool/torque", node.folder.to_str().unwrap());
        run(Command::new("sh").args(["-c", &line])).says_nothing();
    }
    node.configure(&format!("torque.qstat = '{}'", node.script("qstat", "").display()));
    let doctor = format!("doctor --scheduler torque --home {}", node.folder.display());
    write(&node.path("mom_priv/config"), crate::torque::harness::install_node_check(&node));
    crate::torque::harness::node_check(&node);
    node.run(&doctor).says("has not been seen to run").says("Errors: 0. Warnings: 2.");
    crate::torque::harness::run_job_through_mom_priv(&node);
    node.run(&doctor).says("Errors: 0. Warnings: 0.");
    assert_eq!(node.path("mom_priv/prologue").metadata().unwrap().mode() & 0o777, 0o500);
}

#[test]
fn a_second_run_renews_our_files_and_keeps_the_sites() {
    let node = Node::new();
    let [edited, linked, untouched] = ["prolog.sh", "epilog.sh", "task-prolog.sh"]
        .map(|name| node.path("hooks/slurm").join(name));
    run(Command::new(BINARY).args(["setup", "slurm", "--dir"]).arg(node.path("hooks"))).exits(0);
    write(&edited, "ours\n");
    fs::rename(&linked, node.path("elsewhere")).unwrap();
    symlink(node.path("elsewhere"), &linked).unwrap();

    for _ in 0..2 {
        let ran = setup(&node, "slurm").exits(0).says("prolog.sh.new").says("epilog.sh.new");
        assert_eq!(ran.stderr.lines().count(), 2, "{ran:?}");
        assert_eq!(read(&edited), "ours\n");
        assert!(linked.is_symlink() && !read(&linked).contains("--config"));
        assert!(read(&untouched).contains("--config"));
        assert!(read(&edited.with_extension("sh.new")).contains("--config"));
    }
    fs::remove_file(node.path("hooks/.written-by-gpumode.json")).unwrap();
    setup(&node, "slurm").exits(0).says("Up to date").says("prolog.sh.new");
    assert_eq!(read(&edited), "ours\n");
}

#[test]
fn a_path_that_would_need_quotes_is_refused_before_anything_is_written() {
    let node = Node::new();
    let hooks = node.path("hooks");
    for name in ["a b", "it's", "a\"b", "$HOME", "a\nb", "a#b", "a*", "root@x"] {
        let odd = node.path(name);
        let setup = |binary: &Path, config: &Path, folder: &Path| {
            let mut command = Command::new(binary);
            run(command.args(["setup", "slurm", "--config"]).arg(config).arg("--dir").arg(folder))
        };
        setup(BINARY.as_ref(), &odd, &hooks).exits(1).says("path of the configuration");
        setup(BINARY.as_ref(), &node.path("site.toml"), &odd).exits(1).says("path of the folder");
        assert!(!odd.exists());
        run(Command::new("cp").arg(BINARY).arg(&odd)).says_nothing();
        setup(&odd, &node.path("site.toml"), &hooks).exits(1).says("path of this binary");
        fs::remove_file(odd).unwrap();
    }
    assert!(!hooks.exists());
}

#[test]
fn a_folder_that_others_can_write_is_refused() {
    let node = Node::new();
    make_folder(&node.path("hooks"));
    chmod(&node.path("hooks"), 0o777);
    setup(&node, "pbs").exits(1).says("can be written by other users");
    assert!(!node.path("hooks/pbs").exists());
}
