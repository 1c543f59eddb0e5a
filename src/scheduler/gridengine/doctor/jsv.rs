//! Whether the stamps that `server_jsv` has the prolog believe can only be gpumode's own.

use super::cell::{Cell, Object};
use crate::os::text;
use crate::scheduler::examine::Findings;
use crate::scheduler::examine::permissions::is_trusted;

/// What `qalter` could change behind the stamp's back.
const STAMPED: [&str; 4] = ["ac", "v", "l_hard", "l_soft"];

pub fn examine(cell: &Cell, global: &Object, findings: &Findings) {
    let Some(url) = global.get("jsv_url") else {
        return findings.error(
            "gridengine.server_jsv is true, but the cell has no JSV, so any user can forge a stamp \
             and take every GPU",
            "set jsv_url as gpumode setup gridengine says, or remove that setting",
        );
    };
    // The URL is `[script:][USER@]PATH`.
    let script = url.find('/').map_or(url, |start| &url[start..]);
    if is_trusted("the JSV", script.as_ref(), &cell.qconf.admins, findings) {
        findings.note(format!(
            "doctor cannot see whether {script} runs gpumode jsv, and if it does not, any user can \
             forge a stamp; to try it, see that qsub -l gpu=1,gpu_mode=typo is rejected at once"
        ));
    }
    let mut allowed: Vec<&str> =
        text::split_list(global.get("jsv_allowed_mod").unwrap_or_default()).collect();
    allowed.retain(|option| STAMPED.contains(option));
    if !allowed.is_empty() {
        findings.error(
            format!(
                "gridengine.server_jsv is true, but jsv_allowed_mod has {}, so qalter can make a \
                 job's stamp untrue",
                allowed.join(",")
            ),
            format!("with qconf -mconf, keep {} out of it", STAMPED.join(", ")),
        );
    }
}
