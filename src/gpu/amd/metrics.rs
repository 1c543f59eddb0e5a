//! Decodes `gpu_metrics`, the table in which a card's firmware gives its counters. No I/O.

use crate::gpu::{Activity, Ticks};

/// What the card lacks is `None`.
#[derive(Debug, Default, PartialEq)]
pub struct Metrics {
    /// In units of 2^-16 J.
    pub energy: Option<u64>,
    pub activity: Activity,
    pub pcie_width: Option<u32>,
    /// How many XGMI links are down. A link that is turned off on purpose does not count.
    pub links_down: Option<u32>,
}

/// Each has the number by which version 1.9 tags it.
#[derive(Clone, Copy)]
enum Field {
    Energy = 7,
    Ticks = 9,
    BrakeTicks = 10,
    CapTicks = 11,
    SocketHeatTicks = 12,
    RegulatorHeatTicks = 13,
    MemoryHeatTicks = 14,
    PcieWidth = 16,
    BusySum = 20,
    Links = 31,
}

const HEADER_BYTES: usize = 4;
const LINKS: usize = 8;

/// The values of one field, each of `width` bytes.
struct Values<'t> {
    bytes: &'t [u8],
    width: usize,
}

/// Returns `None` for a table that is cut short, or of a version whose layout is not known.
pub fn decode(table: &[u8]) -> Option<Metrics> {
    let &[low, high, 1, version] = table.first_chunk::<HEADER_BYTES>()? else { return None };
    let table = table.get(..u16::from_le_bytes([low, high]).into())?;
    match version {
        3..=8 => Some(assemble(|field| at_fixed_place(table, version, field))),
        9 => {
            let entries = tagged_entries(table.get(HEADER_BYTES..)?)?;
            Some(assemble(|field| {
                let (_, Values { bytes, width }) =
                    entries.iter().find(|it| it.0 == field as u64)?;
                Some(Values { bytes, width: *width })
            }))
        }
        _ => None,
    }
}

fn assemble<'t>(values_of: impl Fn(Field) -> Option<Values<'t>>) -> Metrics {
    let first = |field| values_of(field)?.numbers().next()?;
    // The firmware counts in 32 bits, even where the table has room for more.
    let counter = |field| first(field).map(|number| number as u32);
    let ticks = || {
        Some(Ticks {
            all: counter(Field::Ticks)?,
            cap: counter(Field::CapTicks)?,
            brake: counter(Field::BrakeTicks)?,
            heat: [
                counter(Field::SocketHeatTicks)?,
                counter(Field::RegulatorHeatTicks)?,
                counter(Field::MemoryHeatTicks)?,
            ],
        })
    };
    let count_down =
        |links: Values| links.numbers().filter(|state| *state == Some(0)).count() as u32;
    Metrics {
        energy: first(Field::Energy),
        activity: Activity { busy_sum: counter(Field::BusySum), ticks: ticks() },
        pcie_width: counter(Field::PcieWidth),
        links_down: values_of(Field::Links).map(count_down),
    }
}

/// Versions 1.3 to 1.8 are C structures.
fn at_fixed_place(table: &[u8], version: u8, field: Field) -> Option<Values<'_>> {
    let by_version = |offsets: [usize; 5]| offsets[usize::from(version.clamp(3, 7) - 3)];
    let (offset, width, count) = match field {
        Field::Energy => (by_version([24, 24, 88, 16, 24]), 8, 1),
        Field::BusySum => (by_version([80, 56, 120, 68, 76]), 4, 1),
        Field::PcieWidth => (by_version([74, 48, 112, 60, 68]), 2, 1),
        Field::Links if version >= 7 => (264, 2, LINKS),
        Field::Links => return None,
        // The six counts of ticks follow one another, in the order of their tags.
        _ if version < 6 => return None,
        ticks => {
            let first = if version == 6 { 32 } else { 40 };
            (first + 4 * (ticks as usize - Field::Ticks as usize), 4, 1)
        }
    };
    Some(Values { bytes: table.get(offset..offset + width * count)?, width })
}

/// Version 1.9 has a count, and then that many entries. Each entry is a tag and its values.
fn tagged_entries(body: &[u8]) -> Option<Vec<(u64, Values<'_>)>> {
    let (count, mut rest) = body.split_first_chunk()?;
    let mut entries = Vec::new();
    for _ in 0..u32::from_le_bytes(*count) {
        let (tag, after_tag) = rest.split_first_chunk()?;
        let bits =
            |first: u32, length: u32| u64::from_le_bytes(*tag) >> first & ((1 << length) - 1);
        // The types are the unsigned and the signed number of each width. Any other has an unknown
        // length, which hides where the next entry starts.
        let width = *[1, 2, 4, 8].get(bits(20, 4) as usize / 2)?;
        let (bytes, after) = after_tag.split_at_checked(width * bits(0, 10) as usize)?;
        entries.push((bits(10, 10), Values { bytes, width }));
        rest = after;
    }
    Some(entries)
}

impl Values<'_> {
    /// A value of all ones is absent.
    fn numbers(&self) -> impl Iterator<Item = Option<u64>> {
        self.bytes.chunks_exact(self.width).map(|value| {
            let number = value.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
            value.iter().any(|byte| *byte != u8::MAX).then_some(number)
        })
    }
}
