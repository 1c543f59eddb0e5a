//! Reads the history and its rotated copies, oldest first, a line at a time.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::entry::{Entry, VERSION};
use crate::os::files::if_present;

/// This limit is far above any line that gpumode writes.
const LONGEST_LINE: u64 = 64 * 1024;

/// What could not be shown.
#[derive(Default)]
pub struct Skipped {
    /// The number of lines that are torn, or of a newer format.
    pub lines: u64,
    pub files: Vec<(PathBuf, io::Error)>,
}

/// `visit` is given each entry, and its line as it stands in the file.
pub fn read(path: &Path, mut visit: impl FnMut(&Entry, &[u8]) -> ControlFlow<()>) -> Skipped {
    let mut skipped = Skipped::default();
    // All files are opened first, so that a rotation meanwhile neither hides nor repeats one.
    let opened: Vec<_> =
        files(path).into_iter().map(|path| (if_present(File::open(&path)), path)).collect();
    for (file, path) in opened {
        let lines = |file| read_lines(decoded(file, &path)?, &mut visit, &mut skipped.lines);
        match file.and_then(|file| file.map(lines).transpose()) {
            Ok(Some(ControlFlow::Break(()))) => break,
            Ok(_) => {}
            Err(error) => skipped.files.push((path, error)),
        }
    }
    skipped
}

/// logrotate adds `.1` or `-20261225`, and then perhaps `.gz`.
fn files(path: &Path) -> Vec<PathBuf> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let age = |file: &Path| {
        let suffix = file.file_name()?.to_str()?.strip_prefix(&*name)?;
        let stamp = suffix.split('.').find(|part| !part.is_empty())?;
        match suffix.chars().next()? {
            '.' => Some((std::cmp::Reverse(stamp.parse::<u32>().ok()?), String::new())),
            '-' => Some((std::cmp::Reverse(0), stamp.to_owned())),
            _ => None,
        }
    };
    let beside =
        path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    let mut rotated: Vec<_> =
        beside.filter_map(|file| Some((age(&file.path())?, file.path()))).collect();
    rotated.sort();
    // While a file is being compressed it is there twice, and the plain copy is whole.
    rotated.dedup_by(|a, b| a.0 == b.0);
    rotated.into_iter().map(|(_, file)| file).chain([path.to_owned()]).collect()
}

fn decoded(file: File, path: &Path) -> io::Result<Box<dyn BufRead>> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("gz") => Ok(Box::new(BufReader::new(MultiGzDecoder::new(file)))),
        Some("xz" | "zst" | "bz2") => Err(io::Error::other("only gzip is understood; unpack it")),
        _ => Ok(Box::new(BufReader::new(file))),
    }
}

fn read_lines(
    mut file: Box<dyn BufRead>,
    visit: &mut impl FnMut(&Entry, &[u8]) -> ControlFlow<()>,
    skipped: &mut u64,
) -> io::Result<ControlFlow<()>> {
    let mut line = Vec::new();
    loop {
        line.clear();
        match (&mut file).take(LONGEST_LINE).read_until(b'\n', &mut line)? {
            0 => return Ok(ControlFlow::Continue(())),
            _ if line.ends_with(b"\n") => {}
            _ => drop(file.skip_until(b'\n')?),
        }
        let text = line.trim_ascii();
        match serde_json::from_slice::<Entry>(text) {
            Ok(entry) if entry.version <= VERSION => {
                if visit(&entry, text).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            _ => *skipped += u64::from(!text.is_empty()),
        }
    }
}
