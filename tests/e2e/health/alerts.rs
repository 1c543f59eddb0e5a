//! The Prometheus rules that ship with gpumode.

use std::fs;
use std::process::Command;

use super::cards::*;
use crate::node::*;

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should() {
    let cases = repository("tests/e2e/health/alerts.yml");
    run(Command::new("promtool").args(["test", "rules"]).arg(cases)).exits(0).says("SUCCESS");
}

#[test]
fn the_alerts_use_only_metrics_that_gpumode_prints() {
    let node = node_with("");
    log_xid(&node, 0, 79);
    let metrics = node.run("metrics").exits(0).says(r#"signal="xid_79",level="fail"} 1"#).stdout;
    let rules = fs::read_to_string(repository("packaging/prometheus-alerts.yml")).unwrap();
    let words = rules.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    for name in words.filter(|word| word.starts_with("gpumode_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
}
