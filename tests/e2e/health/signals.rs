//! What makes a card sick, and what does not.

use serde_json::{Value, json};

use super::cards::*;
use crate::node::*;

fn health(field: &str, value: impl Into<Value>) -> Value {
    json!({"health": {field: value.into()}})
}

/// No hook has a word to say about GPU 0, and `check` finds nothing.
#[track_caller]
fn assert_well(node: &Node) {
    node.prolog(1, "0", S).says_nothing();
    node.epilog(1).says_nothing();
    assert_eq!(checked(node), "");
}

#[test]
fn each_signal_has_its_default_level() {
    let hot_and_slow = json!({"health": {"clock_reasons": 0x48, "slowed_seconds": [7, 0]}});
    let braked = json!({"health": {"clock_reasons": 0x88, "slowed_seconds": [0, 9]}});
    for (card, finding, text) in [
        (health("recovery_action", 1), "recovery_action fail", "needs a reset"),
        (health("recovery_action", 2), "recovery_action fail", "needs a reboot"),
        (health("recovery_action", 3), "recovery_action warn", "needs its traffic"),
        (health("recovery_action", 4), "recovery_action fail", "needs a reset"),
        (health("recovery_action", 5), "recovery_action warn", "needs its IMEX domain"),
        (health("recovery_action", 6), "recovery_action fail", "needs a reset"),
        (health("recovery_action", 7), "recovery_action fail", "needs a reboot"),
        (health("recovery_action", 99), "recovery_action warn", "needs recovery action 99"),
        (health("unrepairable_memory", true), "unrepairable_memory fail", "has faulty memory"),
        (json!({"ecc": {"volatile": [2_000_000, 0]}}), "ecc_corrected warn", "has had 2000000"),
        (json!({"used_memory_mib": 900}), "memory_held warn", "has 900 MiB in use"),
        (health("remap_failure", true), "remap_failure fail", "has failed to remap"),
        (health("remap_pending", true), "remap_pending warn", "has a memory row waiting"),
        (health("retirement_pending", true), "retirement_pending fail", "has a faulty memory page"),
        (health("retired_pages", [60, 3]), "retired_pages fail", "has retired 63"),
        (health("sram_threshold_exceeded", true), "sram_threshold fail", "has passed NVIDIA's"),
        (hot_and_slow, "slowdown warn", "is slowed down by heat (7 s"),
        (braked, "slowdown warn", "is slowed down by its power brake (9 s"),
        (health("temperature", 89), "temperature warn", "is at 89 C"),
        (health("pcie_width", 8), "pcie_width warn", "has 8 PCIe lanes, not 16"),
        (health("nvlinks", [16, 18]), "nvlinks fail", "has 16 active NVLinks, not 18"),
        (health("fabric", [3, 999, 0]), "fabric fail", "has failed to join"),
        (health("fabric", [3, 0, 2]), "fabric fail", "is on an NVLink fabric that is unhealthy"),
        (health("fabric", [3, 0, 3]), "fabric warn", "is on an NVLink fabric with limited"),
        (health("fabric", [1, 0, 0]), "fabric warn", "has not yet joined"),
        (health("fabric", [2, 999, 0]), "fabric warn", "has not yet joined"),
    ] {
        let node = node_with("health.nvlinks = 18\nhealth.pcie_width = 16");
        set_card(&node, &card);
        assert_eq!(checked(&node), finding);
        let status = finding.ends_with("fail").into();
        node.prolog(1, "0", S).exits(status).says(&format!("{CARD} {text}"));
    }
}

#[test]
fn a_missing_gpu_fails_the_check_and_no_job_on_another() {
    let node = node_with("expected_gpus = 5");
    assert_eq!(checked(&node), "gpu_count fail");
    node.prolog(1, "0", S).says_nothing();
}

#[test]
fn a_site_can_change_a_level() {
    for (signal, level, finding, status) in [
        ("remap_pending", "fail", "remap_pending fail", 1),
        ("remap_failure", "Warn", "remap_failure warn", 0),
        ("remap_failure", "ignore", "", 0),
    ] {
        let node = node_with(&format!("health.levels.{signal} = '{level}'"));
        set_card(&node, &health(signal, true));
        assert_eq!(checked(&node), finding);
        node.prolog(1, "0", S).exits(status);
    }
}

