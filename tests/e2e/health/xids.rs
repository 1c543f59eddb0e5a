//! Xids, from the kernel's log to the job and the verdict.

use serde_json::json;

use super::cards::*;
use crate::node::*;

#[test]
fn each_class_of_xid_has_its_default_level() {
    for (numbers, level) in [
        (&[48, 62, 64, 74, 79, 95, 119, 120, 140][..], "fail"),
        (&[54, 109, 144, 154], "warn"),
        (&[13, 31, 43, 45, 63, 68, 92, 94, 9999], ""),
    ] {
        let node = node_with(FAIL);
        numbers.iter().for_each(|number| log_xid(&node, 0, *number));
        let findings = numbers.iter().filter(|_| !level.is_empty());
        let findings = Vec::from_iter(findings.map(|number| format!("xid_{number} {level}")));
        assert_eq!(checked(&node), findings.join(", "));
        node.prolog(1, "0", S).exits((level == "fail").into());
    }
}

#[test]
fn a_users_xid_is_explained_once_and_fails_nothing() {
    let node = node_with(&format!("{FAIL}\nhealth.levels.xid = 'fail'"));
    node.prolog(1, "0", S).says_nothing();
    [31, 31, 13].into_iter().for_each(|number| log_xid(&node, 0, number));
    node.epilog(1)
        .exits(0)
        .says(&format!("during this job, {CARD} has had Xid 31 2 times (a kernel used an address"))
        .says("Xid 13 (a kernel ran an illegal instruction");
    node.prolog(2, "0", S).says_nothing();
    node.epilog(2).says_nothing();
}

#[test]
fn an_xid_between_two_jobs_is_logged_and_not_blamed_on_the_next() {
    let node = node_with(FAIL);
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
    let node = node_with(FAIL);
    node.prolog(1, "0", S).says_nothing();
    log_xid(&node, 0, 31);
    node.prolog(2, "1", S).says_nothing();
    write(&node.path("kmsg"), "");
    node.epilog(1).exits(0).says("Xid 31");
}

#[test]
fn only_the_kernels_own_records_count_and_no_process_name_changes_one() {
    let node = node_with(FAIL);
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
    let node = node_with(FAIL);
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
    let node =
        node_with(&format!("{FAIL}\nhealth.levels = {{ xid_94 = 'fail', xid_74 = 'warn' }}"));
    log_xid(&node, 0, 74);
    log_xid(&node, 1, 94);
    node.prolog(1, "0", S).exits(0).says("Xid 74");
    node.prolog(2, "1", S).exits(1).says("Xid 94");
}
