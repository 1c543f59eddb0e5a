//! Which Unix groups a job's owner belongs to.

use std::ffi::CString;

use std::time::Duration;

use nix::unistd::{Gid, Group, User, getgrouplist};

use crate::job::Job;
use crate::patience;

#[derive(Debug, thiserror::Error)]
#[error("the name service did not say which groups the user is in, so no group's policy applies")]
pub struct NoAnswer;

/// Those of `groups`, given by name or number, that the job's owner is in.
///
/// The name service may be remote, and its outage must not use up the deadline and drain the
/// cluster.
pub fn of(job: &Job, groups: Vec<String>, time: Duration) -> Result<Vec<String>, NoAnswer> {
    if groups.is_empty() {
        return Ok(groups);
    }
    let (user, gid) = (job.user.clone(), job.gid);
    let answer = patience::within(time, move || look_up(user.as_deref(), gid, groups));
    answer.and_then(Result::ok).ok_or(NoAnswer)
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
