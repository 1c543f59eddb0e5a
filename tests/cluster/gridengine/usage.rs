//! The usage report reaches the owner of every kind of job.

use super::*;
use crate::usage::*;

#[test]
#[ignore = "needs root and Grid Engine"]
fn every_kind_of_job_gets_its_report() {
    let cell = Cell::usual();
    turn_reports_on(&cell.gpus);
    let host = cell.root("hostname").stdout.trim().to_owned();
    let assert_in = |file: &str, id: &str, has_asked: bool| {
        let output = fs::read_to_string(cell.path(&format!("home/{file}"))).unwrap();
        let headings = [format!("{id} on {host}"), format!("{id} on {host} so far")];
        assert_reports(&output, &headings[..1 + usize::from(has_asked)]);
    };
    let first = format!("PATH=$PATH:{}; {ASK_AT_EXIT}", cell.folder().display());

    let plain = cell.run("-l gpu=1", &first);
    cell.submit("-l gpu=1 -t 4-5 -j y -o '$JOB_NAME-$TASK_ID.log'", &first);
    ["2.4", "2.5"].into_iter().for_each(|task| cell.await_start(task));
    cell.run("-l gpu=1", &first);
    run_a_process_on_each(&cell.gpus);
    [&plain, "2.4", "2.5"].into_iter().for_each(|id| cell.let_finish(id));
    cell.user("qdel 3").exits(0);
    cell.assert_settles();
    assert_in("job.o1", "1.1", true);
    assert_in("job-4.log", "2.4", true);
    assert_in("job-5.log", "2.5", true);
    assert_in("job.o3", "3.1", false);

    cell.run("-l gpu=1,h_rt=5", &first);
    run_a_process_on_each(&cell.gpus);
    cell.assert_settles();
    assert_in("job.o4", "4.1", false);
    assert_eq!(cell.gpus.accounting(), [false; 4]);
}
