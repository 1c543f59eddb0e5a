//! Xids, from the kernel's log to the job and the verdict.

use std::fs;

use serde_json::{Value, json};

use super::cards::*;
use crate::node::*;

#[test]
fn each_class_of_xid_has_its_default_level() {
    for (numbers, level) in [
        (&[48, 62, 64, 79, 95, 120, 140, 167, 171][..], "fail"),
        (&[54, 74, 109, 119, 144, 154, 155], "warn"),
        (&[13, 31, 43, 45, 63, 68, 92, 94, 9999], ""),
    ] {
        let node = node_with("");
        numbers.iter().for_each(|number| log_xid(&node, 0, *number));
        let findings = numbers.iter().filter(|_| !level.is_empty());
        let findings = Vec::from_iter(findings.map(|number| format!("xid_{number} {level}")));
        assert_eq!(checked(&node), findings.join(", "));
        node.prolog(1, "0", S).exits((level == "fail").into());
    }
}

#[test]
fn a_users_xid_is_explained_once_and_fails_nothing() {
    let node = node_with("health.levels.xid = 'fail'");
    node.prolog(1, "0", S).says_nothing();
    [31, 31, 13].into_iter().for_each(|number| log_xid(&node, 0, number));
    node.epilog(1)
        .exits(0)
        .says(&format!("{CARD} has had Xid 31 2 times (a kernel used an address"))
        .says("Xid 13 (a kernel ran an illegal instruction");
    node.prolog(2, "0", S).says_nothing();
    node.epilog(2).says_nothing();
}

#[test]
fn an_xid_between_two_jobs_is_logged_and_not_blamed_on_the_next() {
    let node = node_with("");
    log_xid(&node, 0, 31);
    let job = node.slurm_job(1, "0");
    job.prolog().exits(0);
    assert!(node.syslog.lines()[0].contains("Xid 31"));
    job.task_prolog().says_nothing();
    job.epilog().says_nothing();
    log_xid(&node, 0, 48);
    node.slurm_job(2, "0").prolog().exits(1).says("Xid 48");
}

#[test]
fn an_xid_waits_for_its_own_cards_hook_though_the_kernel_has_overwritten_it() {
    let node = node_with("");
    node.prolog(1, "0", S).says_nothing();
    log_xid(&node, 0, 31);
    node.prolog(2, "1", S).says_nothing();
    write(&node.path("kmsg"), "");
    node.epilog(1).exits(0).says("Xid 31");
}

#[test]
fn only_the_kernels_own_records_count_and_no_process_name_changes_one() {
    let node = node_with("");
    node.prolog(1, "0", S).says_nothing();
    let fatal = xid_text(0, 79, "a.out");
    log_record(&node, 12, &fatal);
    log_record(&node, 6, &format!("{fatal}: segfault").replacen("NVRM", "a NVRM", 1));
    for process in ["x): 79, y", &format!("\\x0a4,99,9,-;{fatal}"), "79"] {
        log_record(&node, 4, &xid_text(0, 31, process));
    }
    let epilog = node.epilog(1).exits(0).says("Xid 31 3 times");
    assert!(!epilog.stderr.contains("79"), "{epilog:?}");
    assert_eq!(checked(&node), "");
}

#[test]
fn a_fatal_xid_lasts_until_a_reboot() {
    let node = node_with("");
    let prolog = || node.simulate("prolog --job 1 --user alice --gpus 0");
    log_xid(&node, 0, 79);
    prolog().exits(1).says("Xid 79 (it has fallen off the bus)");
    write(&node.path("kmsg"), "");
    prolog().exits(1).says("recover --forget 0000:1a:00.0");
    node.edit(|state| state["boot_id"] = json!("second"));
    prolog().says_nothing();
    // The new boot numbers its records from zero again.
    log_xid(&node, 0, 48);
    node.simulate("epilog --job 1").exits(1).says("Xid 48");
}

#[test]
fn a_site_can_change_the_level_of_one_xid() {
    let node = node_with("health.levels = { xid_94 = 'fail', xid_74 = 'warn' }");
    log_xid(&node, 0, 74);
    log_xid(&node, 1, 94);
    node.prolog(1, "0", S).exits(0).says("Xid 74");
    node.prolog(2, "1", S).exits(1).says("Xid 94");
}

