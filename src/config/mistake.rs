//! Says what is wrong with a configuration file in one line, as a log needs it.

use std::cmp::Ordering;

use crate::text;

const KNOWN_KEYS: &[&str] = &[
    "spool_dir",
    "nvml_library",
    "syslog_socket",
    "timeout_seconds",
    "idle_mode",
    "shared_gpus",
    "on_fault",
    "history_file",
    "leftovers",
    "policy",
    "policy.default_mode",
    "policy.allowed_modes",
    "policy.power_watts",
    "policy.partition",
    "policy.queue",
    "policy.group",
    "policy.user",
    "slurm",
    "slurm.gpu_order",
    "pbs",
    "pbs.home",
    "pbs.gpu_numbers",
    "gridengine",
    "gridengine.gpu_complex",
    "gridengine.mode_complex",
    "gridengine.gpu_numbers",
    "gridengine.gpus",
    "gridengine.qstat",
    "torque",
    "torque.gpu_numbers",
    "torque.mom_sets_mode",
    "torque.host",
    "torque.qstat",
];

pub fn explain(file: &str, error: &toml::de::Error) -> String {
    let span = error.span().unwrap_or(0..0);
    let before = file.get(..span.start).unwrap_or_default();
    let number = before.matches('\n').count();
    let problem = if error.message().starts_with("unknown field") {
        let key = file.get(span).unwrap_or_default();
        format!(
            "unknown key {}; the nearest known key is {}",
            text::quoted(key),
            nearest(key, before)
        )
    } else {
        let line = file.lines().nth(number).unwrap_or_default().trim();
        format!("{}: {}", text::one_line(line, 80), error.message())
    };
    format!("line {}: {problem}", number + 1)
}

/// Looks in every table, since a good key in the wrong table is a common slip. Of equals, the one
/// in the table that the file opened last wins.
fn nearest(key: &str, before: &str) -> &'static str {
    let key = key.to_lowercase();
    let merit = |known: &str| {
        let (table, name) = known.rsplit_once('.').unwrap_or(("", known));
        (strsim::jaro_winkler(name, &key), before.rfind(&format!("[{table}")))
    };
    let best =
        KNOWN_KEYS.iter().max_by(|a, b| merit(a).partial_cmp(&merit(b)).unwrap_or(Ordering::Equal));
    best.copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn the_keys_to_suggest_are_the_keys_that_are_read() {
        let mut read = Vec::new();
        for table in ["", "policy.", "slurm.", "gridengine.", "pbs.", "torque."] {
            let error = toml::from_str::<Config>(&format!("{table}nonsense = 1")).unwrap_err();
            let expected = error.message().split('`').skip(3).step_by(2);
            read.extend(expected.map(|key| format!("{table}{key}")));
        }
        let mut known = KNOWN_KEYS.to_vec();
        known.sort_unstable();
        read.sort_unstable();
        assert_eq!(read, known);
    }
}
