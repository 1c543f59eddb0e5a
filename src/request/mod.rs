//! The one grammar in which every scheduler's users ask for a GPU state.

use std::str::FromStr;

use crate::mode::{Mode, fold};
use crate::text;

/// The longest text that is read for a request.
const MOST_BYTES: usize = 64 * 1024;
const MODE_KEYS: [&str; 2] = ["gpu_mode", "gpu_cmode"];
const POWER_KEY: &str = "gpu_power";
const MPS_KEY: &str = "gpu_mps";
/// Typographic ones too: requests get pasted from web pages.
const QUOTES: [char; 6] = ['"', '\'', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'];

/// One place where a user may have written a request.
pub struct Source {
    /// What the user knows it as, such as `--comment`.
    name: &'static str,
    syntax: Syntax,
    text: String,
}

impl Source {
    pub fn new(name: &'static str, syntax: Syntax, text: impl Into<String>) -> Self {
        Self { name, syntax, text: text.into() }
    }

    /// For a place that holds a mode and nothing else, perhaps several times over.
    pub fn of_modes(name: &'static str, modes: &[&str]) -> Option<Self> {
        let mut modes = modes.to_vec();
        modes.dedup();
        (!modes.is_empty()).then(|| Self::new(name, Syntax::ModeWords, modes.join("\0")))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// A mode and nothing else, or several with a NUL between, which no user can write.
    ModeWords,
    /// Written for gpumode alone, so a word that means nothing is worth a mention.
    Request,
    /// `key=value` words among anything else, as in a comment.
    FreeText,
    /// An expression over node features, of which `gpu_shared` and its like are ours.
    Features,
}

#[derive(Debug, Default)]
pub struct Request {
    pub mode: Option<Mode>,
    /// What the user should know about the way they wrote it.
    pub notices: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {mistake}")]
pub struct BadRequest {
    place: &'static str,
    mistake: Mistake,
}

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("{} is not a GPU mode", text::quoted(.0))]
    UnknownMode(String),
    #[error("{} is not a setting that gpumode knows", text::quoted(.0))]
    UnknownKey(String),
    #[error("it asks for both {0} and {1}")]
    Contradiction(Mode, Mode),
    #[error("{0} is not offered")]
    NotOffered(&'static str),
    #[error("it is longer than {MOST_BYTES} bytes")]
    TooLong,
}

impl Request {
    /// Reads sources given strongest first. A mistake in any of them refuses the whole request.
    pub fn read(sources: &[Source]) -> Result<Self, BadRequest> {
        let mut request = Self::default();
        for source in sources {
            let found = Self::parse(source)
                .map_err(|mistake| BadRequest { place: source.name, mistake })?;
            request.mode = request.mode.or(found.mode);
            let notices = found.notices.iter().map(|notice| format!("{}: {notice}", source.name));
            request.notices.extend(notices);
        }
        Ok(request)
    }

    fn parse(source: &Source) -> Result<Self, Mistake> {
        if source.text.len() > MOST_BYTES {
            return Err(Mistake::TooLong);
        }
        let text = source.text.replace(QUOTES, " ");
        let mut request = Self::default();
        match source.syntax {
            Syntax::ModeWords => {
                text.split('\0').try_for_each(|word| request.ask_mode(word.trim()))?
            }
            Syntax::Request if Mode::from_str(&text).is_ok() => request.ask_mode(text.trim())?,
            Syntax::Request | Syntax::FreeText => request.read_words(&text, source.syntax)?,
            Syntax::Features => request.read_features(&text)?,
        }
        Ok(request)
    }

    fn read_words(&mut self, text: &str, syntax: Syntax) -> Result<(), Mistake> {
        let mut ignored = None;
        for clause in text.split([',', ';']) {
            let mut rest = clause.trim_start();
            while !rest.is_empty() {
                let (word, after_word) = first_word(rest);
                rest = match assignment(rest) {
                    Some((key, value, after_value)) if self.ask(&key, value)? => after_value,
                    Some((key, ..)) if syntax == Syntax::Request && key.starts_with("gpu_") => {
                        return Err(Mistake::UnknownKey(key));
                    }
                    other => {
                        let near_miss =
                            other.is_some_and(|(key, value, _)| resembles_ours(&key, value));
                        if near_miss || syntax == Syntax::Request {
                            ignored.get_or_insert(word);
                        }
                        after_word
                    }
                };
            }
        }
        self.notices.extend(ignored.map(|word| {
            format!("{} was ignored; a request looks like gpu_mode=shared", text::quoted(word))
        }));
        Ok(())
    }

    fn read_features(&mut self, expression: &str) -> Result<(), Mistake> {
        for feature in expression.split(|c: char| c.is_whitespace() || "&|,[]()*".contains(c)) {
            let feature = fold(feature);
            if let Some(mode) = Mode::ALL.into_iter().find(|mode| feature == format!("gpu_{mode}"))
            {
                self.choose(mode)?;
            }
        }
        Ok(())
    }

    /// Takes one `key=value`, and says whether the key was ours.
    fn ask(&mut self, key: &str, value: &str) -> Result<bool, Mistake> {
        match key {
            key if MODE_KEYS.contains(&key) => self.ask_mode(value)?,
            MPS_KEY if ["no", "off", "false", "0"].contains(&fold(value).as_str()) => {}
            // Ignoring these would run the job in a state that it did not ask for.
            MPS_KEY => return Err(Mistake::NotOffered(MPS_KEY)),
            POWER_KEY => return Err(Mistake::NotOffered(POWER_KEY)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn ask_mode(&mut self, word: &str) -> Result<(), Mistake> {
        const WITHDRAWN: &str =
            "exclusive_thread no longer exists in the driver, so it means exclusive";
        let mode = word.parse().map_err(|_| Mistake::UnknownMode(word.to_owned()))?;
        if Mode::is_withdrawn(word) && !self.notices.iter().any(|notice| notice == WITHDRAWN) {
            self.notices.push(WITHDRAWN.to_owned());
        }
        self.choose(mode)
    }

    fn choose(&mut self, mode: Mode) -> Result<(), Mistake> {
        match self.mode.replace(mode) {
            Some(earlier) if earlier != mode => Err(Mistake::Contradiction(earlier, mode)),
            _ => Ok(()),
        }
    }
}

/// The first word of a text that starts with one, and what follows it.
fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// The folded key, the value and what follows, if the text starts with `key = value`.
fn assignment(text: &str) -> Option<(String, &str, &str)> {
    let (key, rest) = text.split_at(text.find(|c: char| c == '=' || c.is_whitespace())?);
    let (value, rest) = first_word(rest.trim_start().strip_prefix('=')?.trim_start());
    // People copy the option's spelling, `--gpu_cmode=shared`, into a comment.
    Some((fold(key.trim_start_matches('-')), value, rest))
}

/// Whether this looks like a misspelt request. `gpu_model=a100` does not.
fn resembles_ours(key: &str, value: &str) -> bool {
    let is_punctuation = |c: char| !c.is_alphanumeric();
    let key = key.trim_matches(is_punctuation);
    let value = value.trim_matches(is_punctuation);
    value.starts_with(char::is_alphabetic)
        && Mode::from_str(value).is_ok()
        && MODE_KEYS.iter().any(|ours| strsim::osa_distance(ours, key) <= 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(syntax: Syntax, text: &str) -> Result<Request, String> {
        Request::read(&[Source { name: "here", syntax, text: text.to_owned() }])
            .map_err(|error| error.to_string())
    }

    #[test]
    fn every_spelling_of_a_request_reads_the_same() {
        for text in [
            "gpu_mode=shared",
            "GPU-CMODE = Default",
            "gpu_mode= 'normal'",
            "\"gpu_mode=0\"",
            "gpu_mode=\u{201c}shared\u{201d}",
            "--gpu_cmode=shared",
            "my run;gpu_mode=shared,x",
            "note= gpu_mode=shared",
            "first\r\ngpu_mode\t=\u{a0}shared\r\n",
            "gpu_mode=shared gpu_cmode=default gpu_mps=no",
        ] {
            let request = read(Syntax::FreeText, text).unwrap();
            assert_eq!((request.mode, request.notices), (Some(Mode::Shared), vec![]), "{text}");
        }
    }

    #[test]
    fn only_whole_words_count_in_free_text() {
        for text in [
            "lammps",
            "shared",
            "my_gpu_mode=shared",
            "gpu_model=a100",
            "gpu_node=3",
            "x=gpu_mode=shared",
            "testing gpu_mode today",
            "= == =x",
        ] {
            let request = read(Syntax::FreeText, text).unwrap();
            assert_eq!((request.mode, request.notices), (None, vec![]), "{text}");
        }
    }

    #[test]
    fn a_misspelt_key_in_free_text_is_pointed_out() {
        for text in ["gpumode=shared", "gpu_mdoe=exclusive", "(gpu_mode=shared)"] {
            let request = read(Syntax::FreeText, text).unwrap();
            assert_eq!(request.mode, None);
            assert!(request.notices[0].contains(&format!("\"{text}\" was ignored")));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("gpu_mode=sharde", "\"sharde\" is not a GPU mode"),
            ("gpu_mode=,shared", "\"\" is not a GPU mode"),
            ("gpu_mode=2 gpu_cmode=3", "it asks for both prohibited and exclusive"),
            ("gpu_mode=shared gpu_power=300", "gpu_power is not offered"),
            ("gpu_mps=yes", "gpu_mps is not offered"),
            (&"x".repeat(MOST_BYTES + 1), "it is longer than 65536 bytes"),
        ] {
            assert_eq!(read(Syntax::FreeText, text).unwrap_err(), format!("here: {cause}"));
        }
    }

    #[test]
    fn text_written_for_gpumode_is_read_more_closely() {
        assert_eq!(read(Syntax::Request, "Shared").unwrap().mode, Some(Mode::Shared));
        assert!(read(Syntax::Request, "gpu_mod=shared").unwrap_err().contains("not a setting"));
        assert!(read(Syntax::Request, "sharde").unwrap().notices[0].contains("was ignored"));
    }

    #[test]
    fn exclusive_thread_gives_exclusive_with_one_notice() {
        let request = read(Syntax::FreeText, "gpu_mode=Exclusive-Thread gpu_mode=1").unwrap();
        assert_eq!((request.mode, request.notices.len()), (Some(Mode::Exclusive), 1));
    }

    #[test]
    fn features_count_inside_an_expression_but_only_whole() {
        let mode = |text| read(Syntax::Features, text).unwrap().mode;
        assert_eq!(mode("[(a100|h100)*1&gpu_prohibited*2]"), Some(Mode::Prohibited));
        assert_eq!(mode("gpu_shared_fs&no_gpu_exclusive&gpu_0"), None);
    }
}