/// The cases are model-labelled. Their lines follow the wording of NVIDIA's driver.
#[test]
fn each_sample_of_a_kernels_log_gets_its_verdict() {
    let cases = fs::read(repository("tests/fixtures/kernel-logs.json")).unwrap();
    for case in serde_json::from_slice::<Vec<Value>>(&cases).unwrap() {
        println!("{}", case["name"]);
        let node = node_with("");
        node.edit(|state| state["driver"] = case["driver"].clone());
        set_card(&node, &case["card"]);
        for line in case["lines"].as_array().unwrap() {
            log_record(&node, 4, &line.as_str().unwrap().replace("0000:3b:", "0000:1a:"));
        }
        let fails = case["want"] == "fail";
        assert_eq!(checked(&node).contains("fail"), fails);
        node.prolog(1, "0", S).exits(fails.into());
        node.epilog(1);
        // A warning must last, though a hook has reported it.
        if case["want"] == "warn" {
            node.run("check").exits(1);
        }
    }
}

#[test]
fn an_nvlink_xid_fails_if_the_driver_calls_it_fatal_and_no_process_name_can() {
    for (text, finding) in [
        ("NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x021425c6)", "xid_149 fail"),
        ("pid=7, name=a.out, NETIR_LINK_EVT Fatal XC0 i0 Link 01", "xid_149 fail"),
        ("pid=7, name=a Fatal b, NETIR_LINK_EVT Nonfatal XC0 i0 Link 01", "xid_149 warn"),
        ("pid=7, name=, Fatal , NETIR_LINK_EVT Nonfatal XC0 i0 Link 01", "xid_149 warn"),
    ] {
        let node = node_with("");
        log_record(&node, 4, &format!("NVRM: Xid (PCI:0000:1a:00): 149, {text}"));
        assert_eq!(checked(&node), finding, "{text}");
    }
}

#[test]
fn without_a_recovery_action_to_excuse_them_xids_74_119_and_155_fail() {
    let node = node_with("");
    node.edit(|state| state["driver"] = json!("535.161.08"));
    [74, 119, 155].into_iter().for_each(|number| log_xid(&node, 0, number));
    assert_eq!(checked(&node), "xid_74 fail, xid_119 fail, xid_155 fail");
}

#[test]
fn a_card_is_well_once_the_driver_no_longer_asks_for_its_reset() {
    let node = node_with("");
    log_xid(&node, 0, 48);
    node.set(0, "health", json!({"recovery_action": 1}));
    assert_eq!(checked(&node), "recovery_action fail, xid_48 fail");
    node.set(0, "health", json!({"recovery_action": 0}));
    node.prolog(1, "0", S).says_nothing();
    assert_eq!(checked(&node), "");
    // The driver has not asked for a reset after this one.
    log_xid(&node, 0, 48);
    assert_eq!(checked(&node), "xid_48 fail");
}

#[test]
fn a_fatal_xid_that_comes_while_the_prolog_runs_fails_it() {
    for call in [INIT, SET] {
        let node = node_with("");
        write(&node.path("kmsg"), "");
        node.quirk(call, None, json!({"delay_ms": 1500}));
        let prolog = node.start("prolog --job 1 --gpus 0 --request gpu_mode=shared");
        wait_until("the driver is at work", || node.calls(call) > 0);
        log_xid(&node, 0, 120);
        finish(prolog).exits(1).says("Xid 120");
        node.assert_pristine();
    }
}

#[test]
fn a_card_that_fell_off_the_bus_at_boot_fails_though_no_xid_names_it() {
    let node = node_with("");
    log_record(&node, 3, "NVRM: GPU 0000:5e:00.0: RmInitAdapter failed! (0x22:0x56:884)");
    node.run("check").exits(2).says("(0000:5e:00.0) has fallen off the bus or failed to start");
    node.prolog(1, "0", S).says_nothing();
    node.run("recover --forget 0000:5e:00.0").exits(0);
    assert_eq!(checked(&node), "");
}

#[test]
fn a_fatal_error_of_a_switch_is_a_warning_that_lasts() {
    let node = node_with("");
    log_record(
        &node,
        4,
        "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up",
    );
    node.prolog(1, "0", S).says_nothing();
    write(&node.path("kmsg"), "");
    assert_eq!(checked(&node), "nvswitch warn");
}

#[test]
fn the_xids_that_release_0_1_stored_still_count() {
    let node = node_with("");
    node.edit(|state| state["boot_id"] = json!("fixture"));
    make_folder(&node.path("spool"));
    make_folder(&node.path("spool/health"));
    let stored = fs::read(repository("tests/fixtures/xids-v1.json")).unwrap();
    write(&node.path("spool/health/xids.json"), stored);
    node.simulate("prolog --job 1 --gpus 0").exits(1).says("Xid 79").says("Xid 31");
}
