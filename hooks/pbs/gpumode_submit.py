"""gpumode's server hook for OpenPBS and PBS Professional. It runs on Python 3.6.

It refuses a bad GPU request at qsub and qalter. Without a verdict from the binary the job is
accepted, since the node checks again.
"""

import json
import subprocess
from typing import Any, List

import pbs  # type: ignore[import-not-found]

DONE = 0
REFUSED = 3
SETTINGS = ("gpu_mode", "gpu_power", "gpu_mps")
# As in the mom hook, so that both judge the same text.
LONGEST_REQUEST = 256
# More than the binary accepts, and short enough for a command line.
LONGEST_ARGUMENT = 100_000
# The server does nothing else meanwhile.
PATIENCE_SECONDS = 10


def text(value: Any) -> str:
    return "" if value is None else str(value)


def resource(jobs: List[Any], name: str) -> str:
    """From the first that has it. One that the site has not defined raises."""
    for job in jobs:
        try:
            value = job.Resource_List[name]
        except (AttributeError, KeyError):
            continue
        if value is not None:
            return text(value)
    return ""


def queue_options(job: Any) -> List[str]:
    """None for a routing queue: the job may end up in any other."""
    server = pbs.server()
    name = (text(job.queue) or text(server.default_queue)).split("@")[0]
    queue = server.queue(name) if name else None
    return [] if queue is None or queue.queue_type == pbs.QTYPE_ROUTE else [f"--queue={name}"]


def request_options(jobs: List[Any]) -> List[str]:
    """None if there is nothing to check, so that most jobs start no process."""
    values = [(name, resource(jobs, name)[:LONGEST_REQUEST]) for name in SETTINGS]
    request = ",".join(f"{name}={value}" for name, value in values if value)
    options = [f"--request={request}"] if request else []
    select = resource(jobs, "select")
    if not select:
        return options if resource(jobs, "ngpus").lstrip("0") else []
    if "ngpus" in select.lower() and (request or "gpu_" in select.lower()):
        return options + [f"--select={select}"]
    return []


def validate(options: List[str]) -> "subprocess.CompletedProcess[bytes]":
    program = ["/usr/bin/gpumode"]
    if pbs.hook_config_filename:
        with open(pbs.hook_config_filename, encoding="utf-8-sig") as config:
            program = json.load(config).get("command", program)
    words = program + ["validate"] + options
    return subprocess.run(
        # The server has no locale, so Python 3.6 would insist on ASCII.
        [word.encode("utf-8", "replace")[:LONGEST_ARGUMENT] for word in words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=PATIENCE_SECONDS,
        check=False,
    )


def check(event: Any) -> None:
    # In modifyjob, event.job holds only what changes.
    jobs = [event.job, event.job_o] if event.type == pbs.MODIFYJOB else [event.job]
    if not any(resource(jobs[:1], name) for name in SETTINGS + ("select", "ngpus")):
        return
    options = request_options(jobs)
    if not options:
        return
    user = text(jobs[-1].euser) or text(event.requestor)
    ran = validate([f"--user={user}"] + queue_options(jobs[-1]) + options)
    words = "; ".join(ran.stdout.decode("ascii", "replace").splitlines())
    if ran.returncode == REFUSED:
        event.reject(words)
    elif ran.returncode != DONE:
        pbs.logmsg(pbs.LOG_WARNING, f"gpumode: the job is accepted unchecked: {words}")


def main() -> None:
    event = pbs.event()
    try:
        check(event)
    except Exception as error:  # noqa: BLE001 - PBS would reject the job for any exception.
        pbs.logmsg(pbs.LOG_WARNING, f"gpumode: the job is accepted unchecked: {error!a}")
    event.accept()


# PBS runs a hook with __name__ set to "builtins", so there is no guard.
main()
