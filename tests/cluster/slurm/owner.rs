//! What an epilog finds reaches the job's output file.

use super::*;

#[test]
#[ignore = "needs root and Slurm"]
fn a_jobs_xid_is_explained_in_its_output() {
    let cluster = USUAL.start();
    let log = cluster.n1.folder.join("kmsg");
    write(&log, "");
    write(&cluster.n1.folder.join("config.toml"), "health.kernel_log = '/etc/gpumode/kmsg'");
    let mut records = Vec::new();
    for (options, file) in [("", "slurm-ID.out"), ("-J fit -e %x-%N-%j.err", "fit-*-ID.err")] {
        let job = cluster.start(&format!("-w n1 --gres=gpu:1 {options}"), "true");
        for bus in 0x1a..0x1e {
            let (sequence, place) = (records.len() + 1, format!("PCI:0000:{bus:02x}:00"));
            records.push(format!("4,{sequence},9500,-;NVRM: Xid ({place}): 31, pid=7, name=a\n"));
        }
        write(&log, records.concat());
        job.finish();
        cluster.assert_settles();
        let output = cluster.user(&format!("cat {}", file.replace("ID", &job.id))).exits(0).stdout;
        let log = cluster.syslog.lines();
        assert!(output.contains("gpumode: on n1: during this job, GPU-"), "{output} {log:#?}");
        assert_eq!(output.matches("Xid 31 (a kernel used an address").count(), 1, "{output}");
    }
}
