//! Finds the copies that logrotate has made of the history, by their names.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

const COMPRESSIONS: [&str; 4] = [".gz", ".xz", ".zst", ".bz2"];
const SEPARATORS: [char; 3] = ['.', '-', '_'];
/// `202612` is the shortest date. Anything shorter is a copy's number.
const FEWEST_DATE_DIGITS: usize = 6;

/// The older of two copies with the same kind of name sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Number(Reverse<u32>),
    /// The digits of the date.
    Date(String),
}

#[derive(Default)]
pub struct Copies {
    /// Oldest first, as far as the names tell.
    pub rotated: Vec<PathBuf>,
    /// Files such as `history.jsonl.bak`, which may repeat the entries of the others.
    pub unrecognised: Vec<PathBuf>,
}

pub fn beside(history: &Path) -> Copies {
    let own = history.file_name().unwrap_or_default().to_string_lossy();
    let folder = history.parent().and_then(|folder| fs::read_dir(folder).ok());
    let (mut copies, mut rotated) = (Copies::default(), Vec::new());
    for file in folder.into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let plain = COMPRESSIONS.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
        match age(plain, &own) {
            Some(age) => rotated.push((age, plain.to_owned(), file.path())),
            None if name.strip_prefix(&*own).is_some_and(|rest| rest.starts_with(SEPARATORS)) => {
                copies.unrecognised.push(file.path());
            }
            None => {}
        }
    }
    rotated.sort();
    // While a file is being compressed it is there twice, and the plain copy is whole.
    rotated.dedup_by(|a, b| a.1 == b.1);
    copies.rotated = rotated.into_iter().map(|(.., path)| path).collect();
    copies.unrecognised.sort();
    copies
}

/// logrotate puts a number or a date at the end of the name. With its `extension` option, it puts
/// them before `.jsonl`.
fn age(name: &str, own: &str) -> Option<Age> {
    let before_extension = || {
        let (stem, extension) = own.split_at(own.rfind('.')?);
        name.strip_prefix(stem)?.strip_suffix(extension)
    };
    let mark = before_extension().or_else(|| name.strip_prefix(own))?;
    let is_stamp = |c: char| c.is_ascii_digit() || SEPARATORS.contains(&c) || "T:".contains(c);
    let digits = String::from_iter(mark.chars().filter(char::is_ascii_digit));
    if digits.len() >= FEWEST_DATE_DIGITS {
        return mark.chars().all(is_stamp).then_some(Age::Date(digits));
    }
    // In a shared folder, `n1-2.jsonl` is another node's history and no copy of `n1.jsonl`.
    Some(Age::Number(Reverse(mark.strip_prefix('.')?.parse().ok()?)))
}
