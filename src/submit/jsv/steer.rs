//! Narrows a job's queues to the hosts whose limits it fits.

use super::Rejection;
use super::cell::Inquiry;
use super::limits::Fit;
use super::protocol::Described;
use crate::config::schedulers::HostGroup;
use crate::text;

const MOST_QUEUES: usize = 1000;
/// Longer than any host's name.
const LONGEST_PATTERN: usize = 1024;

/// The job's new `q_hard` and `masterq`.
pub struct Steering {
    pub queues: String,
    pub master_queues: String,
}

/// The hosts where the job may run.
struct Room<'f> {
    fit: &'f Fit<'f>,
    /// The same, as briefly as Grid Engine can be told: by group where all of one will do.
    places: Vec<String>,
    /// `None` if the qmaster does not say. The groups are then taken not to overlap.
    hosts: Option<Vec<String>>,
}

pub fn steer(
    job: &Described,
    hard: &[(&str, &str)],
    fit: &Fit,
    cell: &mut Inquiry,
) -> Result<Steering, Rejection> {
    let room = Room::find(fit, cell);
    if room.places.is_empty() {
        return Err(Rejection::new(&fit.excess));
    }
    let mut narrow = |parameter, option, default: Option<&str>| {
        let mut named: Vec<&str> = job.items(parameter).collect();
        named.extend(default.filter(|_| named.is_empty()));
        room.narrow(&named, option, cell)
    };
    let queues = narrow("q_hard", "-q", Some("*"))?;
    // The first task may run in a queue that -q does not name.
    let master_queues = narrow("masterq", "-masterq", None)?;
    // The scheduler obeys this as well, so the job would only wait for ever.
    let hostname = hard.iter().find(|(name, _)| *name == "hostname");
    if let (Some((_, pattern)), Some(hosts)) = (hostname, &room.hosts)
        && matching(pattern, hosts).is_some_and(|hosts| hosts.is_empty())
    {
        return Err(room.none_in("-l hostname"));
    }
    Ok(Steering { queues, master_queues })
}

impl<'f> Room<'f> {
    fn find(fit: &'f Fit, cell: &mut Inquiry) -> Self {
        let mut members = |groups: &[&HostGroup]| -> Option<Vec<Vec<String>>> {
            groups.iter().map(|group| cell.hosts_in(group)).collect()
        };
        let names = fit.roomy.iter().map(|group| group.as_str().to_owned());
        let Some((roomy, tight)) =
            members(&fit.roomy).and_then(|roomy| Some((roomy, members(&fit.tight)?.concat())))
        else {
            return Self { fit, places: names.collect(), hosts: None };
        };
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
        Self { fit, places, hosts: Some(hosts) }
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
        let hosts = self.hosts.as_ref().ok_or_else(|| {
            Rejection::for_now(format!(
                "{}; and qconf does not say which hosts those are",
                self.fit.excess
            ))
        })?;
        let found = match HostGroup::try_from(place.to_owned()) {
            Ok(group) => cell.hosts_in(&group).map(|mut members| {
                members.retain(|host| hosts.contains(host));
                members
            }),
            Err(_) => matching(place, hosts),
        };
        found.ok_or_else(|| {
            let (excess, place) = (&self.fit.excess, text::quoted(place));
            Rejection::new(format!(
                "{excess}; and it is not clear which hosts {place} in {option} means"
            ))
        })
    }

    fn none_in(&self, option: &str) -> Rejection {
        let (excess, places) = (&self.fit.excess, text::choices(&self.places));
        Rejection::new(format!("{excess}; it fits {places}, which {option} leaves out"))
    }
}

/// The hosts that a pattern names. `None` if it has more syntax than `*`, `?` and `|`.
fn matching(pattern: &str, hosts: &[String]) -> Option<Vec<String>> {
    let is_plain = pattern.len() <= LONGEST_PATTERN
        && pattern.chars().all(|c| c.is_ascii_alphanumeric() || "._-*?|".contains(c));
    let is_named = |host: &&String| {
        let short = host.split('.').next().unwrap_or(host);
        pattern.split('|').any(|one| {
            // A cell that ignores domains knows its hosts by their short names.
            let bare = one.split('.').next().filter(|_| short == *host).unwrap_or(one);
            matches(bare, host) || matches(one, short)
        })
    };
    is_plain.then(|| hosts.iter().filter(is_named).cloned().collect())
}

fn matches(pattern: &str, host: &str) -> bool {
    // Whether the pattern so far matches each length of the name's beginning.
    let mut reached: Vec<bool> = (0..=host.len()).map(|length| length == 0).collect();
    for wanted in pattern.bytes() {
        let before = reached.clone();
        reached[0] &= wanted == b'*';
        for (at, byte) in host.bytes().enumerate() {
            reached[at + 1] = match wanted {
                b'*' => before[at + 1] || reached[at],
                _ => before[at] && (wanted == b'?' || wanted.eq_ignore_ascii_case(&byte)),
            };
        }
    }
    reached[host.len()]
}
