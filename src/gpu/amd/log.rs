//! Reads what amdgpu writes to the kernel's log. No I/O.
//!
//! Some lines have the name of a process, which a user chooses. So each line is recognised by its start.

use crate::gpu::PciId;

/// Something that has happened to a card. The spool counts it as it does an Xid, under a number that no
/// Xid has. The numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CardEvent {
    Reset = 1_000_001,
    FailedReset,
    LossFromBus,
    FailedStart,
    Hang,
    UncorrectedError,
    WornMemory,
    PageFault,
}

impl CardEvent {
    const ALL: [Self; 8] = [
        Self::Reset,
        Self::FailedReset,
        Self::LossFromBus,
        Self::FailedStart,
        Self::Hang,
        Self::UncorrectedError,
        Self::WornMemory,
        Self::PageFault,
    ];

    /// The event's name, and what it means to a job's owner.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Reset => ("a reset", "which ends every program on the card"),
            Self::FailedReset => ("a failed reset", "the driver could not start it again"),
            Self::LossFromBus => ("a loss of its link", "it has fallen off the bus"),
            Self::FailedStart => ("a failed start", "the driver could not set it up"),
            Self::Hang => ("a hang", "a program's work did not end or give way in time"),
            Self::UncorrectedError => ("an uncorrected error", "a fault of its hardware"),
            Self::WornMemory => ("a warning of worn memory", "it has too many bad pages"),
            Self::PageFault => ("a page fault", "a program used an address that it may not"),
        }
    }

    pub fn with_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|event| *event as u32 == number)
    }

    /// Reads a line such as `amdgpu 0000:03:00.0: amdgpu: GPU reset(1) succeeded!`.
    pub fn in_line(line: &str) -> Option<(PciId, Self)> {
        let (address, text) = line.strip_prefix("amdgpu ")?.split_once(": ")?;
        let text = text.strip_prefix("amdgpu: ").unwrap_or(text);
        // The lines about one error may all start with its number, such as `{12}`.
        let text = after(text, "{#}").map_or(text, str::trim_start);
        let text = ["socket: #, die: #, ", "XCC #: "]
            .iter()
            .find_map(|it| after(text, it))
            .unwrap_or(text);
        let (event, _) = WORDINGS.iter().find(|(_, start)| after(text, start).is_some())?;
        Some((address.parse().ok()?, *event))
    }
}

/// `#` stands for a number, `+` for a number above 0, and `*` for a word.
///
/// A count of uncorrected errors without the word "new" is a total. Older kernels log it again whenever
/// anyone reads the card's counts, so it is no event.
const WORDINGS: [(CardEvent, &str); 19] = [
    (CardEvent::Reset, "GPU reset(#) succeeded"),
    (CardEvent::FailedReset, "GPU reset(#) failed"),
    (CardEvent::FailedReset, "GPU reset end with ret = -"),
    (CardEvent::FailedReset, "GPU Recovery Failed: "),
    (CardEvent::LossFromBus, "device lost from bus"),
    (CardEvent::FailedStart, "Fatal error during GPU init"),
    (CardEvent::Hang, "ring * timeout, signaled seq="),
    (CardEvent::Hang, "Queue preemption failed for queue with doorbell_id"),
    (CardEvent::UncorrectedError, "+ new uncorrectable hardware errors detected"),
    (CardEvent::UncorrectedError, "* hardware error(ERREVENT_ATHUB_INTERRUPT) detected"),
    (CardEvent::UncorrectedError, "RAS poison consumption"),
    (CardEvent::UncorrectedError, "* RAS poison consumption is issued"),
    (CardEvent::UncorrectedError, "GPU reset for * RAS poison consumption is issued"),
    (CardEvent::UncorrectedError, "poison is consumed by "),
    (CardEvent::WornMemory, "Saved bad pages # reaches threshold value"),
    (CardEvent::WornMemory, "RAS records:# exceed threshold"),
    (CardEvent::PageFault, "[* page fault (src_id:"),
    (CardEvent::PageFault, "[* retry page fault (src_id:"),
    (CardEvent::PageFault, "[* no-retry page fault (src_id:"),
];

/// Returns the rest of a text that starts as `wording` says.
fn after<'t>(text: &'t str, wording: &str) -> Option<&'t str> {
    let skip = |text: &'t str, is_skipped: fn(char) -> bool| {
        Some(text.trim_start_matches(is_skipped)).filter(|rest| rest.len() < text.len())
    };
    wording.chars().try_fold(text, |text, wanted| match wanted {
        '+' if text.starts_with('0') => None,
        '#' | '+' => skip(text, |c| c.is_ascii_digit()),
        '*' => skip(text, |c| c != ' '),
        wanted => text.strip_prefix(wanted),
    })
}
