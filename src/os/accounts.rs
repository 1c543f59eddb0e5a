//! Users' names and ids. The name service may be remote, so no hook waits long for it.

use std::ffi::CString;
use std::time::Duration;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist, getuid};

use super::wait;
use super::worker::Deadline;

const LOOK_UP_TIME: Duration = Duration::from_secs(3);

fn ask<T: Send + 'static>(
    deadline: Deadline,
    question: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    wait::within(deadline.share(8, LOOK_UP_TIME), question).flatten()
}

fn by_name(name: &str, deadline: Deadline) -> Option<User> {
    let name = name.to_owned();
    ask(deadline, move || User::from_name(&name).ok()?)
}

fn by_uid(uid: u32, deadline: Deadline) -> Option<User> {
    ask(deadline, move || User::from_uid(Uid::from_raw(uid)).ok()?)
}

/// The uid of a user who is given by name or by number.
pub fn uid_of(name: &str, deadline: Deadline) -> Option<u32> {
    name.parse().ok().or_else(|| Some(by_name(name, deadline)?.uid.as_raw()))
}

/// The user's name, or the uid as text if there is no name.
pub fn name_of(uid: u32, deadline: Deadline) -> String {
    by_uid(uid, deadline).map_or_else(|| uid.to_string(), |user| user.name)
}

/// The group's name, or the gid as text if there is no name.
pub fn name_of_group(gid: u32, deadline: Deadline) -> String {
    let group = ask(deadline, move || Group::from_gid(Gid::from_raw(gid)).ok()?);
    group.map_or_else(|| gid.to_string(), |group| group.name)
}

/// The name of the user who runs this command. No hook asks, so there is no deadline.
pub fn caller() -> Option<String> {
    Some(User::from_uid(getuid()).ok()??.name)
}

/// The uid and primary gid of a user, by whichever of uid and name is known.
pub fn ids_of(uid: Option<u32>, name: Option<&str>, deadline: Deadline) -> Option<(u32, u32)> {
    let account = uid.map_or_else(|| by_name(name?, deadline), |uid| by_uid(uid, deadline))?;
    Some((account.uid.as_raw(), account.gid.as_raw()))
}

/// Whether a group is known by this name or number.
pub fn is_group(name: &str, deadline: Deadline) -> bool {
    let name = name.to_owned();
    let look_up = move || match name.parse() {
        Ok(number) => Group::from_gid(Gid::from_raw(number)).ok()?,
        Err(_) => Group::from_name(&name).ok()?,
    };
    ask(deadline, look_up).is_some()
}

/// All of a user's groups. They matter because some sites open their GPUs to a group only.
pub fn groups_of(uid: u32, gid: u32, deadline: Deadline) -> Vec<u32> {
    let name = by_uid(uid, deadline).and_then(|user| CString::new(user.name).ok());
    let groups =
        name.and_then(|name| ask(deadline, move || getgrouplist(&name, Gid::from_raw(gid)).ok()));
    groups.unwrap_or_default().into_iter().map(Gid::as_raw).collect()
}

/// Those of `groups`, given by name or number, that the user is in. `None` if the name service has
/// not answered within `time`.
pub fn memberships(
    user: Option<String>,
    gid: Option<u32>,
    groups: Vec<String>,
    time: Duration,
) -> Option<Vec<String>> {
    if groups.is_empty() {
        return Some(groups);
    }
    let look_up = move || -> nix::Result<Vec<String>> {
        let mut gids = Vec::from_iter(gid.map(Gid::from_raw));
        if let Some(user) = user
            && let (Some(account), Ok(name)) = (User::from_name(&user)?, CString::new(user))
        {
            gids.extend(getgrouplist(&name, account.gid)?);
        }
        let mut own = Vec::new();
        for group in groups {
            let gid = match group.parse() {
                Ok(number) => Some(Gid::from_raw(number)),
                Err(_) => Group::from_name(&group)?.map(|group| group.gid),
            };
            own.extend(gid.is_some_and(|gid| gids.contains(&gid)).then_some(group));
        }
        Ok(own)
    };
    wait::within(time, look_up)?.ok()
}
