#!/usr/bin/env python3
"""Times a prolog and an epilog on one real, idle GPU, beside the floor and nvidia-smi.

It only reads: the hooks observe, and the floor reads the mode instead of setting it. It needs
root, cc and nvidia-smi, and keeps its own spool and history.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

# The hooks' reads by their names in nvidia-smi, which has none for the energy counter.
QUESTIONS = [
    "uuid,compute_mode,accounting.mode,mig.mode.current",
    "gpu_recovery_action",
    "remapped_rows.pending,remapped_rows.failure",
    "retired_pages.pending",
    "ecc.errors.corrected.aggregate.total,ecc.errors.uncorrected.aggregate.total",
    "clocks_event_reasons.active",
    "clocks_event_reasons_counters.sw_power_cap,clocks_event_reasons_counters.hw_thermal_slowdown",
    "temperature.gpu",
    "fabric.state,fabric.status",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpumode", default="gpumode", help="the binary to time")
    parser.add_argument("--gpu", default="0", help="the GPU's index in NVML")
    parser.add_argument("--library", default="libnvidia-ml.so.1")
    parser.add_argument("--rounds", type=int, default=51)
    return parser.parse_args()


def floor(arguments: argparse.Namespace, folder: Path) -> list[list[str]]:
    program, source = str(folder / "query"), Path(__file__).with_name("query.c")
    subprocess.run(["cc", "-O2", "-o", program, source, "-ldl"], check=True)
    return 2 * [[program, arguments.library, "mode", arguments.gpu]]


def hooks(arguments: argparse.Namespace, folder: Path, has_features: bool) -> list[list[str]]:
    config = folder / f"features-{has_features}.toml"
    lines = [
        "observe = true",
        f"nvml_library = '{arguments.library}'",
        f"spool_dir = '{folder}/spool'",
        f"history_file = '{folder}/history.jsonl'",
        f"state_dir = '{folder}/state'",
        f"syslog_socket = '{folder}/no-log'",
        f"health.gate = '{'fail' if has_features else 'off'}'",
    ]
    if has_features:
        lines += [
            "usage.summary = true",
            f"usage.dcgm_exporter_dir = '{folder}/dcgm'",
            f"usage.jobstats_dir = '{folder}/jobstats'",
        ]
    config.write_text("\n".join(lines))
    config.chmod(0o644)
    gpumode = [arguments.gpumode, "--config", str(config)]
    # An observing hook never fails, so a mistake would otherwise pass for speed.
    subprocess.run([*gpumode, "validate"], check=True, stdout=subprocess.DEVNULL)
    return [
        [*gpumode, "prolog", "--job", "1", "--gpus", arguments.gpu],
        [*gpumode, "epilog", "--job", "1"],
    ]


def nvidia_smi(arguments: argparse.Namespace, questions: list[str]) -> list[list[str]]:
    options = [f"--query-gpu={question}" for question in questions] + ["--query-compute-apps=pid"]
    return 2 * [["nvidia-smi", "-i", arguments.gpu, option, "--format=csv"] for option in options]


def milliseconds(commands: list[list[str]]) -> float:
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1000


def main() -> None:
    arguments = parse_arguments()
    # The spool is in memory, as /run is. Programs may not be allowed to run there.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as run, tempfile.TemporaryDirectory() as tools:
        contenders = {
            "the floor": floor(arguments, Path(tools)),
            "gpumode, health and usage off": hooks(arguments, Path(run), has_features=False),
            "gpumode, health and usage on": hooks(arguments, Path(run), has_features=True),
            "nvidia-smi, all questions at once": nvidia_smi(arguments, [",".join(QUESTIONS)]),
            "nvidia-smi, one question at a time": nvidia_smi(arguments, QUESTIONS),
        }
        rounds = [list(map(milliseconds, contenders.values())) for _ in range(arguments.rounds)]
    medians = [statistics.median(times) for times in zip(*rounds)]
    print(f"prolog + epilog, medians of {arguments.rounds} runs taken in turn:")
    for name, median in zip(contenders, medians):
        print(f"  {name}: {median:.1f} ms, {median / medians[0]:.2f} x")


if __name__ == "__main__":
    main()
