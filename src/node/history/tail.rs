//! Reads what a node's history has gained since a position, wherever logrotate has put that since.

use std::fs::File;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{History, lines};
use crate::os::files::if_present;

/// A batch ends once it is this large, which bounds the memory that two years of history take.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// The end of a line. A file keeps its first line when it is renamed, copied or compressed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    first_line_checksum: u32,
    offset: u64,
}

pub struct Batch {
    /// Whole lines, each with its line break.
    pub text: Vec<u8>,
    pub end: Position,
    /// The history no longer has the position that was asked for, so it is read from its start.
    pub may_repeat: bool,
}

pub fn batches_after(
    history: &Path,
    start: Option<Position>,
    mut take: impl FnMut(Batch) -> io::Result<()>,
) -> io::Result<()> {
    let has_start = |file: &File| {
        start.is_some_and(|start| {
            checksum(file).is_ok_and(|it| it == Some(start.first_line_checksum))
        })
    };
    // Mostly the position is in the newest file, and then no copy need be opened.
    let files = match if_present(File::open(history))?.filter(has_start) {
        Some(newest) => vec![newest],
        None => History::of_node(history).into_files(),
    };
    let first = files.iter().rposition(has_start);
    for (place, file) in files.iter().enumerate().skip(first.unwrap_or(0)) {
        // A copy that gpumode cannot unpack must not keep the newer entries back.
        let Ok(Some(first_line_checksum)) = checksum(file) else { continue };
        let mut offset = start.filter(|_| first == Some(place)).map_or(0, |start| start.offset);
        let mut reader = read_from(file, offset)?;
        while let Some(text) = whole_lines(&mut reader) {
            offset += text.len() as u64;
            take(Batch {
                text,
                end: Position { first_line_checksum, offset },
                may_repeat: first.is_none(),
            })?;
        }
    }
    Ok(())
}

/// `None` for a file without a whole line.
fn checksum(mut file: &File) -> io::Result<Option<u32>> {
    let (mut line, mut sum) = (Vec::new(), flate2::Crc::new());
    file.rewind()?;
    lines::unpacked(file)?.take(BATCH_BYTES as u64).read_until(b'\n', &mut line)?;
    sum.update(&line);
    Ok(line.ends_with(b"\n").then(|| sum.sum()))
}

fn read_from(mut file: &File, offset: u64) -> io::Result<Box<dyn BufRead + '_>> {
    let mut start = [0; 2];
    file.rewind()?;
    file.read_exact(&mut start).or_else(|_| file.rewind())?;
    if start != lines::GZIP {
        file.seek(SeekFrom::Start(offset))?;
        return Ok(Box::new(io::BufReader::new(file)));
    }
    file.rewind()?;
    let mut reader = lines::unpacked(file)?;
    io::copy(&mut reader.by_ref().take(offset), &mut io::sink()).map(|_| reader)
}

/// A line that a hook is still writing is left for the next time. A damaged copy ends where it is damaged.
fn whole_lines(reader: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    let _ = reader.take(BATCH_BYTES as u64).read_to_end(&mut text);
    if text.len() == BATCH_BYTES {
        let _ = reader.read_until(b'\n', &mut text);
    }
    let length = text.iter().rposition(|byte| *byte == b'\n')? + 1;
    // What follows a part of a line is no line, so this batch is the last.
    if length < text.len() {
        let _ = io::copy(reader, &mut io::sink());
    }
    text.truncate(length);
    Some(text)
}
