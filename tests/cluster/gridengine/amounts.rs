//! GPU counts that are not written as whole numbers.

use super::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn true_false_and_fractions_that_add_up_are_served_with_a_jsv_and_without() {
    let stamping = || Cell::with_jsv(|text| text, "server_jsv = true").at_server();
    for (cell, is_stamped) in [(Cell::usual(), false), (stamping(), true)] {
        for (options, count) in
            [("-l gpu=true", 1), ("-l gpu=false", 0), ("-pe smp 4 -l gpu=0.25", 1)]
        {
            let id = cell.run(&format!("{options},gpu_mode=shared"), "");
            assert_eq!((cell.visible(&id).len(), cell.gpus.minors_in(S).len()), (count, count));
            cell.let_finish(&id);
            cell.assert_settles();
        }
        if is_stamped {
            assert!(!cell.path("noting-qstat.log").exists());
        }
        assert!(cell.refused("-pe smp 6 -l gpu=0.25").contains("comes to 1.5 GPUs"));
    }
}
