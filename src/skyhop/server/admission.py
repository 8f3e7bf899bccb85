"""Turns the documents that a client sent into tasks that are safe to run from this machine."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from skyhop.base.errors import InputError, PermissionDeniedError, ResourcesUnavailableError
from skyhop.client import jobs, tasks
from skyhop.clusters.broker import Broker
from skyhop.server.operations import Operation
from skyhop.spec.mounts import Output, url_scheme
from skyhop.spec.nodes import from_python
from skyhop.spec.problems import Location
from skyhop.spec.task import Task, TaskFile
from skyhop.spec.task_reader import Overrides
from skyhop.spec.task_writer import as_documents
from skyhop.storage.volumes import Volumes
from skyhop.team import outbox, protocol
from skyhop.team.secrets import Secrets
from skyhop.team.uploads import Uploads

_HARMLESS_SETTINGS = (
    *("vpc_name", "subnet_names", "managed_instance_group", "enable_gvnic", "enable_gpu_direct"),
    *("placement_policy", "provision_timeout", "kueue", "quota", "dws", "set_pod_resource_limits"),
    *("sbatch_options", "cpu_partition", "datacenter_only", "disable_ecc"),
)
"""Of a task's `config`. Any other needs the workspace's trust, and so will any that is added."""
_SERVICE_PORTS = range(30000, 31000)


def admit(
    broker: Broker, operation: Operation, given: Mapping[str, Any], request_id: str
) -> dict[str, Any]:
    """The operation's arguments, with tasks in place of their documents."""
    rule, is_one = operation.rule, "task" in given
    assert rule.request
    documents = [given["task"]] if is_one else given["tasks"]
    for document in documents:
        _check_workdir(document)
    found = tasks.read(broker, _source(documents))
    places = _Places(broker, operation, request_id)
    if rule.takes_files:
        names = {name for task in found.tasks for name in (*task.envs, *task.secrets)}
        unset = (each for each in found.missing if each.name in names and not each.is_mount)
        tasks.complete(replace(found, missing=tuple(unset)))
    for task in found.tasks:
        _check_powers(broker, task, given)
    found = TaskFile(tuple(map(places.resolve, found.tasks)), found.header)
    if broker.config.admin_policy:
        from skyhop.sdk import admission

        cluster = given["name"] if rule.request in ("launch", "exec") else None
        request = tasks.Request(rule.request, cluster, bool(given.get("dryrun")))
        found = replace(admission.admit(broker, _source(as_documents(found)), request), missing=())
    for task in found.tasks:  # now, since the policy's reading fills in variables once more
        _check_volumes(broker, task)
    found = replace(found, tasks=tuple(_with_secrets(broker, task) for task in found.tasks))
    arguments = {**given, **({"task": tasks.single(found)} if is_one else {"tasks": found})}
    if "planned" in operation.names and not given["pool"]:
        # A single task that fits nowhere becomes a job that fails its prechecks, with the reasons.
        with contextlib.suppress(*[ResourcesUnavailableError] * (len(found.tasks) == 1)):
            arguments["planned"] = jobs.plan(broker, found, given["num_jobs"])
    return arguments


def _source(documents: Sequence[object]) -> tasks.Source:
    return lambda _: ([from_python(each, Location("the task")) for each in documents], Overrides())


def _check_workdir(document: Mapping[str, Any]) -> None:
    """Before it is read, since the reader's complaint would tell what a path here is."""
    workdir = document.get("workdir")
    is_upload = isinstance(workdir, str) and workdir.startswith(f"{protocol.UPLOADS}/")
    if workdir is not None and not (is_upload and "/.." not in workdir and "$" not in workdir):
        raise InputError(
            "A workdir must be an upload: the server reads neither its own files nor a repository.",
            "Send it with `uploads/assemble`, as the `skyhop` command does.",
        )


def _check_powers(broker: Broker, task: Task, given: Mapping[str, Any]) -> None:
    for power in _powers(broker, task):
        broker.config.require_trust(power)
    if task.config.get("active_workspace") not in (None, broker.config.workspace):
        raise PermissionDeniedError("A task can't choose its workspace.", "Add -w NAME.")
    if task.service and task.service.tls and "origin" in given and given["origin"].pem is None:
        raise InputError("service.tls names files of the server.", "Send their text as origin.pem.")


def _powers(broker: Broker, task: Task) -> Iterator[str]:
    if task.event_callback:
        yield "event_callback"
    if task.service and task.service.load_balancer.port not in (None, *_SERVICE_PORTS):
        yield "any_port"  # the server's own among them, while it restarts
    if any(volume.host_path for volume in task.volumes.values()):
        yield "host_path"
    for cloud in {each.cloud for each in task.resources if each.cloud}:
        if broker.registry.market(cloud).runs_here:
            yield cloud
    for section in task.config.values():
        if isinstance(section, Mapping):
            yield from (key for key in section if key not in _HARMLESS_SETTINGS)


def _check_volumes(broker: Broker, task: Task) -> None:
    for name in filter(None, (volume.name for volume in task.volumes.values())):
        record = Volumes(broker.database).find(name)
        if record and not broker.may_see(record.owner, record.workspace):
            broker.require_own(f"The volume {name}", record.owner)


def _with_secrets(broker: Broker, task: Task) -> Task:
    if not task.managed_secrets:
        return task
    held = dict(map(Secrets(broker).get, task.managed_secrets))
    return replace(task, secrets=held | dict(task.secrets), managed_secrets=())


class _Places:
    """Gives each of a task's local paths its place here: among its user's uploads and outputs."""

    def __init__(self, broker: Broker, operation: Operation, request_id: str) -> None:
        self._broker = broker
        self._takes_workdir = operation.rule.takes_files
        self._takes_mounts = operation.rule.takes_files and operation.rule.request != "exec"
        self._outputs = (f"{request_id}/{number}" for number in itertools.count())

    def resolve(self, task: Task) -> Task:
        def mounted(path: str) -> str:
            return self._upload(path, self._takes_mounts)

        buckets = {
            target: replace(m, source=tuple(p if url_scheme(p) else mounted(p) for p in m.source))
            for target, m in task.storage_mounts.items()
        }
        return replace(
            task,
            workdir=task.workdir and self._upload(str(task.workdir), self._takes_workdir),
            file_mounts={target: mounted(path) for target, path in task.file_mounts.items()},
            storage_mounts=buckets,
            outputs=tuple(map(self._output, task.outputs)),
        )

    def _upload(self, path: str, is_needed: bool) -> str:
        if not is_needed:
            return str(self._broker.home.folder("uploads", "nothing"))
        return Uploads(self._broker.home, self._broker.user).path(path)

    def _output(self, output: Output) -> Output:
        place = outbox.place(self._broker.home, self._broker.user, next(self._outputs))
        return Output(output.remote, str(place))
