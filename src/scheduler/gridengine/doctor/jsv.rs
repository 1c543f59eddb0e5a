//! Whether the stamps that `server_jsv` has the prolog believe can only be gpumode's own.

use std::path::{Path, PathBuf};

use super::cell::{Cell, Object};
use crate::doctor::Findings;
use crate::doctor::permissions::is_trusted;
use crate::doctor::script::Search;
use crate::text;

/// What `qalter` could change behind the stamp's back.
const STAMPED: [&str; 4] = ["ac", "v", "l_hard", "l_soft"];
const REMEDY: &str = "set jsv_url as gpumode setup gridengine says, or remove that setting";

pub fn examine(cell: &Cell, global: &Object, findings: &Findings) {
    let Some(url) = global.get("jsv_url") else {
        return report_forgery("the cell has no JSV", findings);
    };
    follow(cell, url, findings);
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

/// `url` is `[script:][USER@]PATH`.
fn follow(cell: &Cell, url: &str, findings: &Findings) {
    let script = url.find('/').map_or(url, |start| &url[start..]);
    let mut search = Search::default();
    search.command(&[script.to_owned()]);
    if let Some(call) = search.calls.iter().find(|call| call.command() == Some("jsv")) {
        let is_safe =
            |script: &PathBuf| is_trusted("the JSV", script, &cell.qconf.admins, findings);
        if call.through.iter().all(is_safe) {
            findings.ok(format!("jsv_url runs gpumode jsv, through {script}"));
        }
    } else if !Path::new(script).exists() {
        findings.warning(
            format!("jsv_url cannot be examined: {script} is not on this host"),
            "see on the qmaster's host that it runs gpumode jsv, or any user can forge a stamp",
        );
    } else if let Some(closed) = search.closed.first() {
        let problem = format!("jsv_url cannot be examined: {} is closed", closed.display());
        findings.warning(problem, "run doctor as root");
    } else {
        report_forgery(&format!("jsv_url, {script}, does not run gpumode jsv"), findings);
    }
}

fn report_forgery(why: &str, findings: &Findings) {
    let loss = "any user can forge a stamp and take every GPU";
    findings.error(format!("gridengine.server_jsv is true, but {why}, so {loss}"), REMEDY);
}
