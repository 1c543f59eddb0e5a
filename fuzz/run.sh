#!/bin/bash
# One round of cargo-fuzz: each parser for so many seconds (60), starting from the texts of its
# property test. Needs `cargo install cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")/.."
corpus=$PWD/target/corpus

FUZZ_CORPUS=$corpus cargo test --quiet --lib fuzz
for folder in "$corpus"/*; do
    echo "== ${folder##*/}"
    # The parsers have no unsafe code, so no sanitizer is needed, and so no nightly compiler.
    PARSER=${folder##*/} cargo fuzz run --sanitizer none --debug-assertions parsers "$folder" -- \
        "-max_total_time=${1:-60}" -timeout=5 -verbosity=0 -print_final_stats=1
done
