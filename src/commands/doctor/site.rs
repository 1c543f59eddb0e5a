//! Tries the site's folder. What is wrong with it harms no job, and so is a warning.

use std::path::Path;

use nix::unistd::geteuid;

use crate::node::context::RunContext;
use crate::node::site::{Site, SiteError};
use crate::os::{accounts, worker};
use crate::scheduler::examine::Findings;

pub fn examine(folder: &Path, context: &RunContext, findings: &Findings) {
    let (shown, deadline) = (folder.display(), context.deadline);
    let _waiting = worker::waiting_for(format!("the file system of {shown}"));
    let site = match Site::at(folder, context.is_simulated(), deadline) {
        Ok(site) => site,
        Err(error) => return findings.warning(&error, remedy(&error)),
    };
    let (uid, gid, caller) = (site.account().uid, site.account().gid, geteuid());
    let (account, group) =
        (accounts::name_of(uid, deadline), accounts::name_of_group(gid, deadline));
    findings.note(format!("root, the account {account} and the group {group} see everyone's jobs"));
    if caller.is_root() || caller.as_raw() == uid {
        match site.try_as_account() {
            Ok(()) => findings.ok(format!("this node can write to {shown}, as {account}")),
            Err(error) => return findings.warning(&error, remedy(&error)),
        }
    }
    if !caller.is_root() {
        return findings.note("only root can try to write there as the hooks do");
    }
    match site.try_as_user(deadline) {
        Ok(()) => findings.ok("users get copies of their own entries"),
        Err(error) => findings.warning(
            format!("users get no copies of their own entries in {shown}: {error}"),
            "let all users enter it and the folders above it, and export it with sec=sys and \
             without all_squash",
        ),
    }
}

fn remedy(error: &SiteError) -> &'static str {
    match error {
        SiteError::Io { .. } => {
            "see that it is mounted, writable and not full; gpumode setup prints how to make it"
        }
        SiteError::OwnedByRoot(_) => "gpumode setup prints how to make it",
        SiteError::Untrusted(_) | SiteError::OpenParent(_) => {
            "let only root and its account change it and the folders above it"
        }
    }
}
