//! A Slurm job, as hooks/slurm/gpumode.lua describes it: `name=value` fields, each ended by NUL.

use super::{REQUESTS, defaults};
use crate::config::Config;
use crate::job::policy::Grant;
use crate::job::request::Source;
use crate::job::submission::{Name, Submission, SubmitError};
use crate::os::text;

pub const MOST_BYTES: usize = 1024 * 1024;

pub struct SlurmJob<'t>(Vec<(&'t str, &'t str)>);

impl<'t> SlurmJob<'t> {
    pub fn parse(text: &'t str) -> Result<Self, SubmitError> {
        if text.len() > MOST_BYTES {
            return Err(SubmitError::Refused(format!("it is longer than {MOST_BYTES} bytes")));
        }
        Ok(Self(text.split('\0').filter_map(|field| field.split_once('=')).collect()))
    }

    fn field(&self, name: &str) -> Option<&'t str> {
        self.0.iter().find(|(other, _)| *other == name).map(|(_, value)| *value)
    }

    /// The node sees `--prefer` if Slurm honours the preference, and otherwise `--constraint`.
    fn sources_without(&self, hidden: &str) -> Vec<Source> {
        let seen = REQUESTS.into_iter().filter(|(_, field, ..)| *field != hidden);
        let source =
            |(_, field, option, syntax)| Some(Source::new(option, syntax, self.field(field)?));
        seen.filter_map(source).collect()
    }

    pub fn judge(&self, config: &Config) -> Result<Vec<Grant>, SubmitError> {
        let partitions = text::split_list(self.field("partition").unwrap_or_default());
        let nodes = self.0.iter().filter_map(|(name, nodes)| {
            Some((name.strip_prefix("nodes.")?.to_owned(), (*nodes).to_owned()))
        });
        let mut submission = Submission {
            user: self.field("user").map(str::to_owned),
            gid: self.field("gid").and_then(|gid| gid.parse().ok()),
            queues: partitions.map(str::to_owned).collect(),
            account: self.field("account").map_or(Name::Unknown, |name| Name::known(Some(name))),
            // Of a list, Slurm chooses one when the job starts.
            qos: (self.field("qos").filter(|qos| !qos.contains(',')))
                .map_or(Name::Unknown, |qos| Name::known(Some(qos))),
            host: None,
            nodes: nodes.collect(),
        };
        let policy = config.checked_site_policy();
        policy
            .iter()
            .for_each(|policy| defaults::forget_unseen_qos(&mut submission, policy, config));
        let views = ["prefer", "features"].map(|hidden| self.sources_without(hidden));
        let grants = submission.judge(policy.as_ref(), &views)?;
        if let [constrained, preferred] = &grants[..]
            && self.field("prefer").is_some()
            && let (Some(mode), None) = (constrained.request.mode, preferred.request.mode)
        {
            return Err(SubmitError::Refused(format!(
                "this --prefer would hide gpu_{mode} in --constraint from the node; name \
                 gpu_{mode} in --prefer too, or give --comment=gpu_mode={mode}"
            )));
        }
        if self.field("shares").is_some() && grants.iter().any(|grant| grant.mps) {
            return Err(SubmitError::refused(
                "MPS needs whole GPUs, and gres/mps and gres/shard share them; ask for --gres=gpu",
            ));
        }
        Ok(grants)
    }
}
