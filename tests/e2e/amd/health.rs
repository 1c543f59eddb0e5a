//! What fails a card, what only warns, and what ends a finding.

use std::fs;

use super::harness::*;

const RESET: &str = "GPU reset(1) succeeded!";
const UNCORRECTED: &str = "{7}2 new uncorrectable hardware errors detected in umc block";
const PAGE_FAULT: &str = "[gfxhub0] no-retry page fault (src_id:0 ring:24 vmid:8 pasid:32770)";

#[test]
fn each_reading_has_its_level_and_concerns_its_own_card_alone() {
    type Mishap = fn(&Tree);
    let cases: [(Mishap, &str); 11] = [
        (|tree| tree.set_bad_pages(1, &"R".repeat(127)), ""),
        (|tree| tree.set_bad_pages(1, &"R".repeat(128)), "retired_pages warn"),
        (|tree| tree.set_bad_pages(1, "RRP"), "retirement_pending fail"),
        (|tree| tree.set_bad_pages(1, "RF"), "remap_failure fail"),
        (|tree| tree.set_bad_pages(1, "FF"), "remap_failure warn"),
        (|tree| tree.set_errors(1, 1, 0), "ecc_uncorrected fail"),
        (|tree| tree.set_errors(1, 0, 500), ""),
        (|tree| tree.set_errors(1, 0, 1_000_000), "ecc_corrected warn"),
        (|tree| tree.set_counters(1, Counters { lanes: 8, ..COUNTERS }), "pcie_width warn"),
        (
            |tree| {
                tree.set_counters(1, Counters { links: [0xffff, 0, 1, 1, 1, 1, 1, 1], ..COUNTERS })
            },
            "xgmi_links warn",
        ),
        (
            |tree| write(&tree.limit_file(1).with_file_name("temp2_input"), "101000\n"),
            "temperature warn",
        ),
    ];
    for (befall, findings) in cases {
        let node = mi300x("");
        assert_eq!(node.findings(), "");
        befall(&node.tree);
        assert_eq!(node.findings(), findings);
        node.begin(1, "128", "").says_nothing();
        node.begin(2, "136", "gpu_power=300").exits(findings.ends_with("fail").into());
        assert_eq!(node.tree.watts()[1], if findings.ends_with("fail") { 740 } else { 300 });
    }
}

#[test]
fn each_line_of_the_log_has_its_level_and_only_some_last() {
    for (line, findings, lasts) in [
        (RESET, "reset warn", false),
        ("amdgpu: GPU reset(2) failed", "reset fail", true),
        ("GPU reset end with ret = -62", "reset fail", true),
        ("GPU reset end with ret = 0", "", false),
        ("device lost from bus!", "lost fail", true),
        ("ring comp_1.0.0 timeout, signaled seq=5, emitted seq=7", "hang warn", false),
        ("Queue preemption failed for queue with doorbell_id: 80004000", "hang warn", false),
        (UNCORRECTED, "ecc_uncorrected fail", true),
        ("0 new uncorrectable hardware errors detected in umc block", "", false),
        ("2 uncorrectable hardware errors detected in umc block", "", false),
        ("poison is consumed by client 14, kick off gpu reset flow", "ecc_uncorrected fail", true),
        ("RAS poison is created, no user action is needed.", "", false),
        ("Saved bad pages 130 reaches threshold value 128", "retired_pages warn", true),
        (PAGE_FAULT, "", false),
    ] {
        let node = mi300x("");
        node.log(1, line);
        assert_eq!(node.findings(), findings, "{line}");
        node.begin(1, "136", "").exits(findings.ends_with("fail").into());
        node.epilog(1).exits(0);
        assert_eq!(node.findings(), if lasts { findings } else { "" }, "{line}");
        node.run("recover --forget 0000:43:00.0").exits(0);
        assert_eq!(node.findings(), "", "{line}");
    }
}

#[test]
fn an_error_fails_the_card_despite_the_drivers_own_reset_and_a_later_reset_excuses_it() {
    let node = mi300x("");
    node.begin(1, "128", "").says_nothing();
    node.tree.set_errors(0, 2, 0);
    node.log(0, UNCORRECTED);
    node.log(0, RESET);
    node.epilog(1).exits(1).says("uncorrected error");
    assert_eq!(node.findings(), "ecc_uncorrected fail");

    node.log(0, RESET);
    node.begin(2, "128", "").exits(0);
    node.epilog(2).says_nothing();
    assert_eq!(node.findings(), "");
    node.tree.set_errors(0, 3, 0);
    node.run("check").exits(2).says("has 1 new uncorrected error");
}

