//! The four places where a Grid Engine job may ask for something.

use super::settings::Settings;
use crate::job::request::{Source, Syntax};
use crate::os::text::fold;
use crate::setting::Key;

/// Names and values.
pub type Pairs<'a> = Vec<(&'a str, &'a str)>;

pub struct Places<'a> {
    pub hard: Pairs<'a>,
    pub soft: Pairs<'a>,
    pub variables: Pairs<'a>,
    pub context: Pairs<'a>,
}

impl Places<'_> {
    /// The job's requests, strongest first.
    pub fn sources(&self, settings: &Settings) -> Vec<Source> {
        let mut sources = Vec::new();
        for key in Key::ALL {
            for resources in [&self.hard, &self.soft] {
                let ours = resources.iter().filter(|(name, _)| *name == settings.complex(key));
                let values: Vec<&str> = ours.map(|(_, value)| *value).collect();
                sources.extend(Source::of_values("-l", key, &values));
            }
            for (pairs, place) in [
                (&self.variables, format!("-v {}", key.name().to_uppercase())),
                (&self.context, format!("-ac {}", key.name())),
            ] {
                let ours = pairs.iter().filter(|(name, _)| Key::of(&fold(name)) == Some(key));
                let values = ours.map(|(_, value)| *value).filter(|value| !value.is_empty());
                sources.extend(Source::of_values(place, key, &values.collect::<Vec<_>>()));
            }
        }
        let others = self.context.iter().filter(|(name, _)| Key::of(&fold(name)).is_none());
        sources.extend(others.map(|(name, value)| {
            // The text is cut short, since a long unrelated value must not refuse the job.
            Source::new("-ac", Syntax::Unrelated, format!("{name:.64}={value:.64}"))
        }));
        sources
    }
}
