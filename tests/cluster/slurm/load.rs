//! Hundreds of jobs.

use super::spank::WITH_PLUGIN;
use super::*;
use crate::crowd::{self, Fate};

#[test]
#[ignore = "needs root and Slurm"]
fn five_hundred_mixed_jobs_drain_no_node() {
    let cluster = WITH_PLUGIN.start();
    let config = crowd::prepare(&cluster, "$SLURM_JOB_ID");
    [&cluster.n1, &cluster.n2]
        .into_iter()
        .for_each(|node| write(&node.folder.join("config.toml"), &config));
    let members = crowd::members(500);
    let submission = |(number, member): (usize, &crowd::Member)| {
        let option = match member.request {
            Some(request) if number % 2 == 0 && member.fate != Fate::Malformed => {
                format!("--{}", request.replacen('_', "-", 1))
            }
            request => format!("--comment='{}'", request.unwrap_or("run")),
        };
        let has_step = member.request != Some("gpu_mps=yes") && number % 7 == 0;
        let then = match member.fate {
            Fate::CancelsItself => "'scancel $SLURM_JOB_ID; sleep 60'",
            _ if has_step => "srun --gpu_cmode=shared true",
            _ => "",
        };
        let submit = format!(
            "sbatch --parsable -o /dev/null --gres=gpu:{} {option} member.sh {number} {then}",
            member.gpus
        );
        match member.fate {
            Fate::Cancelled => format!("id=$({submit}); (sleep 0.{number}; scancel -Q $id) &\n"),
            _ => format!("{submit}\n"),
        }
    };
    // In batches, so that the queue is short and a cancellation can meet a job at any stage.
    let submissions: Vec<String> = members.iter().enumerate().map(submission).collect();
    let queued = || cluster.root("squeue -h").exits(0).stdout.lines().count();
    for batch in submissions.chunks(10) {
        cluster.user(&format!("set -e\n{}wait", batch.concat())).exits(0);
        wait_until("there is room in the queue", || queued() < 12);
        cluster
            .syslog
            .lines()
            .iter()
            .for_each(|line| assert!(!line.contains("outcome=fault"), "{line}"));
    }
    crowd::await_all(queued);
    cluster.assert_settles();
    assert_eq!([cluster.n1.watts(), cluster.n2.watts()], [[700; 4]; 2]);
    assert_eq!(cluster.root("pgrep -r R,S -u alice -a").stdout, "");
    crowd::assert_each_saw_its_state(&cluster, &members);
}