#[test]
fn forget_excuses_the_errors_so_far_until_the_driver_is_loaded_anew() {
    let node = mi300x("health.kernel_log = ''");
    node.reconfigure(&format!("health.kernel_log = '{}/kmsg'\n", node.folder.display()), "");
    node.tree.set_errors(0, 5, 0);
    assert_eq!(node.findings(), "ecc_uncorrected fail");
    node.run("recover --forget /dev/dri/renderD128").exits(0);
    assert_eq!(node.findings(), "");
    node.tree.set_errors(0, 1, 0);
    assert_eq!(node.findings(), "ecc_uncorrected fail");
}

#[test]
fn errors_from_before_gpumode_are_excused_if_the_log_shows_a_reset_after_them() {
    for (lines, findings) in [
        ([UNCORRECTED, RESET], "reset warn"),
        ([RESET, UNCORRECTED], "ecc_uncorrected fail, reset warn"),
    ] {
        let node = mi300x("");
        node.tree.set_errors(0, 2, 0);
        lines.iter().for_each(|line| node.log(0, line));
        assert_eq!(node.findings(), findings);
    }
}

#[test]
fn a_reset_that_succeeds_ends_one_that_failed_and_a_site_may_fail_every_reset() {
    let node = mi300x("");
    node.log(0, "GPU reset(1) failed");
    assert_eq!(node.findings(), "reset fail");
    node.log(0, RESET);
    assert_eq!(node.findings(), "reset warn");
    node.configure("health.levels.reset = 'fail'");
    node.begin(1, "128", "").exits(1);
    node.run("check").exits(2).says("recover --forget 0000:63:00.0");
}

#[test]
fn a_page_fault_is_logged_once_by_the_epilog_on_its_card() {
    let node = mi300x("");
    node.begin(1, "128", "").says_nothing();
    node.begin(2, "136", "").says_nothing();
    node.log(0, PAGE_FAULT);
    node.log(0, PAGE_FAULT);
    node.epilog(2).says_nothing();
    node.epilog(1)
        .exits(0)
        .says("had a page fault 2 times (a program used an address that it may not)");
    node.begin(3, "128", "").says_nothing();
    node.epilog(3).says_nothing();
}

#[test]
fn a_file_that_is_absent_or_busy_raises_nothing_and_clears_nothing() {
    let node = mi300x("").with_firmware();
    fs::remove_dir_all(node.tree.file(0, "ras")).unwrap();
    fs::remove_file(node.tree.file(0, "gpu_metrics")).unwrap();
    write(&node.tree.file(1, "ras/aca_umc"), "Query currently inaccessible\n");
    write(&node.tree.file(2, "ras/resetting"), "");
    assert_eq!(node.findings(), "");
    node.tree.set_bad_pages(3, "RP");
    assert_eq!(node.findings(), "retirement_pending fail");
    write(&node.tree.file(3, "ras/resetting"), "");
    assert_eq!(node.findings(), "retirement_pending fail");
}

#[test]
fn a_card_that_amdgpu_has_not_started_fails_the_node() {
    let node = mi300x("");
    node.tree.unbind(1);
    node.run("check").exits(2).says("the driver shows 3 of 4 GPUs");
    node.begin(1, "136", "").exits(1);
    node.begin(2, "128", "").says_nothing();
    [0, 2, 3].into_iter().for_each(|card| node.tree.unbind(card));
    node.run("check").exits(2).says("modprobe amdgpu");
}

#[test]
fn a_cards_line_concerns_all_its_partitions_and_a_display_chips_concerns_none() {
    let node = AmdNode::new(Model::Partitioned, &SHUFFLED[..2], "");
    node.tree.add_chip("0000:07:00.0", ["0x1002", "0x164e", "0x030000"]);
    node.log_at("0000:07:00.0", "GPU reset(1) failed");
    assert_eq!(node.findings(), "");
    node.log(0, "GPU reset(1) failed");
    node.begin(1, "133", "").exits(1).says("a failed reset");
    node.begin(2, "137", "").says_nothing();
}

#[test]
fn a_card_that_leaves_the_bus_is_missed_and_partitions_that_are_joined_are_not() {
    let node = AmdNode::new(Model::Partitioned, &SHUFFLED[..2], "");
    assert_eq!(node.findings(), "");
    for (cards, findings) in [(2, ""), (1, "gpu_count warn")] {
        fs::remove_dir_all(node.path("sys")).unwrap();
        Tree::create(&node.folder, Model::Mi300x, &SHUFFLED[..cards]);
        assert_eq!(node.findings(), findings);
    }
}
