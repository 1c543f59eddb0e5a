//! SIGKILL at every read and write of a limit, on cards that refuse and round.

use super::harness::*;
use crate::kills::count_steps;

const PROLOG: &str = "prolog --job 1 --gpus /dev/dri/renderD[128,136]";

#[test]
fn a_killed_prolog_is_undone_by_its_epilog_whatever_the_firmware_has_made_of_the_cap() {
    let node = mi300x("").with_firmware();
    for (watts, status) in [(300, 0), (305, 3), (150, 3)] {
        let prolog = || node.command(&format!("{PROLOG} --request gpu_power={watts}"));
        let epilog = || {
            node.epilog(1).says_nothing();
            assert_eq!(node.tree.watts(), IDLE);
        };
        assert!(count_steps(&node, || {}, prolog, epilog, status) > 20);
    }
}

#[test]
fn a_killed_epilog_is_finished_by_recover_after_a_ceiling_that_was_rounded() {
    let node = mi300x("policy.max_power = 305").with_firmware();
    let prolog = || {
        node.run(PROLOG).exits(0);
        assert_eq!(node.tree.watts(), [300, 300, 730, 720]);
    };
    let recover = || {
        node.run("recover --job 1").exits(0);
        assert_eq!(node.tree.watts(), IDLE);
    };
    assert!(count_steps(&node, prolog, || node.command("epilog --job 1"), recover, 0) > 10);
}

#[test]
fn a_killed_set_strands_no_limit_that_was_rounded() {
    let node = mi300x("").with_firmware();
    let clear = || {
        node.run("set --gpus 0 --clear").exits(0);
        assert_eq!(node.tree.watts(), IDLE);
    };
    assert!(count_steps(&node, || {}, || node.command("set --gpus 0 --power 305"), clear, 1) > 5);
}
