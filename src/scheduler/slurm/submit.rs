//! A Slurm job, as hooks/slurm/gpumode.lua describes it: `name=value` fields, each ended by NUL.

use crate::config::Config;
use crate::job::policy::Grant;
use crate::job::request::{Source, Syntax};
use crate::job::submission::{Submission, SubmitError};
use crate::os::text;
use crate::setting::Key;

pub const MOST_BYTES: usize = 1024 * 1024;

/// The fields that may hold a request, as strong as on the node, and what users know each as.
const REQUESTS: [(&str, &str, Syntax); 7] = [
    ("mode", "--gpu_cmode", Syntax::Values(Key::Mode)),
    ("power", "--gpu-power", Syntax::Values(Key::Power)),
    ("mps", "--gpu-mps", Syntax::Values(Key::Mps)),
    ("extra", "--extra", Syntax::FreeText),
    ("comment", "--comment", Syntax::FreeText),
    ("prefer", "--prefer", Syntax::Features),
    ("features", "--constraint", Syntax::Features),
];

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

    /// The node sees the preference if Slurm honours it, and otherwise the constraints.
    fn sources_without(&self, hidden: &str) -> Vec<Source> {
        let seen = REQUESTS.into_iter().filter(|(field, ..)| *field != hidden);
        seen.filter_map(|(field, name, syntax)| Some(Source::new(name, syntax, self.field(field)?)))
            .collect()
    }

    pub fn judge(&self, config: &Config) -> Result<Vec<Grant>, SubmitError> {
        let partitions = text::split_list(self.field("partition").unwrap_or_default());
        let submission = Submission {
            user: self.field("user").map(str::to_owned),
            gid: self.field("gid").and_then(|gid| gid.parse().ok()),
            queues: partitions.map(str::to_owned).collect(),
        };
        let views = ["prefer", "features"].map(|hidden| self.sources_without(hidden));
        let grants = submission.judge(config.checked_policy(), &views)?;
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
