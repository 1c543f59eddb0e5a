"""gpumode's mom hook for OpenPBS and PBS Professional. It runs on Python 3.6.

It only carries facts to the binary and the verdict back. One hook has one place in the order for
all its events, so install.qmgr imports this file twice: before the cgroups hook, under a name
that ends in "_early", and after it.
"""

import json
import os
import re
import subprocess
import time
from contextlib import suppress
from typing import Any, Dict, Iterable, List, Set, Tuple

import pbs  # type: ignore[import-not-found]

DONE = 0
FAULT = 1
REFUSED = 3
SETTINGS = ("gpu_mode", "gpu_power", "gpu_mps")
# The mom sets these on each of a job's processes, so the job's MPS daemon gets them too.
LIMITS = ("cput", "pcput", "pvmem", "file")
# Longer than any value, and short enough for a command line.
LONGEST_REQUEST = 256
NO_PROJECT = "_pbs_project_default"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
# CUDA looks here when that variable is not set.
DEFAULT_PIPE_FOLDER = "/tmp/nvidia-mps"
# An older PBS lacks these two events.
POSTSUSPEND = getattr(pbs, "EXECJOB_POSTSUSPEND", None)
PRERESUME = getattr(pbs, "EXECJOB_PRERESUME", None)
ENDINGS = (pbs.EXECJOB_EPILOGUE, pbs.EXECJOB_END, pbs.EXECJOB_ABORT)
# A job's owner may get to read a rejection, so the remedies stay in the mom's log.
FAULT_FOR_OWNER = "gpumode: this host has a fault, so the job cannot run on it"
# Only a vnode whose comment ends in this way is gpumode's to bring back. What stands before
# gpumode's part was the vnode's comment earlier.
OWN_COMMENT = re.compile(r"(?s)(?:(.*); )?gpumode: [^;]* \[automatic\]")
# While all is well, the server is asked for this host's vnodes only this often.
SECONDS_BETWEEN_LOOKS = 3600
# No job waits this long between its begin and its launch.
SECONDS_TO_LAUNCH = 24 * 3600


def text(value: Any) -> str:
    """PBS's values are objects, and a user's may hold bytes that are not UTF-8."""
    return "" if value is None else str(value).encode("utf-8", "replace").decode("utf-8")


def resource(resources: Any, name: str) -> str:
    """A resource that the site has not defined raises, and one that is unset is None."""
    try:
        return text(resources[name])
    except (AttributeError, KeyError):
        return ""


def local_vnodes(job: Any) -> Set[str]:
    """The job's vnodes on this host: those named after it, and those of its mom's chunks."""
    host = text(pbs.get_local_nodename()).split(".")[0]
    found = set()
    for chunk, mom in zip(text(job.exec_vnode).split(")+("), text(job.exec_host2).split("+")):
        for share in chunk.strip("()").split("+"):
            vnode = share.split(":")[0]
            if host in (re.split(r"[.\[]", vnode)[0], re.split("[.:/]", mom)[0]):
                found.add(vnode)
    return found


def has_gpus(job: Any) -> bool:
    return re.search(":ngpus=0*[1-9]", text(job.exec_vnode)) is not None


def job_request(job: Any) -> str:
    """What the job asks for outside its chunks."""
    values = [(name, resource(job.Resource_List, name)[:LONGEST_REQUEST]) for name in SETTINGS]
    return ",".join(f"{name}={value}" for name, value in values if value)


def account(job: Any) -> str:
    """That of qsub -A, or else the project of qsub -P."""
    name = text(job.Account_Name) or text(job.project)
    return "" if name == NO_PROJECT else name[:LONGEST_REQUEST]


def wants_mps(job: Any) -> bool:
    asked = f"{text(job.schedselect)}:{job_request(job)}"
    return re.search(r"(?i)gpu_mps=(?!(no|off|false|0)\b)", asked) is not None


