//! Reads one file of the history, plain or gzipped, a line at a time.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

/// This limit is far above any line that gpumode writes.
const LONGEST_LINE: u64 = 64 * 1024;
const BUFFER_BYTES: usize = 64 * 1024;
pub const GZIP: [u8; 2] = [0x1f, 0x8b];
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Lines<'a> {
    file: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
}

impl<'a> Lines<'a> {
    pub fn of(file: impl Read + 'a) -> io::Result<Self> {
        Ok(Self { file: unpacked(file)?, line: Vec::new() })
    }

    /// Returns the next line without the space around it. A line past the limit is cut.
    pub fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        if (&mut self.file).take(LONGEST_LINE).read_until(b'\n', &mut self.line)? == 0 {
            return Ok(None);
        }
        if !self.line.ends_with(b"\n") {
            self.file.skip_until(b'\n')?;
        }
        Ok(Some(self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii()))
    }
}

/// Goes by the file's first bytes, since a pipe has no telling name.
pub fn unpacked<'a>(file: impl Read + 'a) -> io::Result<Box<dyn BufRead + 'a>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    match file.fill_buf()? {
        start if start.starts_with(&GZIP) => {
            Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(file))))
        }
        // xz, zstd and bzip2.
        [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, ..] | [b'B', b'Z', b'h', ..] => {
            Err(io::Error::other("only gzip is understood; unpack it"))
        }
        _ => Ok(Box::new(file)),
    }
}
