//! Writes the man page and the completions.

fn main() {}