def gpumode(arguments: List[str], stdin: str = "") -> Tuple[int, str, bytes]:
    """Runs the binary, which keeps its own deadline. Returns its status, words and output."""
    try:
        program = ["/usr/bin/gpumode"]
        if pbs.hook_config_filename:
            with open(pbs.hook_config_filename, encoding="utf-8-sig") as config:
                program = json.load(config).get("command", program)
        ran = subprocess.run(  # noqa: UP022 - Python 3.6 has no capture_output.
            # A mom has no locale, so Python 3.6 would insist on ASCII.
            [word.encode("utf-8") for word in program + arguments],
            input=stdin.encode("utf-8"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            check=False,
        )
    except (OSError, ValueError, TypeError, AttributeError) as error:
        return FAULT, f"gpumode: cannot run it, or read the hook's configuration: {error}", b""
    return ran.returncode, "; ".join(ran.stderr.decode("ascii", "replace").splitlines()), ran.stdout


def mom_path(*names: str) -> str:
    return os.path.join(text(pbs.pbs_conf.get("PBS_MOM_HOME") or pbs.pbs_conf["PBS_HOME"]), *names)


def gpu_ids(job: Any) -> Dict[str, str]:
    """Each costs a call to the server, so they are fetched only without the cgroups hook's file."""
    if os.path.exists(mom_path("aux", f"{job.id}.env")):
        return {}
    vnodes = {name: pbs.server().vnode(name) for name in local_vnodes(job)}
    return {
        name: resource(vnode.resources_available, "gpu_id")
        for name, vnode in vnodes.items()
        if vnode is not None
    }


def run_for_job(command: str, job: Any, more: List[str], **facts: Any) -> Tuple[int, str, bytes]:
    """New facts go on standard input, where an older binary ignores those that it does not know."""
    run_version = text(getattr(job, "run_version", None))
    placement = {
        "host": text(pbs.get_local_nodename()),
        "schedselect": text(job.schedselect),
        "exec_vnode": text(job.exec_vnode),
        "exec_host2": text(job.exec_host2),
        "run_version": int(run_version) if run_version.isdigit() else None,
        "account": account(job) or None,
        "limits": {name: resource(job.Resource_List, name) for name in LIMITS},
        **facts,
    }
    arguments = [f"--job={job.id}", f"--user={text(job.euser)}", "--placement"] + more
    status, words, notices = gpumode(
        [command, "--scheduler=pbs"] + arguments, json.dumps(placement)
    )
    if words:
        pbs.logjobmsg(job.id, words)
    return status, words, notices


def show_in_qstat(job: Any, name: str, words: str) -> None:
    """For words that cannot reach the job's files. The server would overwrite a comment."""
    if job.Variable_List is not None:
        job.Variable_List[name] = re.sub(r"[\\,'\"]", "", words)


def notices_file(job_id: str) -> str:
    """What a begin event prints reaches nobody, so its notices wait here for the job's launch."""
    return mom_path("mom_priv", "gpumode_notices", job_id)


def keep_notices(job: Any, notices: bytes) -> None:
    path = notices_file(job.id)
    # An earlier run of the job may have left some.
    with suppress(OSError):
        os.remove(path)
    if notices and not job.in_ms_mom():
        # No hook on the job's other hosts can write to its files.
        words = "; ".join(notices.decode("ascii", "replace").splitlines())
        show_in_qstat(job, "GPUMODE_NOTICE", f"on {text(pbs.get_local_nodename())}: {words}")
    elif notices:
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            with open(path, "wb") as file:
                file.write(notices)


def pass_notices_on(job: Any) -> None:
    """At the launch of the job's script, a hook's standard error is the job's."""
    with suppress(OSError), open(notices_file(job.id), "rb") as file:
        os.remove(file.name)
        os.write(2, file.read())


def drop_old_notices() -> None:
    """A job can end between its begin and its launch, without any event."""
    with suppress(OSError):
        for entry in os.scandir(notices_file("")):
            if time.time() - entry.stat().st_mtime > SECONDS_TO_LAUNCH:
                os.remove(entry.path)


def is_whole(event: Any) -> bool:
    """PBS stops filling in an event after a job with text that is not UTF-8, such as a variable.

    The job then lacks that attribute, and the event has no vnode_list and no env.
    """
    return hasattr(event, "vnode_list")


def settled_file() -> str:
    """Its time is when the server last showed none of this host's vnodes as gpumode's."""
    return mom_path("mom_priv", "gpumode_settled")


class Vnode:
    """A vnode as the server has it. An event's own list has no states and no comments."""

    def __init__(self, name: str, on_server: Any) -> None:
        self.name, self.comment = name, text(on_server.comment)
        self.is_offline = bool(int(on_server.state or 0) & pbs.ND_OFFLINE)
        own = OWN_COMMENT.fullmatch(self.comment)
        self.is_own = own is not None
        self.earlier_comment = text(own.group(1)) if own else self.comment


def look_up(names: Iterable[str]) -> List[Vnode]:
    """Leaves out the vnodes for which the server gives no answer."""
    answers = ((name, pbs.server().vnode(name)) for name in names)
    return [Vnode(name, answer) for name, answer in answers if answer is not None]


def take_offline(event: Any, names: Iterable[str], words: str) -> None:
    with suppress(OSError):
        os.remove(settled_file())
    for vnode in look_up(names):
        comment = f"{vnode.earlier_comment}; {words}" if vnode.earlier_comment else words
        if not vnode.is_offline:
            event.vnode_list[vnode.name].state = pbs.ND_OFFLINE
        if (vnode.is_own or not vnode.is_offline) and comment != vnode.comment:
            event.vnode_list[vnode.name].comment = comment


def bring_back(event: Any) -> bool:
    """Returns whether it is certain that no vnode was gpumode's."""
    vnodes = look_up(event.vnode_list)
    own = [vnode for vnode in vnodes if vnode.is_own]
    for vnode in own:
        if vnode.is_offline:
            event.vnode_list[vnode.name].state = pbs.ND_FREE
        # A comment that stayed behind would make an operator's next offline look like gpumode's.
        event.vnode_list[vnode.name].comment = vnode.earlier_comment or None
    return not own and len(vnodes) == len(event.vnode_list)


def automatic(reason: str) -> str:
    plain = reason.encode("ascii", "replace").decode("ascii").replace(";", ",")
    return f"gpumode: {plain} [automatic]"


def after_fault(event: Any, words: str) -> None:
    """Takes the job's vnodes on this host offline. The next periodic event takes the others."""
    reason = gpumode(["check", "--reason"])[2].decode("utf-8", "replace").strip()
    # The list has other hosts' vnodes too.
    names = [name for name in event.vnode_list if name in local_vnodes(event.job)]
    # Without a reason on record the binary would not count the returns, and they could loop.
    take_offline(event, names, automatic(reason) if reason else words or FAULT_FOR_OWNER)


def refusal_in(words: str) -> str:
    """The binary's other messages are for the administrator."""
    messages = re.split("; (?=gpumode: )", words)
    return "; ".join(each for each in messages if each.startswith("gpumode: request refused: "))


def prolog_options(job: Any) -> List[str]:
    request = job_request(job)
    return [f"--queue={text(job.queue)}"] + ([f"--request={request}"] if request else [])


def begin(event: Any) -> None:
    job = event.job
    # A refusal after the cgroups hook would strand the GPUs that it has assigned.
    is_early = text(event.hook_name).endswith("_early")
    more = prolog_options(job) + (["--judge-only"] if is_early else [])
    status, words, notices = run_for_job(
        "prolog", job, more, gpu_ids={} if is_early else gpu_ids(job)
    )
    if not is_early:
        keep_notices(job, notices if status == DONE else b"")
    if status == DONE and is_early and wants_mps(job) and not is_whole(event):
        # At launch PBS would ignore even a rejection, and start the task without its variables.
        status, words = REFUSED, "gpumode: request refused: MPS needs a job whose text is all UTF-8"
        pbs.logjobmsg(job.id, words)
    if status == REFUSED:
        refusal = refusal_in(words)
        show_in_qstat(job, "GPUMODE_REFUSAL", refusal)
        job.delete()
        event.reject(refusal)
    elif status != DONE:
        if not is_whole(event):
            # The hook's fail_action then takes the host offline.
            raise RuntimeError(FAULT_FOR_OWNER)
        after_fault(event, words)
        event.reject(FAULT_FOR_OWNER)


def reset_inherited_pipe(event: Any) -> None:
    """With qsub -V from an MPS job, a job would compute on its parent's GPUs."""
    # Text that is not UTF-8 can leave the event without variables.
    variables = getattr(event, "env", None) or {}
    # The binary names every daemon's pipe folder in this way.
    if re.search(r"/gpumode-mps-[^/]*/pipe$", text(variables.get(PIPE_VARIABLE))):
        event.env[PIPE_VARIABLE] = DEFAULT_PIPE_FOLDER


def launch(event: Any) -> None:
    job = event.job
    pass_notices_on(job)
    reset_inherited_pipe(event)
    # This runs for every task, and only MPS needs variables.
    if not (has_gpus(job) and wants_mps(job)):
        return
    status, words, printed = gpumode(["job-env", f"--job={job.id}", "--json"])
    if status != DONE:
        # The task would run without its daemon, on GPUs that admit no second process.
        pbs.logjobmsg(job.id, words)
        event.reject(words)
    for name, value in json.loads(printed.decode("utf-8")).items():
        # PBS joins the variables with commas, and splits them again.
        event.env[name] = value.replace(",", "\\,")


def renew(event: Any) -> None:
    """Repeats the prolog when a job has been suspended, and again before it resumes.

    A suspended job still has processes on its GPUs, so it goes on holding them beside any job that
    preempts it. It is never deleted here, since it has work to lose.
    """
    job = event.job
    job_file = None
    if event.type == POSTSUSPEND:
        job_file = mom_path("mom_priv", "jobs", f"{job.id}.JB")
        if not os.path.exists(job_file):
            # The job's end event, or else the sweep, then ends the hold.
            job_file = mom_path()
    status, words, _ = run_for_job(
        "prolog", job, prolog_options(job), gpu_ids=gpu_ids(job), has_begun=True, job_file=job_file
    )
    if status not in (DONE, REFUSED):
        if is_whole(event):
            after_fault(event, words)
        if event.type == PRERESUME:
            # The job stays suspended.
            event.reject(FAULT_FOR_OWNER)


def output_files(event: Any) -> Dict[str, str]:
    """Only the first host has the job's files, and by the later events PBS has delivered them."""
    job = event.job
    if event.type != pbs.EXECJOB_EPILOGUE or not job.in_ms_mom() or job.interactive:
        return {}
    output, error = text(job.stdout_file()), text(job.stderr_file())
    # Under qsub -j, PBS delivers only one of the two files.
    joined = {"oe": output, "eo": error}.get(text(job.Join_Path))
    files = {"stdout_file": joined or output, "stderr_file": joined or error}
    return {name: path for name, path in files.items() if path}


def end(event: Any) -> None:
    # Never a rejection: that would skip later hooks, and mark a good job as failed.
    status, words, _ = run_for_job("epilog", event.job, [], **output_files(event))
    if status != DONE and is_whole(event):
        after_fault(event, words)


def sweep(event: Any) -> None:
    running = [text(job_id) for job_id in event.job_list]
    _, words, _ = gpumode(["sweep", "--scheduler=pbs", "--"] + running)
    if words:
        pbs.logmsg(pbs.LOG_WARNING, words)


def is_settled() -> bool:
    try:
        return 0 <= time.time() - os.path.getmtime(settled_file()) < SECONDS_BETWEEN_LOOKS
    except OSError:
        return False


def check_health(event: Any) -> None:
    _, words, printed = gpumode(["check", "--apply", "--scheduler=pbs", "--json"])
    if words:
        pbs.logmsg(pbs.LOG_WARNING, words)
    try:
        service = json.loads(printed.decode("utf-8"))["service"]
        reason, has_acted, error = service["reason"], bool(service["actions"]), service["error"]
    except (ValueError, KeyError, TypeError):
        # No answer says nothing about the host, so its vnodes stay as they are.
        return
    if reason is not None:
        take_offline(event, event.vnode_list, automatic(reason))
    elif error is None and (has_acted or not is_settled()):
        found_none = bring_back(event)
        # At a resume, the server may not yet have heard of an offline from a job's event.
        if found_none and not has_acted:
            with suppress(OSError), open(settled_file(), "wb"):
                pass


def main() -> None:
    event = pbs.event()
    if event.type == pbs.EXECHOST_PERIODIC:
        sweep(event)
        drop_old_notices()
        check_health(event)
    elif event.type == pbs.EXECJOB_BEGIN and has_gpus(event.job):
        begin(event)
    elif event.type == pbs.EXECJOB_LAUNCH:
        launch(event)
    elif event.type in (POSTSUSPEND, PRERESUME) and has_gpus(event.job):
        renew(event)
    elif event.type in ENDINGS and has_gpus(event.job):
        end(event)
    event.accept()


# PBS runs a hook with __name__ set to "builtins", so there is no guard.
main()
