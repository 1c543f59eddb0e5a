//! Fuzzes the parser that PARSER names. They are listed in src/testing/fuzz.rs.
#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<fn(&str)> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    let found = gpumode::fuzz::PARSERS.iter().find(|parser| parser.name == wanted);
    found.expect("PARSER should name one").check
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(&String::from_utf8_lossy(bytes)));
