//! Cards' names, in a form that is safe in a scheduler's files, commands and protocols.

use super::GpuFacts;

const LONGEST_WORD: usize = 96;
const BRANDS: [&str; 5] = ["nvidia_", "tesla_", "geforce_", "amd_", "instinct_"];

/// The driver's text as one harmless word, in the spelling that slurmd gives a card's name.
pub fn word(text: &str) -> String {
    let tame = |c: char| if is_word_character(c) { c } else { '_' };
    text.trim().to_ascii_lowercase().chars().map(tame).take(LONGEST_WORD).collect()
}

pub fn is_word_character(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || "._+-".contains(c)
}

/// What people call a card: its name without the brand, the socket and the memory. The model stays
/// a substring of the whole name, since slurmd asks that of a gres type when it detects GPUs.
pub fn model(gpu: &GpuFacts) -> String {
    let name = word(gpu.name.as_deref().unwrap_or_default());
    let unbranded = BRANDS.iter().fold(&*name, |name, brand| name.trim_start_matches(brand));
    let mut pieces = unbranded.split_inclusive(['_', '-']);
    let first = pieces.next();
    let model: String =
        first.into_iter().chain(pieces.take_while(|piece| !is_detail(piece))).collect();
    match model.trim_matches(['_', '-']) {
        "" => "unknown".to_owned(),
        model => model.to_owned(),
    }
}

fn is_detail(piece: &str) -> bool {
    let piece = piece.trim_end_matches(['_', '-']);
    ["sxm", "oam", "pcie", "hbm", "generation"].iter().any(|start| piece.starts_with(start))
        || piece.strip_suffix("gb").is_some_and(is_number)
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
