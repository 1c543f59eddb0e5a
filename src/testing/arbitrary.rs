//! Input for the property tests of the parsers.

const TROUBLE: [&str; 12] =
    ["\0", "\n", "\r\n", "\u{feff}", "é", "\u{10ffff}", "\"", "'", "\\", " ", "=", ","];

/// Texts of up to `most` pieces, the same on every run.
pub fn texts<'p>(pieces: &'p [&str], most: usize) -> impl Iterator<Item = String> + 'p {
    let mut random = fastrand::Rng::with_seed(0x6770_756d);
    (0..5000).map(move |_| {
        let length = random.usize(..=most);
        let mut piece = || match random.u8(..5) {
            0 => TROUBLE[random.usize(..TROUBLE.len())],
            _ => pieces[random.usize(..pieces.len())],
        };
        (0..length).map(|_| piece()).collect()
    })
}

/// A word that no syntax here takes apart.
pub fn word(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..12)).map(|_| random.alphanumeric()).collect()
}

/// Repeats `piece` to just over `limit` bytes, and to far over. Both texts must be refused.
#[track_caller]
pub fn assert_refused_past(piece: &str, limit: usize, is_refused: impl Fn(&str) -> bool) {
    for bytes in [limit, 32 << 20] {
        let text = piece.repeat(bytes / piece.len() + 1);
        assert!(is_refused(&text));
    }
}
