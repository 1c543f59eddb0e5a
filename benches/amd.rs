//! `cargo bench --bench amd`: the hooks on eight made-up cards, beside a script around amd-smi.
//!
//! It needs root and amd-smi. docs/performance.md has the command.

#[allow(dead_code, reason = "this uses a part of it")]
#[path = "../tests/cluster/sandbox.rs"]
mod sandbox;
#[allow(dead_code, reason = "this uses a part of it")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use sandbox::Sandbox;
use support::instinct::{Model, SHUFFLED, Tree};
use support::*;

const HOOKS: &str =
    "gpumode prolog --job 1 --gpus all --request gpu_power=300 && gpumode epilog --job 1";
/// What a site's script would ask in each hook. It only reads, and asks about all cards at once.
const SCRIPT: &str = "amd-smi static --limit --json && amd-smi process --json &&
    amd-smi metric --energy --ecc --temperature --pcie --usage --json";

fn main() {
    let mut node = Sandbox::new("amd.sh");
    make_folder(&node.path("n1"));
    write(&node.path("n1/config.toml"), "policy.power_watts = [100, 750]\nhealth.kernel_log = ''");
    Tree::create(&node.path("amd"), Model::Mi300x, &SHUFFLED);
    node.boot();

    let seconds = |text: &str, rounds: u32| {
        let start = Instant::now();
        node.root(&format!("for _ in $(seq {rounds}); do {text} || exit; done")).exits(0);
        start.elapsed().as_secs_f64() / f64::from(rounds)
    };
    let rounds = [(); 5].map(|()| [seconds(HOOKS, 100), seconds(SCRIPT, 4) * 2.0]);
    let [own, script] = [0, 1].map(|contender| {
        *rounds.map(|times| times[contender]).select_nth_unstable_by(2, f64::total_cmp).1
    });
    println!("prolog + epilog on 8 cards: gpumode {own:.4} s, the script {script:.2} s");
    println!("  {:.0} x (target: at least 10)", script / own);
}