#[test]
fn every_signal_takes_a_level_though_a_key_has_the_same_name() {
    let names = "recovery_action remap_failure remap_pending retirement_pending retired_pages \
                 ecc_uncorrected sram_threshold slowdown temperature pcie_width nvlinks fabric \
                 gpu_count leftovers xid repeats memory_held ecc_corrected unrepairable_memory nvswitch";
    for name in names.split(' ') {
        assert_eq!(checked(&node_with(&format!("[health.levels]\n{name} = 'warn'"))), "");
    }
    let check = |line: &str| node_with(&format!("[health.levels]\n{line}")).run("check").exits(1);
    check("pcie_width = 'fial'").says("ignore");
    check("on_fault = 'fail'").says("belongs above the first table");
}

#[test]
fn a_misspelt_signal_or_level_is_a_mistake_in_the_configuration() {
    for (line, complaint) in [
        ("levels.remap_pendng = 'fail'", "is no health signal; the nearest is remap_pending"),
        ("levels.xid_x = 'fail'", "is no health signal"),
        ("levels.fabric = 'unknown'", "ignore"),
        ("gate = 'on'", "off"),
        ("nvlinks = 4000000000", "up to 256"),
    ] {
        node_with(&format!("health.{line}")).run("check").exits(1).says("line 7").says(complaint);
    }
}

#[test]
fn no_healthy_card_has_a_finding() {
    let consumer = json!({"health": {
        "remap_pending": null, "remap_failure": null, "sram_threshold_exceeded": null,
        "nvlinks": null, "fabric": null, "slowdown_temperature": null,
    }});
    for (name, card) in [
        ("an idle, narrow link", json!({"health": {"clock_reasons": 0x1, "pcie_width": 8}})),
        (
            "an A100 without its bridge",
            json!({"health": {"nvlinks": [0, 12], "fabric": [0, 0, 0]}}),
        ),
        ("a consumer card", consumer),
        ("a power cap and a change of clocks", health("clock_reasons", 0xc)),
        ("a threshold of zero", json!({"health": {"temperature": 70, "slowdown_temperature": 0}})),
        ("some retired pages", health("retired_pages", [60, 2])),
        ("old errors", json!({"ecc": {"volatile": [9000, 0], "aggregate": [9000, 9]}})),
        ("the driver's own memory", json!({"used_memory_mib": 4})),
        ("an unknown fabric state", health("fabric", [9, 9, 9])),
        ("an unknown clock reason", health("clock_reasons", 1_u64 << 40)),
    ] {
        println!("{name}");
        let node = node_with("");
        set_card(&node, &card);
        assert_well(&node);
    }
}

#[test]
fn a_slowdown_in_just_one_of_the_drivers_samples_is_no_finding() {
    let node = node_with("health.levels.slowdown = 'fail'");
    node.quirk("nvmlDeviceGetCurrentClocksThrottleReasons", None, json!({"stale_sample": 0xc8}));
    node.prolog(1, "0", S).says_nothing();
    assert_eq!(node.calls("nvmlDeviceGetCurrentClocksThrottleReasons"), 2);
    assert_well(&node);
}

#[test]
fn an_idle_link_at_pcie_generation_1_is_well_even_where_the_link_is_judged() {
    let node = node_with("health.pcie_width = 16\nhealth.levels.pcie_width = 'fail'");
    set_card(&node, &health("pcie_generation", [1, 5]));
    assert_well(&node);
    assert!(node.calls("nvmlDeviceGetCurrPcieLinkWidth") > 0);
}

#[test]
fn a_mig_parent_and_a_card_without_a_memory_figure_are_well() {
    let node = node_with("");
    node.set(1, "mig", ["3g.20gb"]);
    node.quirk("nvmlDeviceGetMemoryInfo_v2", Some(0), json!({"fail": "not_supported"}));
    assert_well(&node);
}

#[test]
fn a_hot_card_fails_no_epilog_even_where_heat_fails_a_prolog() {
    let node = node_with("health.levels = { temperature = 'fail', slowdown = 'fail' }");
    node.prolog(1, "0", S).says_nothing();
    set_card(&node, &json!({"health": {"temperature": 92, "clock_reasons": 0x48}}));
    node.epilog(1).exits(0).says("slowed down by heat");
    node.prolog(2, "0", S).exits(1).says("is at 92 C");
}

