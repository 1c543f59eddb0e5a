//! What a Torque job asks for, from qsub's arguments and the directives at the top of its script.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::job::policy::SitePolicy;
use crate::job::request::Source;
use crate::job::submission::Submission;
use crate::os::text::split_unquoted;
use crate::os::worker::{self, Deadline};
use crate::scheduler::{queues, torque};

/// How much of a script may come before its first command.
pub const LONGEST_HEADER: usize = 1024 * 1024;
/// qsub waits meanwhile.
const SERVER_TIME: Duration = Duration::from_secs(5);
/// The list lacks `-C`, because qsub leaves that option's value out of a filter's arguments.
const OPTIONS_WITH_VALUES: &str = "aAbcdDeFijJkKlLmMNopPqrStTuvwW";

#[derive(Debug, thiserror::Error)]
#[error("the script's first command is not within its first {LONGEST_HEADER} bytes")]
pub struct LongHeader;

/// The options of qsub that matter here. The last value of each option counts.
#[derive(Debug, Default, PartialEq)]
pub struct Options {
    pub queue: Option<String>,
    pub account: Option<String>,
    nodes: Option<String>,
    /// `-l gpus=` is another way to write `-l gres=gpus:`.
    gres: Option<String>,
    other: Option<String>,
    /// `-L`, which may be given several times.
    tasks_have_gpus: bool,
    /// `-C`
    has_own_prefix: bool,
}

impl Options {
    /// `prefix` marks a directive in `script`, unless qsub's `arguments` have `-C`.
    pub fn of_job(arguments: &[String], script: &str, prefix: &str) -> Result<Self, LongHeader> {
        let mut options = Self::default();
        options.read(arguments);
        if !options.has_own_prefix {
            directives(script, prefix)?.iter().for_each(|words| options.read(words));
            // The command line beats the directives.
            options.read(arguments);
        }
        Ok(options)
    }

    /// Reads the words as `getopt` does.
    fn read(&mut self, words: &[String]) {
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next().filter(|word| *word != "--") {
            let letters = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
            let letters = letters.unwrap_or_default();
            let valued = letters.find(|letter| OPTIONS_WITH_VALUES.contains(letter));
            self.has_own_prefix |= letters[..valued.unwrap_or(letters.len())].contains('C');
            if let Some(place) = valued {
                let (option, attached) = letters[place..].split_at(1);
                let value = Some(attached).filter(|value| !value.is_empty());
                self.take(option, value.or_else(|| words.next()).unwrap_or_default());
            }
        }
    }

    fn take(&mut self, option: &str, value: &str) {
        match option {
            "q" => self.queue = value.split('@').next().map(str::to_owned),
            "A" => self.account = Some(value.to_owned()),
            "L" => self.tasks_have_gpus |= torque::has_gpus(value),
            "l" => {
                for resource in split_unquoted(value, ',') {
                    match resource.split_once('=').map(|(name, value)| (name.trim(), value)) {
                        Some(("nodes", nodes)) => self.nodes = Some(nodes.trim().to_owned()),
                        Some(("gres", gres)) => self.gres = Some(gres.to_owned()),
                        Some(("gpus", gpus)) => self.gres = Some(format!("gpus:{}", gpus.trim())),
                        Some(("other", other)) => self.other = Some(other.to_owned()),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// `None` for a job without GPUs.
    pub fn requests(&self) -> Option<Vec<Source>> {
        let nodes = self.nodes.as_deref().unwrap_or_default();
        let gres = self.gres.as_deref().unwrap_or_default();
        (self.tasks_have_gpus || torque::asks_for_gpus(nodes, gres))
            .then(|| torque::requests(self.other.as_deref(), nodes, gres).0)
    }
}

/// Without the server's answer the job keeps no queue, so that any accepting queue is enough.
pub fn take_default_queue(job: &mut Submission, policy: &SitePolicy, config: &Config) {
    let (answers, _) =
        worker::run(Deadline::after(Instant::now(), SERVER_TIME), (), |(), answers| {
            let mut asked = Submission { queues: job.queues.clone(), ..Submission::default() };
            if queues::complete(&mut asked, policy, &config.table::<torque::Settings>().qstat())
                .is_ok()
            {
                answers.send(asked.queues);
            }
        });
    answers.into_iter().for_each(|queues| job.queues = queues);
}

/// The words of each directive before the script's first command.
fn directives(script: &str, prefix: &str) -> Result<Vec<Vec<String>>, LongHeader> {
    let end = (0..=LONGEST_HEADER.min(script.len())).rfind(|at| script.is_char_boundary(*at));
    let mut lines = script[..end.unwrap_or(0)].trim_start_matches('\u{feff}').lines();
    let mut found = Vec::new();
    while let Some(line) = lines.next() {
        let text = line.trim_start();
        if let Some(directive) = text.strip_prefix(prefix).filter(|_| !prefix.is_empty()) {
            let mut directive = directive.to_owned();
            while directive.ends_with('\\') {
                directive.pop();
                let Some(more) = lines.next() else { break };
                directive += more;
            }
            found.push(words(&directive));
        } else if !(text.is_empty() || text.starts_with('#') || line.starts_with(':')) {
            return Ok(found);
        }
    }
    if script.len() > LONGEST_HEADER { Err(LongHeader) } else { Ok(found) }
}

/// A directive's words up to a comment, without their quotes.
fn words(directive: &str) -> Vec<String> {
    let directive = directive.replace('\t', " ");
    let words = split_unquoted(&directive, ' ').into_iter().filter(|word| !word.is_empty());
    words
        .take_while(|word| !word.starts_with('#'))
        .map(|word| word.replace(['"', '\''], ""))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::request::Request;
    use crate::testing::arbitrary;

    fn options(script: &str) -> Options {
        Options::of_job(&[], script, "#PBS").unwrap()
    }

    #[test]
    fn options_read_back_however_they_are_laid_out() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let [queue, nodes, other] = [(); 3].map(|()| arbitrary::word(&mut random));
            let mut given = [
                format!("-q {queue}@head"),
                format!("-Vlwalltime=1,nodes={nodes}"),
                format!("-l \"other={other} x\""),
                "-N -lother=name".to_owned(),
            ];
            random.shuffle(&mut given);
            let between = random.choice([" ", "\t", " \\\n", " # -q x\n\n #PBS ", "\r\n#PBS "]);
            let script = format!(
                "\u{feff}#!/bin/sh\n#PBS {}\ndate\n#PBS -q late\n",
                given.join(between.unwrap())
            );
            let (queue, nodes, other) = (Some(queue), Some(nodes), Some(other + " x"));
            assert_eq!(options(&script), Options { queue, nodes, other, ..Options::default() });
        }
    }

    #[test]
    fn in_any_script_only_a_count_of_gpus_makes_a_request() {
        let pieces = "\n#PBS |-l |-L|-|-C|nodes=1|:gpus=|2|:shared|+|#|,other=|gpu_mode=|\\\n|\
            \n#PBS -l nodes=1:gpus=1";
        let pieces: Vec<&str> = pieces.split('|').collect();
        for script in arbitrary::texts(&pieces, 16) {
            if let Some(sources) = options(&script).requests() {
                assert!(script.contains("gpus="), "{script:?}");
                let mode = Request::read(&sources).ok().and_then(|request| request.mode);
                assert!(mode.is_none() || script.contains("shared") || script.contains("other"));
            }
        }
    }
}
