//! Narrows a job's queues to the hosts whose limits it fits.

use super::Rejection;
use super::cell::{Inquiry, Unknown};
use super::limits::Fit;
use super::patterns::{ACCEPTED, matching};
use crate::os::text;
use crate::scheduler::gridengine::requests::Pairs;
use crate::scheduler::gridengine::settings::HostGroup;

const MOST_QUEUES: usize = 1000;

/// One of a job's lists of queues, with the requests of the tasks that it places.
pub struct Tasks<'a> {
    /// What the user knows the list as.
    pub option: &'static str,
    pub queues: Vec<&'a str>,
    pub hard: Pairs<'a>,
}

/// The hosts where the job may run.
struct Room<'f> {
    fit: &'f Fit<'f>,
    hosts: Vec<String>,
    /// The same, as briefly as Grid Engine can be told: by group where all of one will do.
    places: Vec<String>,
}

/// The new list. An empty one stays empty.
pub fn steer(tasks: &Tasks, fit: &Fit, cell: &mut Inquiry) -> Result<String, Rejection> {
    let room = Room::find(fit, cell)?;
    if room.places.is_empty() {
        return Err(Rejection::new(&fit.excess));
    }
    let queues = room.narrow(&tasks.queues, tasks.option, cell)?;
    // The scheduler obeys this as well, so the job would only wait for ever.
    let hostname = tasks.hard.iter().find(|(name, _)| *name == "hostname");
    if let Some((_, pattern)) = hostname
        && matching(pattern, &room.hosts).is_some_and(|hosts| hosts.is_empty())
    {
        return Err(room.none_in("-l hostname"));
    }
    Ok(queues)
}

impl<'f> Room<'f> {
    fn find(fit: &'f Fit, cell: &mut Inquiry) -> Result<Self, Rejection> {
        let mut members = |groups: &[&HostGroup]| -> Result<Vec<Vec<String>>, Rejection> {
            let ask = |group| cell.hosts_in(group).map_err(|why| not_known(fit, group, &why));
            groups.iter().copied().map(ask).collect()
        };
        let names = fit.roomy.iter().map(|group| group.as_str().to_owned());
        let roomy = members(&fit.roomy)?;
        let tight = if roomy.is_empty() { Vec::new() } else { members(&fit.tight)?.concat() };
        let (mut places, mut hosts) = (Vec::new(), Vec::new());
        for (name, all) in names.zip(roomy) {
            let free: Vec<String> =
                all.iter().filter(|host| !tight.contains(host)).cloned().collect();
            match free.len() {
                0 => {}
                count if count == all.len() => places.push(name),
                _ => places.extend(free.clone()),
            }
            hosts.extend(free);
        }
        Ok(Self { fit, hosts, places })
    }

    /// Each of `named` is `QUEUE`, `QUEUE@HOST` or `QUEUE@@GROUP`.
    fn narrow(
        &self,
        named: &[&str],
        option: &str,
        cell: &mut Inquiry,
    ) -> Result<String, Rejection> {
        if named.len() > MOST_QUEUES {
            return Err(Rejection::new(format!("{option} names more than {MOST_QUEUES} queues")));
        }
        let mut kept = Vec::new();
        for reference in named {
            let (queue, place) = reference.split_once('@').unwrap_or((reference, "*"));
            kept.extend(
                self.within(place, option, cell)?.iter().map(|place| format!("{queue}@{place}")),
            );
        }
        kept.sort();
        kept.dedup();
        if kept.is_empty() && !named.is_empty() {
            Err(self.none_in(option))
        } else {
            Ok(kept.join(","))
        }
    }

    fn within(
        &self,
        place: &str,
        option: &str,
        cell: &mut Inquiry,
    ) -> Result<Vec<String>, Rejection> {
        if place == "*" {
            return Ok(self.places.clone());
        } else if self.places.iter().any(|other| other == place) {
            return Ok(vec![place.to_owned()]);
        } else if self.fit.tight.iter().any(|group| group.as_str() == place) {
            return Ok(Vec::new());
        }
        let found = match HostGroup::try_from(place.to_owned()) {
            Ok(group) => match cell.hosts_in(&group) {
                Ok(members) => {
                    Some(members.into_iter().filter(|host| self.hosts.contains(host)).collect())
                }
                // It has answered for the site's groups, so there is no such group.
                Err(Unknown::Failed(_)) => None,
                Err(unknown) => return Err(not_known(self.fit, &group, &unknown)),
            },
            Err(_) => matching(place, &self.hosts),
        };
        found.ok_or_else(|| {
            let (excess, place) = (&self.fit.excess, text::quoted(place));
            Rejection::new(format!(
                "{excess}; and it is not clear which hosts {place} in {option} means: {ACCEPTED}"
            ))
        })
    }

    fn none_in(&self, option: &str) -> Rejection {
        let (excess, places) = (&self.fit.excess, text::choices(&self.places));
        Rejection::new(format!("{excess}; it fits {places}, which {option} leaves out"))
    }
}

/// Groups may overlap, so nothing can be said of one without the hosts of all.
fn not_known(fit: &Fit, group: &HostGroup, unknown: &Unknown) -> Rejection {
    let (excess, group) = (&fit.excess, text::quoted(group.as_str()));
    Rejection::for_now(format!(
        "{excess}; the hosts of {group} decide where it fits, and {unknown}"
    ))
}