#[test]
fn a_call_that_is_missing_or_unsupported_means_unknown_and_one_that_fails_is_a_finding() {
    let calls = [
        "nvmlDeviceGetFieldValues",
        "nvmlDeviceGetTotalEccErrors",
        "nvmlDeviceGetSramEccErrorStatus",
        "nvmlDeviceGetCurrentClocksThrottleReasons",
        "nvmlDeviceGetTemperature",
        "nvmlDeviceGetCurrPcieLinkWidth",
        "nvmlDeviceGetNvLinkState",
        "nvmlDeviceGetGpuFabricInfoV",
    ];
    for failure in [None, Some("not_supported"), Some("no_permission")] {
        let node = node_with("health.nvlinks = 18\nhealth.pcie_width = 16");
        for call in calls {
            match failure {
                Some(failure) => node.quirk(call, None, json!({"fail": failure})),
                None => node.remove_function(call),
            }
        }
        assert_well(&node);
    }
    for call in calls.into_iter().filter(|call| !call.contains("TotalEcc")) {
        for (failure, finding) in
            [("unknown", "driver warn"), ("reset_required", "recovery_action fail")]
        {
            let node = node_with("");
            node.quirk(call, Some(0), json!({"fail": failure}));
            assert_eq!(checked(&node), finding, "{call}");
            node.prolog(1, "0", S).exits(finding.ends_with("fail").into());
        }
    }
}

#[test]
fn a_process_that_is_gone_and_still_listed_holds_its_card() {
    let node = node_with("");
    node.set(0, "stale_processes", [4_000_000]);
    node.simulate("check").exits(1).says("is still held by a process that is gone");
}

#[test]
fn a_pending_remap_fails_only_after_an_uncorrected_error_that_no_recovery_action_judges() {
    for (driver, rows, level) in
        [("550.90.07", 1, "fail"), ("550.90.07", 0, "warn"), ("580.65.06", 1, "warn")]
    {
        let node = node_with("");
        node.edit(|state| state["driver"] = json!(driver));
        node.set(
            0,
            "health",
            json!({"remap_pending": true, "rows_remapped_for_uncorrected": rows}),
        );
        assert_eq!(checked(&node), format!("remap_pending {level}"));
    }
}

#[test]
fn a_fabric_that_is_not_joined_in_ten_minutes_fails_under_every_driver() {
    for driver in ["535.161.08", "570.86.10", "580.65.06"] {
        let node = node_with("");
        node.edit(|state| state["driver"] = json!(driver));
        node.set(0, "health", json!({"fabric": [2, 0, 0]}));
        assert_eq!(checked(&node), "fabric warn", "{driver}");
        for (uptime, status) in [(5000, 1), (5599, 1), (5601, 2)] {
            node.edit(|state| state["uptime_seconds"] = json!(uptime));
            node.simulate("check").exits(status).says("NVLink fabric");
        }
        node.simulate("prolog --job 1 --gpus 0").exits(1).says("in ten minutes");
        node.set(0, "health", json!({}));
        node.simulate("check").exits(0);
    }
}

#[test]
fn driver_570_shows_an_unhealthy_fabric_in_its_mask() {
    let node = node_with("");
    node.edit(|state| state["driver"] = json!("570.86.10"));
    for (mask, finding) in [(0xaa, ""), (0xa9, "fabric warn"), (0x9a, "fabric fail")] {
        node.set(0, "health", json!({"fabric_mask": mask}));
        assert_eq!(checked(&node), finding, "{mask:x}");
    }
}

#[test]
fn each_driver_is_asked_by_its_own_numbers_and_structures() {
    for driver in ["575.51.03", "580.65.06", "580.82.07", "595.45.04"] {
        let node = node_with("");
        node.edit(|state| state["driver"] = json!(driver));
        assert_well(&node);
        let health = json!({"clock_reasons": 0x80, "slowed_seconds": [7, 11], "fabric": [3, 9, 0]});
        node.set(0, "health", health);
        node.prolog(2, "0", S).exits(1).says("power brake (11 s").says("failed to join");
    }
}

#[test]
fn the_recovery_action_decides_about_ecc_errors_where_the_driver_has_one() {
    for (driver, action, findings, status) in [
        ("580.65.06", 0, "", 0),
        ("580.65.06", 1, "recovery_action fail, ecc_uncorrected fail", 1),
        ("615.71.09", 6, "recovery_action fail, ecc_uncorrected fail", 1),
        ("535.54.03", 0, "ecc_uncorrected fail", 1),
    ] {
        let node = node_with("");
        node.edit(|state| state["driver"] = json!(driver));
        set_card(
            &node,
            &json!({"ecc": {"volatile": [0, 2]}, "health": {"recovery_action": action}}),
        );
        assert_eq!(checked(&node), findings);
        node.prolog(1, "0", S).exits(status);
    }
}
