//! The one grammar in which every scheduler's users ask for a GPU state.

mod near_miss;

use std::fmt;
use std::str::FromStr;

use near_miss::{NearMiss, nearest_key};

use crate::gpu::Mode;
use crate::os::text::{self, fold};
use crate::setting::{BadCap, Cap, Key};

/// The longest text that is read for a request.
const MOST_BYTES: usize = 64 * 1024;
/// Typographic quotes count too, since requests get pasted from web pages.
const QUOTES: [char; 6] = ['"', '\'', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'];

/// One place where a user may have written a request.
#[derive(Clone)]
pub struct Source {
    /// The user's name for the place, such as `--comment`.
    name: String,
    syntax: Syntax,
    text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, syntax: Syntax, text: impl Into<String>) -> Self {
        Self { name: name.into(), syntax, text: text.into() }
    }

    /// A place that holds only one key's value, perhaps several times over.
    pub fn of_values(name: impl Into<String>, key: Key, values: &[&str]) -> Option<Self> {
        let mut values = values.to_vec();
        values.dedup();
        (!values.is_empty()).then(|| Self::new(name, Syntax::Values(key), values.join("\0")))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// A value and nothing else, or several with a NUL between, which no user can write.
    Values(Key),
    /// Text for gpumode alone, in which a word that means nothing is worth a notice.
    Request,
    /// `key=value` words among anything else, as in a comment.
    FreeText,
    /// An expression over node features, in which a feature such as `gpu_shared` asks for a mode.
    Features,
    /// One `name=value` whose name is no key. It asks for nothing, but may be a misspelt request.
    Unrelated,
}

#[derive(Debug, Default)]
pub struct Request {
    pub mode: Option<Mode>,
    pub power: Option<Cap>,
    pub mps: Option<bool>,
    /// What the user should know about the spelling of the request.
    pub notices: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {mistake}")]
pub struct BadRequest {
    place: String,
    mistake: Mistake,
}

#[derive(Debug, thiserror::Error)]
enum Mistake {
    #[error("{} is not a GPU mode", text::quoted(.0))]
    UnknownMode(String),
    #[error("{} is not a setting that gpumode knows (the nearest is {})", text::quoted(.0), .1.name())]
    UnknownKey(String, Key),
    #[error(transparent)]
    BadCap(#[from] BadCap),
    #[error("{} is neither yes nor no", text::quoted(.0))]
    NotYesOrNo(String),
    #[error("it asks for both {1} and {2}")]
    Contradiction(Key, String, String),
    #[error("it is longer than {MOST_BYTES} bytes")]
    TooLong,
}

impl BadRequest {
    /// What the user was trying to ask for.
    pub fn key(&self) -> Key {
        match self.mistake {
            Mistake::BadCap(_) => Key::Power,
            Mistake::NotYesOrNo(_) => Key::Mps,
            Mistake::Contradiction(key, ..) | Mistake::UnknownKey(_, key) => key,
            Mistake::UnknownMode(_) | Mistake::TooLong => Key::Mode,
        }
    }
}

impl Request {
    pub fn has(&self, key: Key) -> bool {
        match key {
            Key::Mode => self.mode.is_some(),
            Key::Power => self.power.is_some(),
            Key::Mps => self.mps == Some(true),
        }
    }

    pub fn is_empty(&self) -> bool {
        !Key::ALL.into_iter().any(|key| self.has(key))
    }

    /// Reads sources given strongest first. A mistake in any of them refuses the whole request.
    pub fn read(sources: &[Source]) -> Result<Self, BadRequest> {
        let mut request = Self::default();
        for source in sources {
            let Self { mode, power, mps, notices } = Self::parse(source)
                .map_err(|mistake| BadRequest { place: source.name.clone(), mistake })?;
            request.mode = request.mode.or(mode);
            request.power = request.power.or(power);
            request.mps = request.mps.or(mps);
            let notices = notices.iter().map(|notice| format!("{}: {notice}", source.name));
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
            Syntax::Values(key) => {
                text.split('\0').try_for_each(|value| request.ask(key, value.trim()))?
            }
            Syntax::Request if Mode::from_str(&text).is_ok() => request.ask_mode(text.trim())?,
            Syntax::Request | Syntax::FreeText => request.read_words(&text, source.syntax)?,
            Syntax::Features => request.read_features(&text)?,
            Syntax::Unrelated => {
                request.notices.extend(NearMiss::find(&text).as_ref().map(NearMiss::notice))
            }
        }
        Ok(request)
    }

    fn read_words(&mut self, text: &str, syntax: Syntax) -> Result<(), Mistake> {
        let (mut ignored, mut near_misses) = (None, Vec::<NearMiss>::new());
        for clause in text.split([',', ';']) {
            let mut rest = clause.trim_start();
            while !rest.is_empty() {
                let (word, after_word) = first_word(rest);
                rest = match assignment(rest) {
                    Some((key, value, after_value)) if self.ask_if_known(&key, value)? => {
                        after_value
                    }
                    Some((key, ..)) if syntax == Syntax::Request && key.starts_with("gpu_") => {
                        let meant = nearest_key(&key);
                        return Err(Mistake::UnknownKey(key, meant));
                    }
                    _ => {
                        match NearMiss::find(rest).or_else(|| NearMiss::inside(word)) {
                            Some(miss) if near_misses.iter().any(|seen| seen.key == miss.key) => {}
                            Some(miss) => near_misses.push(miss),
                            None if syntax == Syntax::Request => ignored = ignored.or(Some(word)),
                            None => {}
                        }
                        after_word
                    }
                };
            }
        }
        self.notices.extend(near_misses.iter().map(NearMiss::notice));
        self.notices.extend(ignored.filter(|_| near_misses.is_empty()).map(|word| {
            format!("{} was ignored; a request looks like gpu_mode=shared", text::quoted(word))
        }));
        Ok(())
    }

    fn read_features(&mut self, expression: &str) -> Result<(), Mistake> {
        for feature in expression.split(|c: char| c.is_whitespace() || "&|,[]()*".contains(c)) {
            let feature = fold(feature);
            if let Some(mode) = Mode::ALL.into_iter().find(|mode| feature == format!("gpu_{mode}"))
            {
                choose(Key::Mode, &mut self.mode, mode)?;
            }
        }
        Ok(())
    }

    /// Takes one `key=value`, and returns whether gpumode knows the key.
    fn ask_if_known(&mut self, key: &str, value: &str) -> Result<bool, Mistake> {
        Key::of(key).map_or(Ok(false), |key| self.ask(key, value).map(|()| true))
    }

    fn ask(&mut self, key: Key, value: &str) -> Result<(), Mistake> {
        match key {
            Key::Mode => self.ask_mode(value),
            Key::Power => choose(key, &mut self.power, value.parse()?),
            Key::Mps => {
                let is_on =
                    yes_or_no(value).ok_or_else(|| Mistake::NotYesOrNo(value.to_owned()))?;
                choose(key, &mut self.mps, is_on)
            }
        }
    }

    fn ask_mode(&mut self, word: &str) -> Result<(), Mistake> {
        let mode = word.parse().map_err(|_| Mistake::UnknownMode(word.to_owned()))?;
        if Mode::is_withdrawn(word) && !self.notices.iter().any(|notice| notice == Mode::WITHDRAWN)
        {
            self.notices.push(Mode::WITHDRAWN.to_owned());
        }
        choose(Key::Mode, &mut self.mode, mode)
    }
}

/// Writes the request in the grammar that reads it, without spaces.
impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, power, mps, notices: _ } = self;
        let words = Key::ALL.map(|key| match key {
            Key::Mode => mode.map(|mode| format!("gpu_mode={mode}")),
            Key::Power => power.map(|cap| format!("gpu_power={cap}")),
            Key::Mps => mps.map(|mps| format!("gpu_mps={mps}")),
        });
        formatter.write_str(&Vec::from_iter(words.into_iter().flatten()).join(";"))
    }
}

fn choose<T: Copy + PartialEq + ToString>(
    key: Key,
    chosen: &mut Option<T>,
    value: T,
) -> Result<(), Mistake> {
    match chosen.replace(value) {
        Some(earlier) if earlier != value => {
            Err(Mistake::Contradiction(key, earlier.to_string(), value.to_string()))
        }
        _ => Ok(()),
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

fn yes_or_no(word: &str) -> Option<bool> {
    match fold(word).as_str() {
        "yes" | "on" | "true" | "1" => Some(true),
        "no" | "off" | "false" | "0" => Some(false),
        _ => None,
    }
}
