//! Reads the Xids in the kernel's log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::fcntl::OFlag;

use crate::gpu::PciId;
use crate::node::spool::{CardXids, Spool, SpoolError, Xid};
use crate::os::trust;

/// This is far more than a kernel keeps.
const MOST_BYTES: u64 = 256 * 1024 * 1024;
const LONGEST_RECORD: u64 = 8192;
/// A process can write to the log only with a facility above the kernel's, and so with a priority
/// of at least this.
const FIRST_USER_PRIORITY: u32 = 8;

/// The kernel's log, which one run reads once, and the spool that remembers the log's Xids.
pub struct KernelLog<'a> {
    pub path: Option<PathBuf>,
    spool: &'a Spool,
    xids: OnceLock<Option<Vec<Xid>>>,
}

impl<'a> KernelLog<'a> {
    pub fn new(path: Option<PathBuf>, spool: &'a Spool) -> Self {
        Self { path, spool, xids: OnceLock::new() }
    }

    /// A log that cannot be read has no Xids. `doctor` reports such a log.
    pub fn xids(&self) -> &[Xid] {
        self.xids_if_readable().unwrap_or_default()
    }

    /// How often a card has had each Xid since the boot. `None` if the log cannot be read.
    pub fn counts(&self, boot_id: &str, pci: PciId) -> Option<BTreeMap<u32, u64>> {
        self.xids_if_readable()?;
        Some(self.peek(boot_id).remove(&pci).unwrap_or_default().since_boot)
    }

    fn xids_if_readable(&self) -> Option<&[Xid]> {
        self.xids.get_or_init(|| read(self.path.as_ref()?).ok()).as_deref()
    }

    /// Returns each card's Xids, from the spool and the log, and writes nothing.
    pub fn peek(&self, boot_id: &str) -> BTreeMap<PciId, CardXids> {
        self.spool.xids(boot_id, self.xids()).cards
    }

    /// See [`Spool::update_xids`].
    pub fn update(
        &self,
        boot_id: &str,
        pci: PciId,
        change: fn(&mut CardXids),
    ) -> Result<CardXids, SpoolError> {
        self.spool.update_xids(boot_id, self.xids(), pci, change)
    }
}

/// Every Xid that the log still has, in order. `path` is /dev/kmsg, or a file of the same records.
pub fn read(path: &Path) -> io::Result<Vec<Xid>> {
    trust::check_path(path).map_err(io::Error::other)?;
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    let mut log = BufReader::with_capacity(64 * 1024, file.take(MOST_BYTES));
    let (mut xids, mut line, mut is_start) = (Vec::new(), Vec::new(), true);
    loop {
        line.clear();
        match log.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(xids),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(xids),
            // The kernel has overwritten some records, and goes on with the oldest that it has.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
            read => read?,
        };
        // A piece of an overlong line is no record, and nor is a line that is still being written.
        let is_whole = line.ends_with(b"\n");
        xids.extend((is_start && is_whole).then(|| parse(&line)).flatten());
        is_start = is_whole;
    }
}

/// Reads a record such as `4,812,9500,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=a.out, ...`.
///
/// A user chooses the name. So the text is read from its start up to the first number, and the rest
/// is never searched.
pub fn parse(record: &[u8]) -> Option<Xid> {
    let (header, text) = record.split_at(record.iter().position(|byte| *byte == b';')?);
    let text = String::from_utf8_lossy(text.strip_prefix(b";NVRM: Xid (")?);
    let mut header = std::str::from_utf8(header).ok()?.split(',');
    header.next()?.parse().ok().filter(|priority: &u32| *priority < FIRST_USER_PRIORITY)?;
    let sequence = header.next()?.parse().ok()?;

    let (place, rest) = text.split_once("): ")?;
    // Older drivers leave `PCI:` out. A MIG instance's numbers may follow the address.
    let address = place.strip_prefix("PCI:").unwrap_or(place).split(' ').next()?;
    let number = rest.split(',').next()?.trim_end().parse().ok()?;
    Some(Xid { sequence, pci: format!("{address}.0").parse().ok()?, number })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::arbitrary;

    const HOSTILE: [&str; 6] =
        ["x): 79, y", ";NVRM: Xid (PCI:0000:01:00): 79, ", "4,9,9,-;", "): ", "79", ","];

    #[test]
    fn no_process_name_changes_the_card_or_the_number() {
        let mut random = fastrand::Rng::with_seed(31);
        for name in arbitrary::texts(&HOSTILE, 6) {
            let (sequence, bus, number) = (random.u64(..), random.u8(..), random.u32(..200));
            let prefix = random.choice(["PCI:", ""]).unwrap();
            let instance = random.choice(["", " GPU-I:01", " GPU-I:01 GPU-CI:02"]).unwrap();
            let record = format!(
                "{},{sequence},77,-;NVRM: Xid ({prefix}0000:{bus:02x}:00{instance}): {number}, pid=7, name={name}, fault\n",
                random.u32(..8)
            );
            let pci = format!("0000:{bus:02x}:00.0").parse().unwrap();
            assert_eq!(parse(record.as_bytes()), Some(Xid { sequence, pci, number }), "{record:?}");
        }
    }

    #[test]
    fn no_record_of_a_process_or_of_another_driver_is_an_xid() {
        let mut random = fastrand::Rng::with_seed(79);
        for text in arbitrary::texts(&HOSTILE, 6) {
            let forged =
                format!("{},1,1,-;NVRM: Xid (PCI:0000:3b:00): 79, {text}", random.u32(8..2048));
            let quoted = format!("6,1,1,-;a.out{text}NVRM: Xid (PCI:0000:3b:00): 79, segfault");
            let continued = format!(" NAME={text}");
            for record in [forged, quoted, continued] {
                assert_eq!(parse(record.as_bytes()), None, "{record:?}");
            }
        }
    }
}
