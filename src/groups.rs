//! Which Unix groups a job's owner belongs to.

use std::ffi::CString;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::unistd::{Gid, Group, User, getgrouplist};

use crate::job::Job;

#[derive(Debug, thiserror::Error)]
#[error("the name service did not say which groups the user is in, so no group's policy applies")]
pub struct NoAnswer;

/// Those of `groups`, given by name or number, that the job's owner is in.
///
/// The name service may be remote, and its outage must not use up the deadline and drain the
/// cluster. So it gets a thread, which is left behind after `patience`.
pub fn of(job: &Job, groups: Vec<String>, patience: Duration) -> Result<Vec<String>, NoAnswer> {
    if groups.is_empty() {
        return Ok(groups);
    }
    let (user, gid) = (job.user.clone(), job.gid);
    let (sender, answer) = mpsc::channel();
    let ask = move || drop(sender.send(look_up(user.as_deref(), gid, groups)));
    thread::Builder::new().spawn(ask).map_err(|_| NoAnswer)?;
    answer.recv_timeout(patience).map_err(|_| NoAnswer)?.map_err(|_| NoAnswer)
}

fn look_up(user: Option<&str>, gid: Option<u32>, groups: Vec<String>) -> nix::Result<Vec<String>> {
    let mut gids: Vec<Gid> = gid.map(Gid::from_raw).into_iter().collect();
    if let Some(user) = user
        && let (Some(account), Ok(name)) = (User::from_name(user)?, CString::new(user))
    {
        gids.extend(getgrouplist(&name, account.gid)?);
    }
    let mut own = Vec::new();
    for group in groups {
        let gid = match group.parse() {
            Ok(number) => Some(Gid::from_raw(number)),
            Err(_) => Group::from_name(&group)?.map(|group| group.gid),
        };
        if gid.is_some_and(|gid| gids.contains(&gid)) {
            own.push(group);
        }
    }
    Ok(own)
}
