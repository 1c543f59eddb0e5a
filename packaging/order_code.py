#!/usr/bin/env python3
"""Writes code-order.ld anew, from the functions that Slurm's hooks run on a simulated node.

Run it when the benchmark shows that the hooks have slowed, and then run build.sh again: this
leaves packages with symbols behind. It needs valgrind and nm.
"""

from __future__ import annotations

import itertools
import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
SCRIPT = TOP / "packaging/code-order.ld"
BINARY = TOP / f"target/{platform.machine()}-unknown-linux-gnu/release/gpumode"
HEADING = """\
/*
 * Puts the code that hooks run side by side. order_code.py writes this file.
 *
 * The kernel maps a program 64 KB at a time, in a hook and again in each of its workers. So each
 * process pays for each 64 KB that it touches. A name that is missing or out of date only costs time.
 */
"""
# One more pattern in the script is as bad as this many bytes of idle code among the rest.
PATTERN_BYTES = 1000

# The words that a symbol must have, in this order.
Pattern = tuple[str, ...]


@dataclass(frozen=True)
class Function:
    symbol: str
    size: int


def build_with_symbols() -> None:
    unstripped = dict(os.environ, CARGO_PROFILE_RELEASE_STRIP="false")
    subprocess.run([TOP / "packaging/build.sh"], env=unstripped, check=True)
    subprocess.run(["cargo", "build", "--example", "nvidia_ml"], cwd=TOP, check=True)


def make_node(node: Path) -> None:
    shutil.copy(TOP / "target/debug/examples/libnvidia_ml.so", node / "libnvidia-ml.so.1")
    cards = [
        {
            "uuid": f"GPU-a{minor}b2c3d4-0000-4000-8000-000000000000",
            "name": "NVIDIA A100-SXM4-40GB",
            "pci": f"00000000:1{minor}:00.0",
            "minor": minor,
            "mode": "exclusive",
        }
        for minor in range(4)
    ]
    slow_start = {"call": "nvmlInit_v2", "effect": {"delay_ms": 500}}
    (node / "node.json").write_text(json.dumps({"gpus": cards, "quirks": [slow_start]}))
    (node / "kmsg").write_text("6,1,1000,-;eth0: link becomes ready\n")
    (node / "job-1.out").touch()
    (node / "slurm.conf").write_text("NodeName=n1 Gres=gpu:4\n")
    (node / "config.toml").write_text(
        f"spool_dir = '{node}/spool'\nnvml_library = '{node}/libnvidia-ml.so.1'\n"
        f"syslog_socket = '{node}/log'\nhistory_file = '{node}/history.jsonl'\n"
        f"[health]\ngate = 'fail'\nkernel_log = '{node}/kmsg'\n"
        "[usage]\naccounting = true\nsummary = true\n"
        f"dcgm_exporter_dir = '{node}/dcgm'\njobstats_dir = '{node}/jobstats'\n"
    )


def trace_job(node: Path, gpus: str) -> tuple[set[str], set[str]]:
    """Returns the symbols that a job's hooks run, and those that their workers run."""
    job = {
        "SLURM_CONF": f"{node}/slurm.conf",
        "SLURMD_NODENAME": "n1",
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_USER": "alice",
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
        "SLURM_JOB_COMMENT": "gpu_mode=shared",
        "SLURM_JOB_STDOUT": f"{node}/job-%j.out",
        **({"SLURM_JOB_GPUS": gpus} if gpus else {}),
    }
    # A worker's profile starts empty, since the counts are written out and reset before a fork.
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--demangle=no", "--dump-before=fork"]
    callgrind += ["--compress-strings=no", f"--callgrind-out-file={node}/profile.%p"]
    in_hooks: set[str] = set()
    in_workers: set[str] = set()
    for context in ["prolog_slurmd", "prolog_task", "epilog_slurmd"]:
        hook = subprocess.Popen(
            [*callgrind, BINARY, "--config", node / "config.toml"],
            env=dict(job, SLURM_SCRIPT_CONTEXT=context, PATH=os.environ["PATH"]),
        )
        if hook.wait() != 0:
            raise SystemExit(f"the hook failed as {context}")
        for profile in node.glob("profile.*"):
            is_hooks_own = profile.name.split(".")[1] == str(hook.pid)
            symbols = re.findall(r"^fn=([^'\n]+)", profile.read_text(), re.MULTILINE)
            (in_hooks if is_hooks_own else in_workers).update(symbols)
            profile.unlink()
    return in_hooks, in_workers


