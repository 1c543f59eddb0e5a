//! What the suites' cases for the usage report share.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::*;

/// A job's first line. The job then ends with its report so far, and a line without a newline.
pub const ASK_AT_EXIT: &str = "trap 'gpumode usage; printf result' EXIT";

pub fn turn_reports_on(gpus: &Gpus) {
    write(&gpus.folder.join("config.toml"), "usage.accounting = true\nusage.summary = true");
}

/// Gives every GPU the record of a process that began just now, and took 12 GiB.
pub fn run_a_process_on_each(gpus: &Gpus) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
    let record = json!({
        "start_microseconds": now, "milliseconds": 900, "busy_percent": 90, "peak_mib": 12 * 1024,
    });
    (0..4).for_each(|index| gpus.set_accounts(index, [record.clone()]));
}

/// `output` has exactly these reports, in any order, each with that process's figures. `headings`
/// are such as `7 on n1` and `7 on n1 so far`.
#[track_caller]
pub fn assert_reports(output: &str, headings: &[String]) {
    let (lines, mut found) = (Vec::from_iter(output.lines()), Vec::new());
    for pair in lines.windows(2) {
        if let Some(rest) = pair[0].strip_prefix("GPU usage of job ") {
            assert!(pair[1].contains("% busy") && pair[1].contains(" 12.0 of "), "{output}");
            found.push(rest.split(':').next().unwrap());
        }
    }
    let mut expected = Vec::from_iter(headings);
    expected.sort();
    found.sort_unstable();
    assert_eq!(found, expected, "{output}");
}
