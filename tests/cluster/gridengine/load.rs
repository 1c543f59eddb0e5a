//! A hundred jobs.

use super::*;
use crate::crowd::{self, Fate};

#[test]
#[ignore = "needs root and Grid Engine"]
fn a_hundred_mixed_jobs_put_no_queue_in_error() {
    let cell = Cell::usual();
    write(&cell.gpus.folder.join("config.toml"), crowd::prepare(&cell, "$JOB_ID.1"));
    let members = crowd::members(100);
    let submission = |(number, member): (usize, &crowd::Member)| {
        let option =
            member.request.map(|request| format!("{} '{request}'", ["-ac", "-v"][number % 2]));
        let then = if member.fate == Fate::CancelsItself { "'qdel $JOB_ID; sleep 60'" } else { "" };
        let (gpus, option) = (member.gpus, option.unwrap_or_default());
        let submit = format!(
            "qsub -terse -j y -o /dev/null -l gpu={gpus} {option} member.sh {number} {then}"
        );
        match member.fate {
            Fate::Cancelled => format!("id=$({submit}); (sleep 1.{number}; qdel $id || true) &\n"),
            _ => format!("{submit}\n"),
        }
    };
    let submissions: Vec<String> = members.iter().enumerate().map(submission).collect();
    let queued = || cell.states().iter().filter(|state| *state != "Eqw").count();
    for batch in submissions.chunks(5) {
        cell.user(&format!("set -e\n{}wait", batch.concat())).exits(0);
        wait_until("there is room in the queue", || queued() < 6);
        cell.syslog
            .lines()
            .iter()
            .for_each(|line| assert!(!line.contains("outcome=fault"), "{line}"));
    }
    crowd::await_all(queued);
    assert_eq!(
        cell.states().len(),
        members.iter().filter(|member| member.fate == Fate::Malformed).count()
    );
    cell.user("qdel -u alice").exits(0);
    cell.assert_settles();
    assert_eq!(cell.gpus.watts(), [700; 4]);
    crowd::assert_each_saw_its_state(&cell, &members);
}
