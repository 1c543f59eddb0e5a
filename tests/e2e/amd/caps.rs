//! Power caps and ceilings, and the settings that the cards lack.

use std::fs;

use super::harness::*;

#[test]
fn a_cap_is_set_on_the_jobs_cards_alone_and_put_back() {
    let node = mi300x("");
    node.begin(1, "136,152", "gpu_power=300").says_nothing();
    assert_eq!(node.tree.watts(), [750, 300, 730, 300]);
    node.run("status").exits(0).says("/dev/dri/renderD136").says("300W").says("held");
    assert_eq!(node.findings(), "");
    node.epilog(1).says_nothing();
    node.assert_idle();
    node.configure("policy.power_watts = [100, 1000]");
    node.begin(2, "128", "gpu_power=800").exits(3).says("takes 1 to 750 W");
    node.assert_idle();
}

#[test]
fn every_name_of_a_card_gives_that_card() {
    let node = mi300x("");
    let id = node.tree.unique_id(0);
    for name in [
        "/dev/dri/renderD128".to_owned(),
        "0000:63:00.0".to_owned(),
        "3".to_owned(),
        node.tree.uuid(0),
        format!("{id:016x}"),
        format!("{id:#x}"),
    ] {
        node.run(&format!("prolog --job 1 --gpus {name} --request gpu_power=40%")).says_nothing();
        assert_eq!(node.tree.watts(), [300, 740, 730, 720], "{name}");
        node.epilog(1).says_nothing();
    }
    for name in ["/dev/nvidia128", "/dev/nvidia0", "/dev/dri/renderD0", "/dev/dri/renderD129"] {
        node.run(&format!("prolog --job 1 --gpus {name} --request gpu_power=300")).exits(1);
        node.assert_idle();
    }
}

#[test]
fn the_sites_ceiling_and_an_operators_hold_and_a_missed_epilog_loses_nothing() {
    let node = mi300x("policy.max_power = 600");
    node.run("set --gpus /dev/dri/renderD136 --power 400").exits(0);
    node.begin(1, "128,136", "").says_nothing();
    assert_eq!(node.tree.watts(), [600, 400, 730, 720]);
    node.run("set --gpus /dev/dri/renderD128 --power 500 --now").exits(0);
    assert_eq!(node.tree.watts(), [500, 400, 730, 720]);
    node.run("set --gpus /dev/dri/renderD128 --clear").exits(0);
    node.begin(2, "128,136", "gpu_power=250").exits(0);
    node.epilog(2).says_nothing();
    assert_eq!(node.tree.watts(), [750, 400, 730, 720]);
    node.run("set --gpus all --clear").exits(0);
    node.assert_idle();
}

#[test]
fn a_job_that_asks_for_a_mode_or_mps_is_told_and_runs_and_the_sites_modes_are_no_concern() {
    let node = mi300x(
        "idle_mode = 'prohibited'\npolicy.default_mode = 'exclusive'\nusage.accounting = true",
    );
    node.begin(1, "128", "").says_nothing();
    assert_eq!(node.findings(), "");
    node.epilog(1).says_nothing();
    node.begin(2, "128", "gpu_mode=shared,gpu_power=300")
        .exits(0)
        .says("cannot take a compute mode");
    assert_eq!(node.tree.watts()[0], 300);
    node.epilog(2).says_nothing();
    node.begin(3, "128", "gpu_mps=yes").exits(0).says("runs without MPS");
    node.epilog(3).says_nothing();
    node.run("recover").exits(0);
    node.run("set --gpus 0 --mode shared").exits(1).says("cannot take a compute mode");
    node.assert_idle();
}

#[test]
fn only_a_job_with_both_halves_of_an_mi250x_gets_a_cap() {
    let node = mi250x("");
    for half in ["128", "129", "129,130"] {
        node.begin(1, half, "gpu_power=300").exits(0).says("only a part of a card");
        assert_eq!(node.tree.watts(), [560, 0, 540, 0]);
        node.epilog(1).says_nothing();
    }
    node.begin(2, "130,131", "gpu_power=300").says_nothing();
    assert_eq!(node.tree.watts(), [560, 0, 300, 0]);
    node.epilog(2).says_nothing();
    node.run("set --gpus all --power 400").exits(0);
    assert_eq!(node.tree.watts(), [400, 0, 400, 0]);
    node.run("set --gpus all --clear").exits(0);
    assert_eq!(node.tree.watts(), [560, 0, 540, 0]);
    node.assert_pristine();
}

#[test]
fn a_cap_that_a_missed_epilog_has_left_is_lifted_for_a_job_on_any_part() {
    for (config, request) in [("", "gpu_power=300"), ("policy.max_power = 300", "")] {
        for half in ["128", "129"] {
            let node = mi250x(config);
            node.begin(1, "128,129", request).says_nothing();
            node.begin(2, "131", "").exits(0);
            assert_eq!(node.tree.watts(), [300, 0, 540, 0]);
            assert!(!node.begin(3, half, "").exits(0).stderr.contains("300 W"));
            assert_eq!(node.tree.watts(), [560, 0, 540, 0]);
            for job in 1..=3 {
                node.epilog(job).says_nothing();
            }
            node.assert_pristine();
        }
    }
}

