//! Hundreds of jobs.

use super::service::WATCHED;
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

/// An Epilog that first does the kernel's part, and logs an Xid on the job's card.
const LOG_XID: &str = r#"#!/bin/bash
PATH=/usr/bin:/bin job=$SLURM_JOB_ID log=/etc/gpumode/kmsg
xids=(13 31 43) buses=(1c 1d 1a 1b)
names=('x): 79, y' '): 48, ' ';NVRM: Xid (PCI' '4,9,9,-;' '79' ', 119, pid=1')
{
    flock 9
    echo "4,$(($(wc -l <$log) + 1)),9500,-;NVRM: Xid (PCI:0000:${buses[SLURM_JOB_GPUS]}:00):" \
        "${xids[job / 6 % 3]}, pid=$$, name=${names[job % 6]}, Ch 00000008" >&9
} 9>>$log
exec "${0%/*}/gpumode"
"#;

#[test]
#[ignore = "needs root and Slurm"]
fn two_hundred_jobs_with_user_xids_under_hostile_names_drain_no_node() {
    let prepare = |folder: &Path| {
        (WATCHED.prepare)(folder);
        write(&folder.join("xid.sh"), LOG_XID);
        chmod(&folder.join("xid.sh"), 0o755);
        let epilog = |name| format!("\nEpilog={}/{name}", folder.display());
        edit_site_conf(folder, |conf| conf.replace(&epilog("gpumode"), &epilog("xid.sh")));
    };
    // With PrologFlags=Alloc, a job waits a second or more for word of its prolog.
    let cluster = Setup { prepare, prolog_flags: "", ..WATCHED }.start();
    cluster.user("sbatch -o out-%j --array=1-200 --gres=gpu:1 --wrap=true").exits(0);
    let is_told = |file: &fs::DirEntry| {
        fs::read_to_string(file.path()).is_ok_and(|text| text.contains("during this job"))
    };
    for expected in (20..=200).step_by(20) {
        wait_until("more jobs have been told of their Xids", || {
            for line in cluster.syslog.lines() {
                assert!(!line.contains("outcome=fault"), "{line}");
            }
            fs::read_dir(cluster.path("home")).unwrap().flatten().filter(is_told).count()
                >= expected
        });
    }
    cluster.assert_settles();
    cluster.await_checks("n1");
    cluster.on_n1("gpumode check").exits(0);
    // A drain that a later check had undone would show only here.
    assert!(!fs::read_to_string(cluster.path("log/slurmctld.log")).unwrap().contains("DRAIN"));
}
