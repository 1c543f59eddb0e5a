//! `--apply`, with a stand-in for scontrol. The cluster suite has the real one.

use std::fs;

use super::{FACTS, MODES};
use crate::node::*;

const APPLY: &str = "features --apply --node n1";

/// A node of which Slurm shows these features.
fn node_with(available: &str, active: &str, settings: &str) -> Node {
    let node = Node::new();
    let shown = format!(
        "NodeName=n1 Arch=x86_64 CoresPerSocket=1 \n   AvailableFeatures={available}\n   \
         ActiveFeatures={active}\n   State=IDLE ThreadsPerCore=1 TmpDisk=0 Weight=1476 Owner=N/A\n   \
         Comment=free text\nActiveFeatures=forged\nState=IDLE Weight=7\n"
    );
    write(&node.path("shown"), shown);
    let body = r#"cd "${0%/*}"; [ "$1" = update ] || exec cat shown
        echo "$@" >>updates
        [ -e deaf ] || for word; do sed -i "1,4s/ ${word%%=*}=[^ ]*/ $word/" shown; done"#;
    let scontrol = node.script("scontrol", body);
    node.configure(&format!("features.scontrol = '{}'\n{settings}", scontrol.display()));
    node
}

fn updates(node: &Node) -> String {
    let calls = fs::read_to_string(node.path("updates")).unwrap_or_default();
    calls.replace("update NodeName=n1 ", "").trim_end().to_owned()
}

#[test]
fn only_features_of_exactly_our_form_are_replaced() {
    let theirs = "ib,gpu,gpu_direct,gpu_shared_fs,GPU_SHARED,gpu_mem_large,gpu_mem_80,gpu_cc_new,\
                  gpu_cc_80,gpu_mig_capable,gpu_model,gpu_model_X,my_gpu_mig,gpu_model_loan";
    let stale =
        "gpu_model_v100,gpu_mem_32gb,gpu_cc_7.0,gpu_mig,gpu_mig_1c.3g.20gb,gpu_mig_1g.5gb+me";
    let before = format!("{stale},{theirs}");
    let node =
        node_with(&format!("dormant,{before}"), &before, "features.keep = ['gpu_model_loan']");
    node.run(APPLY).exits(0);
    let after = format!("{theirs},{FACTS},{MODES}");
    assert_eq!(updates(&node), format!("AvailableFeatures=dormant,{after} ActiveFeatures={after}"));
    assert!(node.syslog.lines()[0].contains("features NodeName=n1 AvailableFeatures="));
}

#[test]
fn what_is_already_so_in_any_order_is_neither_written_nor_logged() {
    let features = format!("{MODES},ib,{FACTS}");
    let node = node_with(&features, &features, "features.weight_mask = '1CGM'");
    node.run(APPLY).exits(0).says("Nothing to do.");
    assert_eq!((updates(&node), node.syslog.lines()), (String::new(), Vec::new()));
    node.reconfigure("1CGM", "2CGM");
    node.run(APPLY).exits(0);
    assert_eq!(updates(&node), "Weight=2476");
}

#[test]
fn any_fault_of_a_gpu_or_the_driver_withdraws_our_features_and_leaves_the_weight() {
    let faults: [fn(&Node); 6] = [
        |node| node.reconfigure("features.weight", "expected_gpus = 5\nfeatures.weight"),
        |node| node.set(1, "state", "lost"),
        |node| node.set(3, "state", "vanished"),
        |node| node.quirk(INIT, None, serde_json::json!({"fail": "driver_not_loaded"})),
        |node| node.quirk("nvmlDeviceGetName", Some(2), "crash"),
        |node| {
            node.quirk("nvmlDeviceGetName", Some(2), "hang");
            node.reconfigure("features.weight", "timeout_seconds = 6\nfeatures.weight");
        },
    ];
    let features = format!("ib,{FACTS},{MODES}");
    for cause in faults {
        let node = node_with(&features, &features, "features.weight_mask = 'C'");
        cause(&node);
        node.simulate(APPLY).exits(1).says("n1 offers no GPU features");
        assert_eq!(updates(&node), "ActiveFeatures=ib");
    }
}

#[test]
fn a_dry_run_a_confined_run_and_a_bad_configuration_change_nothing() {
    let node = node_with("(null)", "(null)", "");
    node.run(&format!("{APPLY} --dry-run")).exits(0).says(&format!("ActiveFeatures={FACTS}"));
    assert_eq!(node.syslog.lines().len(), 0);
    node.set(0, "state", "hidden");
    node.simulate(APPLY).exits(1).says("outside any job");
    node.set(0, "state", "ok");
    node.reconfigure("features.", "typo = 1\nfeatures.");
    node.run(APPLY).exits(1).says("typo");
    assert_eq!(updates(&node), "");
    node.configure("");
    node.simulate(APPLY).exits(1).says("not applied to the real Slurm");
}

#[test]
fn only_one_node_is_ever_named() {
    let node = node_with("ib", "ib", "");
    for name in ["ALL", "n[1-2]", "n1,n2", "n1 State=DOWN", "-a", &"n".repeat(254)] {
        run(node.command("features --apply").env("SLURMD_NODENAME", name))
            .exits(1)
            .says("not the name of one node");
    }
    node.run("features --apply --node n2").exits(1).says("did not show");
    assert_eq!(updates(&node), "");
}

#[test]
fn a_controller_that_fails_or_hangs_is_reported() {
    let node = node_with("ib", "ib", "");
    node.script("scontrol", "echo \"cannot reach the controller of $SLURM_CONF\" >&2; exit 1");
    run(node.command(APPLY).env("SLURM_CONF", "/a.conf")).exits(1).says("controller of /a.conf");
    assert!(node.syslog.lines()[0].contains("features outcome=fault"));
    node.script("scontrol", "sleep 600");
    node.reconfigure("features.", "timeout_seconds = 3\nfeatures.");
    node.run(APPLY).exits(1).says("scontrol within timeout_seconds");
}

#[test]
fn an_update_that_slurm_accepts_and_does_not_make_is_a_fault() {
    let features = format!("ib,{FACTS},{MODES}");
    let node = node_with(&features, &features, "features.weight_mask = '2CGM'");
    write(&node.path("deaf"), "");
    node.run(APPLY).exits(1).says("does not show Weight=2476");
    node.set(1, "state", "lost");
    node.run(APPLY).exits(1).says("cannot withdraw").says(&format!("has {FACTS},{MODES} active"));
    assert!(node.syslog.lines().iter().all(|line| line.contains("outcome=fault")));
}
