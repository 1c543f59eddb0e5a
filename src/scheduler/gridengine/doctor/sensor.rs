//! The load sensor, and the thresholds through which it takes the host out of service.

use super::cell::{Cell, Object};
use crate::os::text;
use crate::scheduler::examine::Findings;
use crate::scheduler::gridengine::load_values::DRAINED;

const INSTALL: &str =
    "set up the load sensor as gpumode setup gridengine says, and wait for two load reports";
const LOSS: &str = "so a sick GPU puts its queue in error, until a manager clears that";

/// The sensor may be behind a script of the site's, so only the host's load values count.
pub fn examine(cell: &Cell, host: &Object, queues: &[Object], findings: &Findings) {
    let has_gpus = !cell.context.cards.are_absent;
    let is_reported = drained_in(host, "load_values").is_some();
    if has_gpus && !is_reported {
        findings.warning(format!("no load sensor reports {DRAINED} here, {LOSS}"), INSTALL);
    }
    for queue in queues {
        let name = queue.get("qname").unwrap_or_default();
        match (is_reported, drained_in(queue, "load_thresholds")) {
            (false, Some(_)) => findings.error(
                format!("{name} takes no job on this host, which has no value for {DRAINED}"),
                INSTALL,
            ),
            (true, Some(value)) if value == "1" || value.eq_ignore_ascii_case("true") => {
                findings.ok(format!("{name} takes no job while the load sensor reports {DRAINED}"));
            }
            (true, _) if has_gpus => findings.warning(
                format!("on this host the load_thresholds of {name} lack {DRAINED}=true, {LOSS}"),
                format!(
                    "define {DRAINED} as gpumode setup gridengine says, and run \
                     qconf -aattr queue load_thresholds {DRAINED}=true {name}"
                ),
            ),
            _ => {}
        }
    }
}

/// The object's entry `list` reads like `a=1,b=2`.
fn drained_in<'o>(object: &'o Object, list: &str) -> Option<&'o str> {
    text::split_list(object.get(list)?).find_map(|it| it.strip_prefix(DRAINED)?.strip_prefix('='))
}
