//! The lines that Grid Engine sends a JSV.
//!
//! It copies a job's arguments and the names of its variables into them as they are, newlines
//! included. So any line may be the user's, and one that means nothing is no error.

use std::collections::BTreeMap;

use crate::os::text::split_unquoted;
use crate::scheduler::gridengine::requests::Pairs;

/// The most bytes in all the lines of one job.
pub const MOST_BYTES: usize = 16 * 1024 * 1024;
/// A newline in one of these lists would hide the rest of the list.
const LISTS: [&str; 7] =
    ["l_hard", "l_soft", "q_hard", "masterq", MASTER_LIST, SLAVE_LIST, "slave_q_hard"];
// Open Cluster Scheduler's requests for the first task alone, and for the others.
pub const MASTER_LIST: &str = "master_l_hard";
pub const SLAVE_LIST: &str = "slave_l_hard";

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error(
        "a newline in the job's options or arguments garbles its description; put that text in a script"
    )]
    Imitation,
    #[error("the job's description is longer than {MOST_BYTES} bytes")]
    TooLong,
}

#[derive(Debug, Default)]
pub struct Described {
    parameters: BTreeMap<String, String>,
    variables: Vec<(String, String)>,
    pub flaw: Option<Flaw>,
    bytes: usize,
    follows_list: bool,
}

impl Described {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The bytes in all the job's lines.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn is_at_server(&self) -> bool {
        self.parameter("CONTEXT") == Some("server")
    }

    /// Splits a list as the qmaster does.
    pub fn items(&self, name: &str) -> impl Iterator<Item = &str> {
        let list = self.parameter(name).unwrap_or_default();
        list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
    }

    pub fn resources(&self, name: &str) -> Pairs<'_> {
        self.items(name).map(|item| item.split_once('=').unwrap_or((item, "TRUE"))).collect()
    }

    pub fn context(&self) -> Pairs<'_> {
        let items = split_unquoted(self.parameter("ac").unwrap_or_default(), ',');
        items.into_iter().filter_map(|item| item.split_once('=')).collect()
    }

    pub fn variables(&self) -> Pairs<'_> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
    }

    fn add(&mut self, line: &str) {
        let follows_list = std::mem::take(&mut self.follows_list);
        if let Some(rest) = line.strip_prefix("PARAM ") {
            let (name, value) = rest.split_once(' ').unwrap_or((rest, ""));
            // Open Cluster Scheduler sends these lists twice, under a new name and the old one.
            let name = match name {
                "master_q_hard" => "masterq",
                name => name.strip_prefix("global_").unwrap_or(name),
            };
            self.follows_list = LISTS.contains(&name);
            // Grid Engine names each parameter once.
            let earlier = self.parameters.insert(name.to_owned(), value.to_owned());
            if earlier.is_some_and(|earlier| earlier != value) {
                self.flaw = Some(Flaw::Imitation);
            }
        } else if let Some(rest) = line.strip_prefix("ENV ADD ") {
            let (name, value) = rest.split_once(' ').unwrap_or((rest, ""));
            // Only values come escaped. In a request, an escape can only stand for white space.
            let value = value.replace("\\n", " ").replace("\\r", " ").replace("\\t", " ");
            self.variables.push((name.to_owned(), value));
        } else if follows_list {
            self.flaw = Some(Flaw::Imitation);
        }
    }
}

#[derive(Debug)]
pub enum Step {
    Listen,
    Start,
    Verify(Described),
    Quit,
}

/// Holds the job that is being described, if there is one.
#[derive(Default)]
pub struct Conversation(Option<Described>);

impl Conversation {
    pub fn hear(&mut self, line: &str) -> Step {
        let bytes = line.len() + 1;
        match (line.strip_suffix('\r').unwrap_or(line), &mut self.0) {
            ("START", None) => Step::Start,
            ("QUIT", None) => Step::Quit,
            (_, None) => Step::Listen,
            ("BEGIN", job) => job.take().map_or(Step::Listen, Step::Verify),
            (line, Some(job)) => {
                job.bytes = job.bytes.saturating_add(bytes);
                if job.bytes > MOST_BYTES {
                    job.flaw = Some(Flaw::TooLong);
                } else {
                    job.add(line);
                }
                Step::Listen
            }
        }
    }

    /// Takes up a [`Step::Start`], and returns the answer to it.
    pub fn start(&mut self) -> Vec<String> {
        self.0 = Some(Described::default());
        vec!["SEND ENV".to_owned(), "STARTED".to_owned()]
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::arbitrary;
    use crate::testing::fuzz::described_jobs as jobs;

    #[test]
    fn a_description_reads_back_with_either_line_ending() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let [a, b, c] = [(); 3].map(|()| arbitrary::word(&mut random));
            let text = format!(
                "START\nPARAM CMDARG0 {a}\nQUIT\nPARAM ac {a}={b},x=\"y,z=1\"\n\
                 PARAM l_hard {a}={c},{b}\nENV ADD {c} {a} {b}\nBEGIN\n"
            );
            let job = jobs(&text.replace('\n', random.choice(["\n", "\r\n"]).unwrap())).remove(0);
            assert_eq!(job.resources("l_hard"), [(&*a, &*c), (&*b, "TRUE")]);
            assert_eq!(job.context(), [(&*a, &*b), ("x", "\"y,z=1\"")]);
            assert_eq!((job.variables(), job.flaw), (vec![(&*c, &*format!("{a} {b}"))], None));
        }
    }

    #[test]
    fn no_argument_changes_who_submits_or_what_they_ask_for() {
        let pieces = ["\nPARAM ", "USER ", "l_hard ", "gpu=4", "root", "\nSTART\n", "\nENV ADD "];
        for argument in arbitrary::texts(&pieces, 8) {
            let text = format!(
                "START\nPARAM USER alice\nPARAM CMDARG0 {argument}\nPARAM l_hard gpu=1\nBEGIN"
            );
            let [job] = &jobs(&text)[..] else { panic!("{argument:?}") };
            let read = (job.parameter("USER"), job.resources("l_hard"));
            assert!(job.flaw.is_some() || read == (Some("alice"), vec![("gpu", "1")]));
        }
    }
}
