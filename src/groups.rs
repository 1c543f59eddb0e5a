//! Which Unix groups a job's owner belongs to.

use std::cell::OnceCell;
use std::ffi::CString;

use nix::unistd::{Gid, Group, User, getgrouplist};

use crate::job::Job;
use crate::worker;

/// Asks the name service, which may be remote, only once a policy names a group.
pub struct Membership<'a> {
    job: &'a Job,
    gids: OnceCell<Vec<Gid>>,
}

impl<'a> Membership<'a> {
    pub fn of(job: &'a Job) -> Self {
        Self { job, gids: OnceCell::new() }
    }

    /// `group` is a name or a number. One that cannot be looked up has no members: a directory
    /// server's outage must not drain the cluster.
    pub fn includes(&self, group: &str) -> bool {
        let _waiting = worker::waiting_for("the name service");
        let gid = match group.parse() {
            Ok(number) => Some(Gid::from_raw(number)),
            Err(_) => Group::from_name(group).ok().flatten().map(|group| group.gid),
        };
        gid.is_some_and(|gid| self.gids.get_or_init(|| self.look_up()).contains(&gid))
    }

    fn look_up(&self) -> Vec<Gid> {
        let of_account = self.job.user.as_deref().and_then(|name| {
            let account = User::from_name(name).ok()??;
            getgrouplist(&CString::new(name).ok()?, account.gid).ok()
        });
        of_account.into_iter().flatten().chain(self.job.gid.map(Gid::from_raw)).collect()
    }
}
