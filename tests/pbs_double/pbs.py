"""A double of the module that PBS gives its hooks, with the quirks seen on OpenPBS 23.06.

    python3 pbs.py HOOK.py EVENT.json

runs the hook as PBS would, and prints what it decided as JSON.
"""

import json
import sys

QUEUEJOB = 1
MODIFYJOB = 2
EXECJOB_BEGIN = 64
EXECJOB_EPILOGUE = 256
EXECJOB_END = 512
EXECJOB_LAUNCH = 2048
EXECHOST_PERIODIC = 4096
EXECJOB_ABORT = 262144
EXECJOB_POSTSUSPEND = 524288
EXECJOB_PRERESUME = 1048576
LOG_WARNING = 6
ND_FREE = 0
ND_OFFLINE = 1
QTYPE_EXECUTION = 1
QTYPE_ROUTE = 2


class EventIncompatibleError(AttributeError):
    pass


class _Text:
    """PBS's values look like strings only through str()."""

    def __init__(self, text):
        self._text = text

    def __str__(self):
        return self._text


class _String(str):
    pass


class _Resources:
    """No dict: it has no get, gives None for what is unset, and raises for what is undefined."""

    def __init__(self, defined):
        self._defined = defined

    def __getitem__(self, name):
        if name not in self._defined:
            raise AttributeError(f"'pbs_resource' object has no attribute '{name}'")
        return None if self._defined[name] is None else _String(self._defined[name])

    def __contains__(self, name):
        return name in self._defined


def _decoded(attribute, value):
    """An attribute that is not UTF-8 is left unset."""
    return None if attribute in _given.get("not_utf8", []) else value


class _Job:
    def __init__(self, job):
        self.id = job["id"]
        self.euser = _String(job["euser"])
        self.queue = _Text(job["queue"])
        self.schedselect = _Text(job["schedselect"])
        self.Account_Name = job.get("Account_Name")
        self.project = job.get("project", "_pbs_project_default")
        self.run_version = job.get("run_version")
        self.exec_host = None
        self.exec_host2 = _String(job["exec_host2"])
        self.exec_vnode = _Text(job["exec_vnode"])
        # On a mom these two are None whatever the job asked for.
        self.Resource_List = _Resources({"select": None, "ngpus": None, **_given["resources"]})
        self.Variable_List = _decoded("Variable_List", dict(_given["variables"]))
        self.Join_Path = _Text(job.get("Join_Path", "n"))
        self.interactive = job.get("interactive")

    def in_ms_mom(self):
        return "True" if "stderr_file" in _given else False

    def stdout_file(self):
        return _given["stdout_file"]

    def stderr_file(self):
        return _given["stderr_file"]

    def delete(self):
        _result["deleted"] = True


class _QueuedJob:
    """On the server. A new job has no euser, and its queue is "" unless the user named one."""

    def __init__(self, job):
        self.euser = job.get("euser")
        self.queue = None if job["queue"] is None else _Text(job["queue"])
        self.Resource_List = _Resources({"select": None, "ngpus": None, **job["resources"]})
        self.Account_Name, self.project = job.get("Account_Name"), job.get("project")
        is_qsub = not job.get("by_api")
        self.Checkpoint = _Text("u") if is_qsub else None
        self.Variable_List = _decoded("Variable_List", {}) if is_qsub else None
        self.executable = job.get("executable")
        self.Submit_arguments = _decoded("Submit_arguments", self.executable)


class _Queue:
    def __init__(self, name):
        self.queue_type = QTYPE_ROUTE if name == "route" else QTYPE_EXECUTION


class _Vnode:
    """In an event it has no state and no comment, until the hook sets them."""

    state = comment = None

    def __init__(self, resources):
        self.resources_available = _Resources(resources)


class _Server:
    default_queue = _Text("workq")

    def queue(self, name):
        return _Queue(name)

    def vnode(self, name):
        _result["server_calls"] += 1
        if _given.get("server_is_down"):
            return None
        gpu_ids = _given.get("gpu_ids")
        vnode = _Vnode({} if gpu_ids is None else {"gpu_id": gpu_ids.get(name)})
        vnode.state, vnode.comment = _given.get("vnodes", {}).get(name, (ND_FREE, None))
        return vnode


class _Event:
    def __init__(self):
        self.type = globals()[_given["event"].upper()]
        self.hook_name = _given["hook"]
        # PBS gives up on the rest of an event whose job it could not decode.
        if not _given.get("not_utf8"):
            # Other hosts' too, and without their gpu_id.
            names = _given.get("vnode_list", [])
            self.vnode_list = {name: _Vnode({"gpu_id": None}) for name in names}
            if self.type == EXECJOB_LAUNCH:
                self.env = dict(_given["env"])
        if self.type == MODIFYJOB:
            self.job_o = _QueuedJob(_given["job_o"])
        if self.type == EXECHOST_PERIODIC:
            self.job_list = dict.fromkeys(_given["job_list"])
        elif self.type in (QUEUEJOB, MODIFYJOB):
            self.requestor = _given["requestor"]
            self.job = _QueuedJob(_given["job"])
        else:
            self.job = _Job(_given["job"])

    def __getattr__(self, name):
        raise EventIncompatibleError(f'"{name}" not found in self._param')

    def accept(self, ecode=0):
        _result["rejected"] = None
        raise SystemExit(str(ecode))

    def reject(self, emsg="", ecode=255):
        _result["rejected"] = emsg
        raise SystemExit(str(ecode))


def event():
    return _event


def server():
    return _Server()


def get_local_nodename():
    return _given["local_nodename"]


def logmsg(_level, text):
    _result["log"].append(text)


def logjobmsg(_job_id, text):
    _result["log"].append(text)


with open(sys.argv[2], encoding="utf-8") as _file:
    _given = json.load(_file)
_result = {"rejected": None, "deleted": False, "server_calls": 0, "log": []}
_event = _Event()
if _given.get("old_release"):
    del EXECJOB_POSTSUSPEND, EXECJOB_PRERESUME
hook_config_filename = _given["config"]
pbs_conf = {"PBS_HOME": _given["home"], "PBS_MOM_HOME": ""}

sys.modules["pbs"] = sys.modules[__name__]
with open(sys.argv[1], encoding="utf-8") as _file:
    _source = _file.read()
try:
    # There is no __file__. Any exit status accepts: only the last verdict counts.
    exec(compile(_source, "<embedded code object>", "exec"), {"__name__": "builtins"})  # noqa: S102
except SystemExit:
    pass
except RuntimeError as _error:
    # PBS rejects, and applies the hook's fail_action. Any other exception fails the test.
    _result["rejected"] = _result["raised"] = str(_error)
_vnodes = getattr(_event, "vnode_list", {}).items()
_result["offline"] = {name: each.comment for name, each in _vnodes if each.state == ND_OFFLINE}
# The server's vnodes, each a state and a comment, once it has the hook's changes.
_result["vnodes"] = _given.get("vnodes", {})
for _name, _vnode in _vnodes:
    _state, _comment = _result["vnodes"].get(_name, (ND_FREE, None))
    _changes = vars(_vnode)
    _result["vnodes"][_name] = (_changes.get("state", _state), _changes.get("comment", _comment))
_result["variables"] = _event.job.Variable_List if hasattr(_event, "job") else None
_result["env"] = getattr(_event, "env", None)
print(json.dumps(_result))
