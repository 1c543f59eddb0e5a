//! What the cluster suite's Son of Grid Engine cannot show, with a script for qconf.

use crate::harness::doctor::{gpumode, numbers};
use crate::node::*;

fn launcher(node: &Node) -> String {
    node.path("hooks/gridengine/launcher").display().to_string()
}

fn doctor(node: &Node, rsmap: &str, words: &str) -> Ran {
    make_folder(&node.path("default/common"));
    write(&node.path("default/common/bootstrap"), "admin_user none\n");
    node.run(&format!("setup gridengine --dir {}", node.path("hooks").display())).exits(0);
    let start = format!("root@{} {}", launcher(node), gpumode(node));
    let entry = |stage| format!("{stage} {start} {stage} --scheduler gridengine");
    let qconf = format!(
        "case $1 in\n\
         -sconf) printf '%s\\n' '{}' '{}' ;;\n\
         -se) printf '%s\\n' 'hostname n1' 'complex_values gpu_mode=unset, \\' '  gpu={rsmap}' \
              'load_values arch=lx,gpu_drained=0' ;;\n\
         -sq) echo qname all.q; echo load_thresholds np_load_avg=2,gpu_drained=TRUE ;;\n\
         -sc) printf '%s\\n' 'gpu gpu RSMAP <= YES HOST 0 0' 'gpu_mode gm STRING != YES NO NONE 0' ;;\n\
         -sh) echo n1 ;;\n\
         esac",
        entry("prolog"),
        entry("epilog")
    );
    node.script("qconf", &qconf);
    node.script("qstat", "");
    doctor_again(node, words)
}

fn doctor_again(node: &Node, words: &str) -> Ran {
    let mut command = node.command(&format!("doctor --node n1 {words}"));
    run(command.env("SGE_ROOT", &node.folder).env("PATH", &node.folder))
}

#[test]
fn each_rsmap_id_is_shown_once_with_its_card() {
    let node = Node::with_minors(&[2, 3, 0, 1]);
    let table = |rsmap: &str| numbers(&doctor(&node, rsmap, "--json").exits(0).json());
    let row = |id: &str, minor| (id.to_owned(), Some(minor));
    assert_eq!(table("3(gpu0 gpu0 gpu3)"), [row("gpu0", 2), row("gpu3", 1)]);
    assert_eq!(table("2(1-2)"), [row("1", 3), row("2", 0)]);
    assert_eq!(table("1(gpu1[cuda_id=1,device=/dev/nvidia3])"), [row("gpu1", 3)]);
    assert_eq!(table(&format!("1({})", uuid(0))), [row(&uuid(0), 0)]);
    node.configure("gridengine.gpu_numbers = 'minor'");
    assert_eq!(table("2(1-2)"), [row("1", 1), row("2", 2)]);
}

#[test]
fn an_id_that_names_no_card_is_an_error() {
    let node = Node::new();
    doctor(&node, "2(gpu7 tesla)", "")
        .exits(1)
        .says("GPU gpu7 is GPU 7, which the driver does not show")
        .says("\"tesla\" does not name a GPU");
}

#[test]
fn only_a_host_that_is_known_to_have_no_cards_needs_no_prolog() {
    let without_hooks = |node: &Node| {
        doctor(node, "0", "").exits(0);
        let qconf = std::fs::read_to_string(node.path("qconf")).unwrap();
        node.script("qconf", &qconf.replace("prolog root@", "unused "));
        doctor_again(node, "")
    };
    without_hooks(&Node::with_minors(&[])).exits(0);
    without_hooks(&Node::new()).exits(1).says("the prolog of all.q is not set");
}

/// Runs doctor after a change to what `qconf` prints.
fn doctor_after(node: &Node, from: &str, to: &str) -> Ran {
    doctor(node, "4(0-3)", "").exits(0).says("Warnings: 0.");
    let qconf = std::fs::read_to_string(node.path("qconf")).unwrap();
    node.script("qconf", &qconf.replace(from, to));
    doctor_again(node, "")
}

#[test]
fn a_prolog_that_is_another_program_is_a_warning_until_gpumode_has_run() {
    let node = Node::new();
    doctor_after(&node, &gpumode(&node), "/bin/true")
        .exits(0)
        .says("the prolog of all.q is a script, and gpumode's prolog has not been seen to run");
}

#[test]
fn an_entry_that_does_not_start_with_the_launcher_is_an_error() {
    let node = Node::new();
    let (launcher, script) = (launcher(&node), node.script("launcher", "# gpumode's launcher"));
    let late = format!("/usr/bin/nice {launcher}");
    for start in ["", "/usr/bin/env -i", script.to_str().unwrap(), &late] {
        let ran = doctor_after(&node, &format!("{launcher} "), format!("{start} ").trim_start());
        ran.exits(1).says("the epilog of all.q lacks the launcher").says("Errors: 2.");
    }
    doctor_after(&node, " --scheduler gridengine", "").exits(1).says("names no scheduler");
    chmod(&script, 0o757);
    doctor_after(&node, &gpumode(&node), script.to_str().unwrap()).exits(1).says("chmod go-w");
}

#[test]
fn every_keep_active_that_can_keep_a_jobs_folder_is_a_warning() {
    for (value, warnings) in [("error", 1), ("ERROR", 1), ("true", 1), ("always", 1), ("false", 0)]
    {
        let added = format!("-sconf) echo execd_params A=1,KEEP_ACTIVE={value};");
        let ran = doctor_after(&Node::new(), "-sconf)", &added).exits(0);
        assert_eq!(ran.stdout.matches("execd_params has KEEP_ACTIVE").count(), warnings, "{value}");
    }
}

#[test]
fn one_queues_run_does_not_vouch_for_another_queues_script() {
    let node = Node::new();
    let [first, second] = ["first", "second"].map(|name| node.script(name, "true"));
    make_folder(&node.path("spool"));
    make_folder(&node.path("spool/tallies"));
    write(&node.path("spool/tallies/gridengine.prolog"), "");
    let levels = |other: &str| {
        let queues = format!(
            "-sq) printf 'qname %s\\nprolog root@%s\\n' a.q '{}' b.q '{other}';",
            first.display()
        );
        doctor_after(&node, "-sq) echo qname all.q;", &queues);
        let diagnosis = doctor_again(&node, "--json").json();
        let findings = diagnosis["parts"][2]["findings"].as_array().unwrap().iter();
        let runs = findings.filter(|found| found["text"].as_str().unwrap().contains("last ran at"));
        runs.map(|found| found["level"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(levels(first.to_str().unwrap()), ["ok", "ok"]);
    assert_eq!(levels(&format!("{} prolog", gpumode(&node))), ["note"]);
    assert_eq!(levels(second.to_str().unwrap()), ["note", "note"]);
    doctor_again(&node, "").says("cannot tell through which queue's script");
}

#[test]
fn a_host_that_its_load_sensor_cannot_drain_is_found() {
    for (from, to, status, said) in [
        ("gpu_drained=", "other=", 0, "no load sensor reports gpu_drained"),
        (",gpu_drained=0", "", 1, "all.q takes no job on this host"),
        (",gpu_drained=TRUE", "", 0, "qconf -aattr queue load_thresholds gpu_drained=true all.q"),
        ("gpu_drained=TRUE", "gpu_drained=false", 0, "all.q lack gpu_drained=true"),
    ] {
        doctor_after(&Node::new(), from, to).exits(status).says(said).says("Warnings: 1.");
    }
}
