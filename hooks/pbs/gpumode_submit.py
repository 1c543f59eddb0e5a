"""gpumode's server hook for OpenPBS and PBS Professional. It runs on Python 3.6.

It refuses a bad GPU request at qsub and qalter. Without a verdict from the binary the job is
accepted, since the node checks again.
"""

import json
import subprocess
from typing import Any, Dict, List

import pbs  # type: ignore[import-not-found]

DONE = 0
REFUSED = 3
SETTINGS = ("gpu_mode", "gpu_power", "gpu_mps")
RESOURCES = SETTINGS + ("select", "ngpus")
ACCOUNTS = ("Account_Name", "project")
NO_PROJECT = "_pbs_project_default"
# As in the mom hook, so that both judge the same text.
LONGEST_REQUEST = 256
# More than the binary accepts, and short enough for a command line.
LONGEST_ARGUMENT = 100_000
# The server does nothing else meanwhile.
PATIENCE_SECONDS = 10


def text(value: Any) -> str:
    return "" if value is None else str(value)


def resources(job: Any) -> Dict[str, str]:
    """Those that are set. One that qalter unsets is "", and one that is not defined raises."""
    found = {}
    for name in RESOURCES:
        try:
            value = job.Resource_List[name]
        except (AttributeError, KeyError):
            continue
        if value is not None:
            found[name] = text(value)
    return found


def accounts(job: Any) -> Dict[str, str]:
    """Those that are set. One that qalter unsets is ""."""
    return {name: text(getattr(job, name)) for name in ACCOUNTS if getattr(job, name) is not None}


def account_options(named: Dict[str, str]) -> List[str]:
    """As in the mom hook: the account of qsub -A, or else the project of qsub -P."""
    name = named.get("Account_Name") or named.get("project", "")
    return [] if name in ("", NO_PROJECT) else [f"--account={name[:LONGEST_REQUEST]}"]


def altered(old: Dict[str, str], changes: Dict[str, str]) -> Dict[str, str]:
    """For a job that gave no select, PBS makes one from its chunk resources, at each change."""
    copied = {name for name in SETTINGS if name in old and f"{name}=" in old.get("select", "")}
    if "select" in changes:
        # They stay in the list, but no longer reach the mom.
        stale = copied
    elif "ngpus" in changes or copied.intersection(changes):
        stale = {"select"}
    else:
        stale = set()
    return {**{name: old[name] for name in old if name not in stale}, **changes}


def queue_options(job: Any) -> List[str]:
    """None for a routing queue: the job may end up in any other."""
    server = pbs.server()
    name = (text(job.queue) or text(server.default_queue)).split("@")[0]
    queue = server.queue(name) if name else None
    return [] if queue is None or queue.queue_type == pbs.QTYPE_ROUTE else [f"--queue={name}"]


def request_options(asked: Dict[str, str]) -> List[str]:
    """None if there is nothing to check, so that most jobs start no process."""
    values = [(name, asked.get(name, "")[:LONGEST_REQUEST]) for name in SETTINGS]
    request = ",".join(f"{name}={value}" for name, value in values if value)
    options = [f"--request={request}"] if request else []
    select = asked.get("select")
    if not select:
        return options if asked.get("ngpus", "").lstrip("0") else []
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


def lost_text(job: Any) -> str:
    """PBS makes a new job from what its hooks saw, and they see nothing that it cannot decode."""
    # qsub always sets Checkpoint. A program that calls pbs_submit may really send no variables.
    if job.Checkpoint is None:
        return ""
    if job.Variable_List is None:
        return "variables"
    return "arguments" if job.executable is not None and job.Submit_arguments is None else ""


def check(event: Any) -> None:
    job = event.job
    lost = lost_text(job) if event.type == pbs.QUEUEJOB else ""
    if lost:
        event.reject(f"gpumode: one of the job's {lost} is not UTF-8, so PBS would drop them all")
    asked, named = resources(job), accounts(job)
    if (asked or named) and event.type == pbs.MODIFYJOB:
        # There event.job holds only what changes.
        job = event.job_o
        asked, named = altered(resources(job), asked), {**accounts(job), **named}
    options = request_options(asked)
    if not options:
        return
    user = text(job.euser) or text(event.requestor)
    ran = validate([f"--user={user}"] + queue_options(job) + account_options(named) + options)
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
