//! Seeded tests of the decoder of `gpu_metrics`, and of the reader of amdgpu's lines.

use fastrand::Rng;

use super::CardEvent;
use super::metrics::{Metrics, decode};
use crate::testing::arbitrary;

fn with_header(version: u8, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u16 + 4).to_le_bytes()[..], &[1, version], body].concat()
}

fn any_bytes(random: &mut Rng, length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| random.u8(..)).take(length).collect()
}

/// An entry of version 1.9. `kind` is from 0 for u8 to 7 for s64.
fn entry(id: u64, kind: u64, values: &[u8]) -> Vec<u8> {
    let count = values.len() as u64 >> (kind / 2);
    [&(kind << 20 | id << 10 | count).to_le_bytes()[..], values].concat()
}

#[test]
fn a_tagged_field_is_found_among_any_unknown_ones_and_a_table_cut_short_gives_nothing() {
    let mut random = Rng::with_seed(19);
    for _ in 0..2000 {
        let (energy, busy) = (random.u64(..u64::MAX), random.u32(..u32::MAX));
        let mut entries =
            vec![entry(7, 6, &energy.to_le_bytes()), entry(20, 4, &busy.to_le_bytes())];
        for _ in 0..random.usize(..10) {
            let (id, kind, count) = (random.u64(32..1024), random.u64(..8), random.usize(..20));
            entries.push(entry(id, kind, &any_bytes(&mut random, count << (kind / 2))));
        }
        random.shuffle(&mut entries);
        let body = [(entries.len() as u32).to_le_bytes().to_vec(), entries.concat()].concat();
        let Metrics { energy: found, activity, pcie_width, links_down } =
            decode(&with_header(9, &body)).unwrap();
        assert_eq!((found, activity.busy_sum), (Some(energy), Some(busy)));
        assert_eq!((activity.ticks, pcie_width, links_down), (None, None, None));
        assert_eq!(decode(&with_header(9, &body[..random.usize(..body.len())])), None);
    }
}

#[test]
fn only_the_known_versions_are_decoded_and_all_ones_are_absent() {
    let mut random = Rng::with_seed(13);
    for version in 0..=u8::MAX {
        let mut table = with_header(version, &any_bytes(&mut random, 400));
        assert_eq!(decode(&table).is_some(), (3..=8).contains(&version), "1.{version}");
        assert_eq!(decode(&table[..random.usize(..table.len())]), None);
        table[2] = random.u8(2..);
        assert_eq!(decode(&table), None);
    }
    for version in 3..=8 {
        let metrics = decode(&with_header(version, &[0xff; 400])).unwrap();
        assert_eq!(Metrics { links_down: None, ..metrics }, Metrics::default());
    }
}

#[test]
fn no_process_name_makes_an_event_or_changes_one() {
    let hostile =
        ["GPU reset(1) failed", "device lost from bus", "amdgpu 0000:01:00.0: ", ": ", "{1}", ")"];
    let mut random = Rng::with_seed(7);
    for name in arbitrary::texts(&hostile, 5) {
        let address = format!("0000:{:02x}:00.0", random.u8(..));
        let start = format!("amdgpu {address}: {}", random.choice(["", "amdgpu: "]).unwrap());
        let fault = format!(
            "{start}[gfxhub0] retry page fault (src_id:0 ring:0 vmid:8 pasid:1, for process {name} pid 7)"
        );
        assert_eq!(
            CardEvent::in_line(&fault),
            Some((address.parse().unwrap(), CardEvent::PageFault))
        );
        for words in [" for process ", " in process ", " Process ", "Process information: process "]
        {
            assert_eq!(CardEvent::in_line(&format!("{start}{words}{name} pid 7")), None);
        }
    }
}