def functions_by_symbol() -> dict[str, list[Function]]:
    """The compiler merges equal functions, so a symbol leads to every function at its address."""
    at_address = defaultdict(list)
    listing = subprocess.check_output(["nm", "--print-size", BINARY], text=True)
    for address, size, symbol in re.findall(r"^(\w+) (\w+) [tT] (\S+)$", listing, re.MULTILINE):
        at_address[address].append(Function(symbol, int(size, 16)))
    return {function.symbol: same for same in at_address.values() for function in same}


def patterns_of(symbol: str) -> set[Pattern]:
    """One or two of the symbol's words. Its hashes are left out, since any upgrade changes them."""
    rest, words = re.sub(r"Cs[0-9a-zA-Z]+_|B[0-9a-zA-Z]{0,3}_", "-", symbol), []
    # Rust writes each word's length before it.
    while length := re.search(r"([1-9][0-9]*)_?(?=[a-zA-Z_])", rest):
        end = length.end() + int(length[1])
        words.append(rest[length.start() : end])
        rest = rest[end:]
    words = [word for word in words if word in symbol] or [symbol]
    return {(word,) for word in words} | set(itertools.combinations(words, 2))


def choose_patterns(wanted: set[Function], unplaced: set[Function]) -> list[Pattern]:
    """Returns few patterns that match all `wanted` and little else, and places what they match."""
    missing, chosen = wanted & unplaced, []
    candidates = sorted({it for function in missing for it in patterns_of(function.symbol)})
    with_word = {
        word: {function for function in unplaced if word in function.symbol}
        for word in set(itertools.chain(*candidates))
    }
    matches = {
        pattern: {
            function
            for function in with_word[pattern[0]] & with_word[pattern[-1]]
            if len(pattern) == 1 or pattern[1] in function.symbol.partition(pattern[0])[2]
        }
        for pattern in candidates
    }
    idle_bytes = {it: sum(idle.size for idle in matches[it] - wanted) for it in candidates}
    while missing:
        gains = {it: len(matches[it] & missing) for it in candidates}
        candidates = [it for it in candidates if gains[it]]
        chosen.append(max(candidates, key=lambda it: gains[it] / (idle_bytes[it] + PATTERN_BYTES)))
        missing -= matches[chosen[-1]]
        unplaced -= matches[chosen[-1]]
    return sorted(chosen)


def main() -> None:
    build_with_symbols()
    with tempfile.TemporaryDirectory() as folder:
        node = Path(folder)
        make_node(node)
        without_gpus, _ = trace_job(node, "")
        in_hooks: set[str] = set()
        in_workers: set[str] = set()
        for gres in ["Name=gpu File=/dev/nvidia[0-3]", "AutoDetect=nvml"]:
            (node / "gres.conf").write_text(gres)
            hooks, workers = trace_job(node, "0,1,2,3")
            in_hooks, in_workers = in_hooks | hooks, in_workers | workers

    by_symbol = functions_by_symbol()
    unplaced = {function for same in by_symbol.values() for function in same}
    lines = ["SECTIONS {", "  .text.hooks : {"]
    for title, symbols in [
        ("Hooks and their workers both run these.", in_hooks & in_workers),
        ("The hooks of a job without GPUs run these too.", without_gpus),
        ("The hooks of a job with GPUs run these too.", in_hooks),
        ("Only workers run these.", in_workers),
    ]:
        wanted = {function for symbol in symbols for function in by_symbol.get(symbol, [])}
        lines.append(f"    /* {title} */")
        lines += [f"    *(.text.*{'*'.join(it)}*)" for it in choose_patterns(wanted, unplaced)]
    SCRIPT.write_text(HEADING + "\n".join([*lines, "  }", "} INSERT AFTER .text;", ""]))
    # Cargo does not watch the script, and would not link again.
    (TOP / "src/main.rs").touch()


if __name__ == "__main__":
    main()
