//! Says what is wrong with a configuration file in one line, as a log needs it.

use crate::text;

const KNOWN_KEYS: [&str; 21] = [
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
];

pub fn explain(file: &str, error: &toml::de::Error) -> String {
    let span = error.span().unwrap_or(0..0);
    let number = file.get(..span.start).unwrap_or_default().matches('\n').count();
    let problem = if error.message().starts_with("unknown field") {
        let key = file.get(span).unwrap_or_default();
        format!("unknown key {}; the nearest known key is {}", text::quoted(key), nearest(key))
    } else {
        let line = file.lines().nth(number).unwrap_or_default().trim();
        format!("{}: {}", text::one_line(line, 80), error.message())
    };
    format!("line {}: {problem}", number + 1)
}

/// Looks in every table, since a good key in the wrong table is a common slip.
fn nearest(key: &str) -> &'static str {
    let key = key.to_lowercase();
    let likeness =
        |known: &str| strsim::jaro_winkler(known.rsplit('.').next().unwrap_or(known), &key);
    KNOWN_KEYS.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn the_keys_to_suggest_are_the_keys_that_are_read() {
        let mut read = Vec::new();
        for table in ["", "policy.", "slurm.", "pbs."] {
            let error = toml::from_str::<Config>(&format!("{table}nonsense = 1")).unwrap_err();
            let expected = error.message().split('`').skip(3).step_by(2);
            read.extend(expected.map(|key| format!("{table}{key}")));
        }
        let mut known = KNOWN_KEYS;
        known.sort_unstable();
        read.sort_unstable();
        assert_eq!(read, known);
    }
}
