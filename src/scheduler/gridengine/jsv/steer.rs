//! Narrows a job's queues to the hosts whose limits it fits.

use std::collections::BTreeSet;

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
    /// The option of qsub that gives the list.
    pub option: &'static str,
    pub queues: Vec<&'a str>,
    pub hard: Pairs<'a>,
}

/// The hosts where the job may run.
struct Room<'f> {
    fit: &'f Fit<'f>,
    /// The option whose queues are being narrowed.
    option: &'static str,
    hosts: Vec<String>,
    /// The same hosts, with a group's name wherever the job fits the whole group.
    places: Vec<String>,
}

/// Returns the narrowed list of queues. An empty list stays empty.
pub fn steer(tasks: &Tasks, fit: &Fit, cell: &mut Inquiry) -> Result<String, Rejection> {
    let option = tasks.option;
    let room = Room::find(fit, option, cell)?;
    if room.places.is_empty() {
        return Err(Rejection::new(&fit.excess));
    } else if tasks.queues.len() > MOST_QUEUES {
        return Err(Rejection::new(format!("{option} names more than {MOST_QUEUES} queues")));
    }
    let mut kept = BTreeSet::new();
    // A reference is `QUEUE`, `QUEUE@HOST` or `QUEUE@@GROUP`.
    for reference in &tasks.queues {
        let (queue, place) = reference.split_once('@').unwrap_or((reference, "*"));
        kept.extend(room.within(place, cell)?.iter().map(|place| format!("{queue}@{place}")));
    }
    if kept.is_empty() && !tasks.queues.is_empty() {
        return Err(room.none_in(option));
    }
    // The scheduler obeys `-l hostname` as well, so the job would wait for ever.
    if let Some((_, pattern)) = tasks.hard.iter().find(|(name, _)| *name == "hostname")
        && matching(pattern, &room.hosts).is_some_and(|hosts| hosts.is_empty())
    {
        return Err(room.none_in("-l hostname"));
    }
    Ok(Vec::from_iter(kept).join(","))
}

impl<'f> Room<'f> {
    fn find(fit: &'f Fit, option: &'static str, cell: &mut Inquiry) -> Result<Self, Rejection> {
        let mut members = |group| cell.hosts_in(group).map_err(|why| not_known(fit, group, &why));
        let (mut places, mut hosts) = (Vec::new(), Vec::new());
        let roomy = fit.roomy.iter().copied().map(&mut members).collect::<Result<Vec<_>, _>>()?;
        let tight = fit.tight.iter().copied().filter(|_| !roomy.is_empty()).map(members);
        let tight = tight.collect::<Result<Vec<_>, _>>()?.concat();
        for (group, all) in fit.roomy.iter().zip(roomy) {
            let free = Vec::from_iter(all.iter().filter(|host| !tight.contains(host)).cloned());
            match free.len() {
                0 => {}
                count if count == all.len() => places.push(group.as_str().to_owned()),
                _ => places.extend(free.clone()),
            }
            hosts.extend(free);
        }
        Ok(Self { fit, option, hosts, places })
    }

    fn within(&self, place: &str, cell: &mut Inquiry) -> Result<Vec<String>, Rejection> {
        if place == "*" {
            return Ok(self.places.clone());
        } else if self.places.iter().any(|other| other == place) {
            return Ok(vec![place.to_owned()]);
        } else if self.fit.tight.iter().any(|group| group.as_str() == place) {
            return Ok(Vec::new());
        }
        let is_roomy = |host: &String| self.hosts.contains(host);
        let found = match HostGroup::try_from(place.to_owned()) {
            Ok(group) => match cell.hosts_in(&group) {
                Ok(members) => Some(members.into_iter().filter(is_roomy).collect()),
                // qconf has answered for the site's groups, so this group does not exist.
                Err(Unknown::Failed(_)) => None,
                Err(unknown) => return Err(not_known(self.fit, &group, &unknown)),
            },
            Err(_) => matching(place, &self.hosts),
        };
        found.ok_or_else(|| {
            let (excess, option, place) = (&self.fit.excess, self.option, text::quoted(place));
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
    let why = format!("{excess}; the hosts of {group} decide where it fits, and {unknown}");
    Rejection::for_now(why)
}
