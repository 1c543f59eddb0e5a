//! Processes that KFD lists after their jobs have ended.

use super::harness::*;
use crate::leftovers::stray::Stray;

/// A user's process that has the first card's render node open.
fn stray(node: &AmdNode) -> Stray {
    write(&node.path("renderD128"), "");
    Stray::running(node, &[], "exec 3<renderD128; echo $$; read never")
}

#[test]
fn only_memory_or_a_queue_on_the_jobs_card_makes_a_leftover() {
    for (card, bytes, has_queue, is_ended) in [
        (0, 1 << 30, false, true),
        (0, 0, true, true),
        (0, 0, false, false),
        (1, 1 << 30, true, false),
    ] {
        let node = mi300x(&format!("first_user_uid = {}\nleftovers = 'kill'", user_id()));
        node.begin(1, "128", "gpu_power=300").says_nothing();
        let mut stray = stray(&node);
        node.tree.add_process(stray.pid, card, bytes, has_queue);
        let said = node.epilog(1).exits(0).stderr;
        assert_eq!(said.contains("ended by gpumode"), is_ended, "{said}");
        assert_eq!(stray.ended_by(), is_ended.then_some(15));
        node.assert_idle();
    }
}

#[test]
fn check_names_a_leftover_and_not_an_entry_that_has_outlasted_its_process() {
    let node = mi300x(&format!("first_user_uid = {}", user_id()));
    let stray = stray(&node);
    node.tree.add_process(stray.pid, 0, 1 << 30, true);
    assert_eq!(node.findings(), "leftovers warn");
    drop(stray);
    assert_eq!(node.findings(), "");
}
