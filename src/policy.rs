//! What a site lets each job ask for, and what a job gets when it asks for nothing.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;

use crate::job::Job;
use crate::mode::Mode;
use crate::request::{BadRequest, Request, Source};
use crate::text;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    default_mode: Option<Mode>,
    allowed_modes: Option<Vec<Mode>>,
    pub power_watts: Option<[u32; 2]>,
    partition: BTreeMap<String, Rules>,
    queue: BTreeMap<String, Rules>,
    /// With their places in the file: of a user's groups, the one written first wins.
    group: BTreeMap<Spanned<String>, Rules>,
    user: BTreeMap<String, Rules>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    default_mode: Option<Mode>,
    allowed_modes: Option<Vec<Mode>>,
}

/// A request that the policy accepted.
#[derive(Default)]
pub struct Grant {
    pub request: Request,
    /// The mode the job is to have. `None` is the state of an idle GPU.
    pub mode: Option<Mode>,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}; {}", accepted(.allowed))]
pub struct Refusal {
    cause: Cause,
    allowed: Vec<Mode>,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Malformed(BadRequest),
    #[error("GPU mode {0} is not allowed for this job")]
    Forbidden(Mode),
}

fn accepted(allowed: &[Mode]) -> String {
    if allowed.is_empty() {
        "this job may not ask for any mode".to_owned()
    } else {
        format!("gpu_mode may be {}", text::choices(allowed))
    }
}

impl Policy {
    /// The groups that have rules of their own.
    pub fn groups(&self) -> Vec<String> {
        self.group.keys().map(|name| name.get_ref().clone()).collect()
    }

    /// The rules for one job. Key by key, its user's beat its groups', which beat its queue's.
    pub fn rules_for(&self, job: &Job, own_groups: &[String]) -> Rules {
        let mut groups: Vec<_> =
            self.group.iter().filter(|(name, _)| own_groups.contains(name.get_ref())).collect();
        groups.sort_by_key(|(name, _)| name.span().start);

        let mut strongest_first = Vec::new();
        strongest_first.extend(job.user.as_ref().and_then(|name| self.user.get(name)));
        strongest_first.extend(groups.into_iter().map(|(_, rules)| rules));
        if let Some(name) = &job.queue {
            strongest_first.extend(self.partition.get(name));
            strongest_first.extend(self.queue.get(name));
        }
        let default_mode = strongest_first.iter().find_map(|rules| rules.default_mode);
        let allowed_modes = strongest_first.iter().find_map(|rules| rules.allowed_modes.as_ref());
        Rules {
            default_mode: default_mode.or(self.default_mode),
            allowed_modes: allowed_modes.or(self.allowed_modes.as_ref()).cloned(),
        }
    }
}

impl Rules {
    pub fn judge(&self, sources: &[Source]) -> Result<Grant, Refusal> {
        let allowed = self.allowed_modes.as_deref().unwrap_or(&Mode::ALL);
        let refuse = |cause| Refusal { cause, allowed: allowed.to_vec() };
        let request = Request::read(sources).map_err(|bad| refuse(Cause::Malformed(bad)))?;
        match request.mode {
            Some(mode) if !allowed.contains(&mode) => Err(refuse(Cause::Forbidden(mode))),
            asked => Ok(Grant { mode: asked.or(self.default_mode), request }),
        }
    }
}
