//! Examines gpumode's configuration, and checks who can read and change gpumode's files.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};

use crate::config::{Config, ConfigError, Leftovers, OnFault};
use crate::node::context::RunContext;
use crate::node::history;
use crate::node::mps::{CONTROL, Installation};
use crate::os::syslog::Syslog;
use crate::os::{accounts, text};
use crate::scheduler::examine::Findings;
use crate::scheduler::examine::permissions::{check_open_to_users, distrust, is_trusted};

const OTHERS_READ: u32 = 0o004;
const OTHERS_RUN: u32 = 0o001;

pub fn examine(context: &RunContext, findings: &Findings) {
    examine_configuration(context, findings);
    if let Ok(binary) = std::env::current_exe()
        && is_trusted("this binary", &binary, &[], findings)
    {
        findings.ok(format!("gpumode {} is {}", env!("CARGO_PKG_VERSION"), binary.display()));
    }
    examine_spool(context, findings);
    examine_leftovers(context, findings);
    examine_history(&context.config.history_file, findings);
    // A simulated node has neither users nor a log daemon.
    if let Syslog::Socket(socket) = &context.syslog {
        examine_mps(&context.config, findings);
        if !socket.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
            findings.warning(
                format!("{} is not a socket, so the causes of faults are lost", socket.display()),
                "start the log daemon, or set syslog_socket",
            );
        }
    }
}

fn examine_configuration(context: &RunContext, findings: &Findings) {
    let path = context.config_path.display();
    match &context.config_error {
        Some(ConfigError::Untrusted(error)) => distrust("the configuration", error, findings),
        Some(error) => {
            findings.error(
                error,
                "mend the file: until then hooks use the last good one, if they have one",
            );
        }
        None if context.config_path.exists() => findings.ok(format!("{path} is valid")),
        None => findings.ok(format!("there is no {path}, so the defaults apply")),
    }
    check_open_to_users(&context.config_path, OTHERS_READ, findings);
    if context.config.observe {
        findings.warning(
            "observe is true, so no request, default or max_power has any effect",
            "remove that line once the log shows that gpumode would do what you want",
        );
    }
    if context.config.on_fault == OnFault::Continue {
        findings.warning(
            "on_fault is \"continue\", so a job may run in a mode that it did not ask for",
            "remove that line once you have tried gpumode out",
        );
    }
}

fn examine_spool(context: &RunContext, findings: &Findings) {
    let folder = &context.spool.folder;
    if !is_trusted("the spool", folder, &[], findings) {
        return;
    }
    let path = folder.display();
    let nearest = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(folder);
    if !nearest.is_dir() {
        let problem = format!("the spool {path} cannot be: {} is no folder", nearest.display());
        findings.error(problem, "move that file away, or set spool_dir");
    } else if statfs(nearest).is_ok_and(|found| found.filesystem_type() == NFS_SUPER_MAGIC) {
        findings.warning(
            format!("the spool {path} is on NFS, where nodes may void each other's records"),
            "set spool_dir to a folder on the node itself, such as /run/gpumode",
        );
    } else if nearest == folder {
        findings.ok(format!("only root can change the spool {path}"));
    } else {
        findings.ok(format!("the spool {path} will be made by the first job"));
    }
    check_open_to_users(folder, OTHERS_READ | OTHERS_RUN, findings);

    let locks = folder.join("locks");
    if locks.metadata().is_ok_and(|metadata| metadata.mode() & 0o077 != 0) {
        findings.warning(
            format!("users can enter {}, where a lock held stops every prolog", locks.display()),
            format!("chmod 700 {}", locks.display()),
        );
    }
    for uuid in context.spool.list().unwrap_or_default() {
        if let Err(error) = context.spool.peek(&uuid) {
            findings.error(error, "check the GPU's mode, then run gpumode recover");
        }
    }
    for record in context.spool.list_damaged().unwrap_or_default() {
        findings.warning(
            format!("a damaged record was set aside as {}", record.display()),
            "check its GPU's mode, then delete it",
        );
    }
}

fn examine_history(file: &Path, findings: &Findings) {
    match history::obstacle(file) {
        Some((text, remedy)) => findings.warning(text, remedy),
        None => findings.ok(format!("the history goes to {}", file.display())),
    }
}

fn examine_mps(config: &Config, findings: &Findings) {
    match Installation::if_offered(config) {
        Some(Ok(Installation { control, server })) => {
            findings.ok(format!("MPS is run by {} and {}", control.display(), server.display()))
        }
        Some(Err(unusable)) => {
            findings.error(format!("jobs get no MPS: {unusable}"), unusable.remedy())
        }
        None if config.policy.may_allow_mps() => {
            findings.note(format!("there is no {CONTROL}, so jobs get no MPS"))
        }
        None => {}
    }
}

fn examine_leftovers(context: &RunContext, findings: &Findings) {
    let config = &context.config;
    if config.leftovers == Leftovers::Kill {
        findings.note("processes that outlive their jobs on a GPU are killed");
    }
    for name in &config.exempt_users {
        if accounts::uid_of(name, context.deadline).is_none() {
            findings.warning(
                format!("exempt_users has {}, who is not known on this node", text::quoted(name)),
                "mend the name, or that user's processes count as leftovers",
            );
        }
    }
}
