//! Reads one record of the kernel's log, such as `4,812,9500,-;NVRM: Xid (PCI:0000:3b:00): 31, ...`.
//!
//! A user chooses the name of a process, which an Xid's text may have in its middle. So every text is
//! recognised by its start, and only the part after the name is read further.

use super::recovery_action::asks_for_reset;
use crate::gpu::PciId;
use crate::gpu::amd::CardEvent;
use crate::node::spool::{Logged, XidDetail};

/// A process can write to the log only with a facility above the kernel's, and so with a priority
/// of at least this.
const FIRST_USER_PRIORITY: u32 = 8;

/// Returns the record's number, and what it says if that matters.
pub fn parse(record: &[u8]) -> Option<(u64, Option<Logged>)> {
    let (header, text) = record.split_at(record.iter().position(|byte| *byte == b';')?);
    let mut header = std::str::from_utf8(header).ok()?.split(',');
    let (priority, sequence): (u32, u64) =
        (header.next()?.parse().ok()?, header.next()?.parse().ok()?);
    let starts: [&[u8]; 3] = [b";NVRM: ", b";nvidia-nvswitch", b";amdgpu "];
    let may_matter = starts.iter().any(|start| text.starts_with(start));
    if priority >= FIRST_USER_PRIORITY || !may_matter {
        return Some((sequence, None));
    }
    let text = String::from_utf8_lossy(&text[1..]);
    Some((sequence, [xid, dropout, fabric_error, amd_event].iter().find_map(|read| read(&text))))
}

fn xid(text: &str) -> Option<Logged> {
    let (place, rest) = text.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
    // Older drivers leave `PCI:` out. A MIG instance's numbers may follow the address.
    let address = place.strip_prefix("PCI:").unwrap_or(place).split(' ').next()?;
    let number = rest.split(',').next()?.trim_end().parse().ok()?;
    // The driver puts a comma and a space after the name, so the name is never in the last part.
    let drivers_words = rest.rsplit(", ").next()?;
    let detail = match number {
        144..=150 if drivers_words.split_whitespace().any(|word| word == "Fatal") => {
            XidDetail::Fatal
        }
        154 if actions_in(drivers_words).any(asks_for_reset) => XidDetail::AsksForReset,
        _ => XidDetail::None,
    };
    Some(Logged::Xid { pci: format!("{address}.0").parse().ok()?, number, detail })
}

/// Reads `GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)`.
fn actions_in(text: &str) -> impl Iterator<Item = u64> {
    text.split(' ').filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
}

/// The driver has three wordings for a card that has fallen off the bus, and one for a failed start.
fn dropout(text: &str) -> Option<Logged> {
    let starts = ["NVRM: GPU at ", "NVRM: GPU ", "NVRM: The NVIDIA GPU "];
    let rest = starts.into_iter().find_map(|start| text.strip_prefix(start))?;
    let (address, rest) = rest.split_once([' ', '\\'])?;
    let pci: PciId = address.trim_end_matches(':').parse().ok()?;
    (rest.contains("fallen off the bus") || rest.starts_with("RmInitAdapter failed"))
        .then_some(Logged::Dropout(pci))
}

fn amd_event(text: &str) -> Option<Logged> {
    CardEvent::in_line(text).map(|(pci, event)| Logged::OfAmdgpu(pci, event))
}

fn fabric_error(text: &str) -> Option<Logged> {
    if text.starts_with("NVRM: knvlink") && text.contains("postRxDetLinkMask failed") {
        return Some(Logged::LinkDetectionFailure);
    }
    let (_, rest) = text.strip_prefix("nvidia-nvswitch")?.split_once(": SXid (")?;
    (rest.split(", ").nth(1)? == "Fatal").then_some(Logged::FatalSwitchError)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::arbitrary;

    const HOSTILE: [&str; 9] = [
        " Fatal ",
        ", ",
        " to 0x1 ",
        "x): 79, y",
        ";NVRM: Xid (PCI:0000:01:00): 79, ",
        "4,9,9,-;",
        "): ",
        "79",
        ",",
    ];

    #[test]
    fn no_process_name_changes_the_card_the_number_or_the_detail() {
        let mut random = fastrand::Rng::with_seed(31);
        for name in arbitrary::texts(&HOSTILE, 6) {
            let (sequence, bus, number) = (random.u64(..), random.u8(..), random.u32(140..160));
            let prefix = random.choice(["PCI:", ""]).unwrap();
            let instance = random.choice(["", " GPU-I:01", " GPU-I:01 GPU-CI:02"]).unwrap();
            let record = format!(
                "{},{sequence},77,-;NVRM: Xid ({prefix}0000:{bus:02x}:00{instance}): {number}, pid=7, name={name}, fault\n",
                random.u32(..8)
            );
            let pci = format!("0000:{bus:02x}:00.0").parse().unwrap();
            let xid = Logged::Xid { pci, number, detail: XidDetail::None };
            assert_eq!(parse(record.as_bytes()), Some((sequence, Some(xid))), "{record:?}");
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
                assert_eq!(parse(record.as_bytes()).and_then(|(_, said)| said), None, "{record:?}");
            }
        }
    }
}