#[test]
fn a_job_on_the_second_half_leaves_an_operators_cap_and_its_neighbour_alone() {
    let node = mi250x("");
    node.run("set --gpus /dev/dri/renderD128 --power 400").exits(0);
    node.begin(1, "128,129", "gpu_power=300").says_nothing();
    node.begin(2, "129", "").exits(0).says("is a part of is capped at 400 W");
    assert_eq!(node.tree.watts(), [400, 0, 540, 0]);

    node.begin(3, "130", "").says_nothing();
    node.begin(4, "131", "").says_nothing();
    node.run("usage --job 3").exits(0).says("so far");
}

#[test]
fn only_a_job_with_all_partitions_of_a_card_to_itself_gets_a_cap() {
    let node = AmdNode::new(Model::Partitioned, &SHUFFLED[..2], "");
    node.run("check").exits(0).says("16 GPUs");
    for some in ["128", "131", "128-134"] {
        node.begin(1, some, "gpu_power=300").exits(0).says("only a part of a card");
        assert_eq!(node.tree.watts(), [750, 740]);
        node.epilog(1).says_nothing();
    }
    node.begin(2, "136-143", "gpu_power=300").says_nothing();
    assert_eq!(node.tree.watts(), [750, 300]);
    node.epilog(2).says_nothing();
    node.configure(&format!("{CAPS}\nshared_gpus = true"));
    node.begin(3, "136-143", "gpu_power=300").exits(0).says("only a part of a card");
    assert_eq!(node.tree.watts(), [750, 740]);
}

#[test]
fn a_virtual_machines_limit_is_left_alone_and_the_job_is_told() {
    let node = mi300x("");
    chmod(&node.tree.limit_file(0), 0o444);
    node.begin(1, "128", "gpu_power=300").exits(0).says("cannot take a power cap");
    node.epilog(1).says_nothing();
    node.assert_idle();
}

#[test]
fn a_number_that_the_firmware_refuses_or_rounds_costs_a_user_the_job_and_a_site_nothing() {
    let node = mi300x("").with_firmware();
    node.begin(1, "128,136", "gpu_power=150").exits(3).says("does not accept that value");
    node.assert_idle();
    node.begin(1, "128,136", "gpu_power=305").exits(3).says("reads back as 300 W");
    node.assert_idle();
    for (ceiling, watts, words) in [(150, 750, "does not accept"), (305, 300, "reads back as")] {
        node.configure(&format!("policy.max_power = {ceiling}"));
        node.begin(2, "128", "").exits(0).says(words);
        assert_eq!(node.tree.watts()[0], watts);
        node.epilog(2).says_nothing();
        node.assert_idle();
    }
}

#[test]
fn a_number_that_comes_into_force_when_a_neighbour_leaves_fails_nothing_and_evades_no_ceiling() {
    let node = mi300x("shared_gpus = true").with_firmware();
    node.begin(1, "128", "gpu_power=500").says_nothing();
    node.begin(2, "128", "gpu_power=150").exits(0).says("is capped at 500 W, not 150 W");
    node.epilog(1).exits(0).says("does not accept that value");
    node.run("set --gpus all --power 300 --now").exits(0);
    assert_eq!(node.tree.watts(), [300; 4]);
    node.epilog(2).exits(0);
    node.run("set --gpus all --clear").exits(0);
    node.assert_idle();
}

#[test]
fn a_default_that_the_firmware_refuses_gives_way_to_the_ceiling() {
    let node = mi300x("policy.default_power = 150\npolicy.max_power = 400").with_firmware();
    node.begin(1, "128", "").exits(0).says("does not accept that value");
    assert_eq!(node.tree.watts()[0], 400);
    node.epilog(1).says_nothing();
    node.assert_idle();
}

#[test]
fn a_limit_that_someone_has_lowered_under_the_job_is_not_raised() {
    let node = mi300x("");
    node.begin(1, "128", "gpu_power=400").says_nothing();
    write(&node.tree.limit_file(0), "390000000\n");
    node.epilog(1).exits(0).says("someone else has lowered");
    assert_eq!(node.tree.watts()[0], 390);
}

#[test]
fn a_hook_waits_for_a_reset_to_end_and_recover_follows_one_that_lasts() {
    let node = mi300x("").with_firmware();
    let marker = node.tree.limit_file(0).with_file_name("resetting");
    write(&marker, "...");
    node.begin(1, "128", "gpu_power=300").says_nothing();
    assert_eq!((node.tree.watts()[0], marker.exists()), (300, false));
    write(&marker, "");
    node.epilog(1).exits(1).says("busy with a reset");
    fs::remove_file(&marker).unwrap();
    node.run("recover").exits(0);
    node.assert_idle();
}

#[test]
fn a_stored_record_of_an_amd_card_opens() {
    let node = mi300x("");
    make_folder(&node.path("proc/sys/kernel/random"));
    write(&node.path("proc/sys/kernel/random/boot_id"), "first");
    make_folder(&node.path("spool"));
    let record = fs::read(repository("tests/fixtures/record-v4-amd.json")).unwrap();
    write(&node.path(&format!("spool/{}.json", node.tree.uuid(0))), record);
    write(&node.tree.limit_file(0), "300000000\n");
    node.epilog(42).says_nothing();
    node.assert_idle();
    assert_eq!(node.history()[0]["usage"]["unknown"]["energy_joules"], "part of card");
}
