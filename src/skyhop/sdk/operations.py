"""The SDK's calls. Each does its work before it returns, so `get` only hands the result on."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from skyhop.base.errors import InputError, NotSupportedError
from skyhop.client import markets, tasks
from skyhop.client.clusters import bills, ending, launching, standing
from skyhop.client.opening import open_broker
from skyhop.clusters.broker import Broker
from skyhop.clusters.launch import LaunchOptions
from skyhop.clusters.names import new_name
from skyhop.sdk.admission import admit
from skyhop.sdk.gaps import refuse
from skyhop.sdk.resources import of_task
from skyhop.sdk.results import (
    Handle,
    OptimizeTarget,
    Record,
    StatusRefreshMode,
    cluster_record,
    resources_of,
)
from skyhop.sdk.task import Dag, Task, source_of
from skyhop.spec import task as spec
from skyhop.spec.resources import Autostop, Hook
from skyhop.spec.resources import Resources as SpecResources
from skyhop.spec.resources_format import WAIT_FOR

T = TypeVar("T")
Launched = tuple[int | None, Handle | None]


def get(request_id: T) -> T:
    return request_id


def stream_and_get(request_id: T, *_: object, **__: object) -> T:
    return request_id


def reload_config() -> None:
    """Every call reads the config afresh, so there is nothing to do."""


def launch(
    task: Task | Dag,
    cluster_name: str | None = None,
    retry_until_up: bool = False,
    idle_minutes_to_autostop: float | None = None,
    wait_for: str | None = None,
    dryrun: bool = False,
    down: bool = False,
    backend: None = None,
    optimize_target: OptimizeTarget = OptimizeTarget.COST,
    no_setup: bool = False,
    clone_disk_from: None = None,
    fast: bool = False,
    resize: bool = False,
    *,
    force_setup: bool = False,
) -> Launched:
    """Returns once the job is queued. `tail_logs` follows it."""
    refuse(backend=backend, clone_disk_from=clone_disk_from)
    name = new_name() if cluster_name is None else cluster_name
    timer = _seconds(idle_minutes_to_autostop), down, _wait_for(wait_for)
    request = tasks.Request("launch", name, dryrun, *timer)
    with open_broker() as broker:
        frozen = _freeze(broker, task, request, target=optimize_target)
        if dryrun:
            preview = launching.preview(broker, frozen, name, dryrun=True, resize=resize)
            best = preview.plan.candidates[0] if preview.plan else preview.existing
            assert best
            broker.reporter.note(f"{name} would run on {best.instance_type} in {best.infra}.")
            return None, None
        options = LaunchOptions(
            retry_until_up=retry_until_up, no_setup=no_setup, force_setup=force_setup, resize=resize
        )
        job_id = launching.launch(broker, frozen, name, options)
        return job_id, Handle(standing.describe(broker, name))


def exec(
    task: Task | Dag,
    cluster_name: str,
    dryrun: bool = False,
    down: bool = False,
    backend: None = None,
) -> Launched:
    refuse(backend=backend)
    with open_broker() as broker:
        frozen = _freeze(broker, task, tasks.Request("exec", cluster_name, dryrun), mounts=False)
        if dryrun:
            standing.describe(broker, cluster_name)
            launching.preview(broker, frozen, cluster_name, dryrun=True)
            return None, None
        job_id = launching.exec(broker, frozen, cluster_name)
        if down:
            ending.autostop(broker, cluster_name, Autostop(60, down=True))
        return job_id, Handle(standing.describe(broker, cluster_name))


def optimize(dag: Dag, minimize: OptimizeTarget = OptimizeTarget.COST) -> Dag:
    """Sets each task's `best_resources`, each on its own merits."""
    if not isinstance(dag, Dag):
        raise InputError("optimize takes a Dag.", "Make the task inside `with Dag() as dag:`.")
    for task in dag.tasks:
        with open_broker() as broker:
            found = admit(broker, source_of(task), tasks.Request("optimize"))
            frozen = _by_estimate(task, tasks.single(found, complete=False), minimize)
            plan = launching.plan(broker, frozen)
            plan.require_fit(frozen)
            task.best_resources = resources_of(plan.candidates[0])
    return dag


def status(
    cluster_names: str | Sequence[str] | None = None,
    refresh: StatusRefreshMode | bool = StatusRefreshMode.NONE,
    all_users: bool = False,
) -> list[Record]:
    if cluster_names is not None and not cluster_names:
        return []
    names = [cluster_names] if isinstance(cluster_names, str) else cluster_names or ()
    with open_broker(all_users=all_users) as broker:
        views = standing.status(
            broker, names, refresh=refresh not in (False, StatusRefreshMode.NONE)
        )
    return [cluster_record(view) for view in views]


def start(
    cluster_name: str,
    idle_minutes_to_autostop: float | None = None,
    wait_for: str | None = None,
    retry_until_up: bool = False,
    down: bool = False,
    force: bool = False,
) -> Handle:
    timer = tasks.idle_timer(None, _seconds(idle_minutes_to_autostop), down, _wait_for(wait_for))
    with open_broker() as broker:
        launching.start(broker, cluster_name, timer, retry_until_up=retry_until_up)
        return Handle(standing.describe(broker, cluster_name))


def stop(
    cluster_name: str,
    purge: bool = False,
    graceful: bool = False,
    graceful_timeout: float | None = None,
) -> None:
    with open_broker() as broker:
        ending.stop(broker, cluster_name, grace=tasks.grace(graceful, graceful_timeout))


def down(
    cluster_name: str,
    purge: bool = False,
    graceful: bool = False,
    graceful_timeout: float | None = None,
    *,
    discard_outputs: bool = False,
) -> None:
    grace = tasks.grace(graceful, graceful_timeout)
    with open_broker() as broker:
        ending.down(broker, cluster_name, purge=purge, grace=grace, discard_outputs=discard_outputs)


def autostop(
    cluster_name: str,
    idle_minutes: float,
    wait_for: str | None = None,
    down: bool = False,
    hook: str | None = None,
    hook_timeout: float | None = None,
) -> None:
    """A negative time removes the timer."""
    timer = Autostop(idle_minutes * 60, down, _wait_for(wait_for) or WAIT_FOR[0])
    hooks = (Hook(hook, ("down" if down else "stop",), hook_timeout or 3600),) if hook else ()
    with open_broker() as broker:
        ending.autostop(broker, cluster_name, timer if idle_minutes >= 0 else None, hooks)


def endpoints(cluster: str, port: int | str | None = None) -> dict[int, str]:
    with open_broker() as broker:
        spans = standing.endpoints(broker, cluster, None if port is None else int(port))
    return {
        number: f"{address.rpartition(':')[0]}:{number}"
        for span, address in spans.items()
        for number in range(int(span.split("-")[0]), int(span.split("-")[-1]) + 1)
    }


def cost_report(days: float | None = 30) -> list[Record]:
    with open_broker() as broker:
        return [Record(asdict(view)) for view in bills.cost_report(broker, days)]


def list_accelerators(
    gpus_only: bool = True,
    name_filter: str | None = None,
    region_filter: str | None = None,
    quantity_filter: float | None = None,
    clouds: str | Sequence[str] | None = None,
    case_sensitive: bool = True,
    all_regions: bool = False,
    require_price: bool = True,
) -> dict[str, list[Record]]:
    """Names match in any case, and a machine without a price is listed too."""
    found: dict[str, list[Record]] = {}
    with open_broker() as broker:
        for cloud in [clouds] if isinstance(clouds, str) else clouds or ["*"]:
            for view in markets.gpus(
                broker, name_filter, f"{cloud}/{region_filter or '*'}", all_regions
            ):
                if quantity_filter in (None, view.count) and (view.vcpus or not gpus_only):
                    named = {"accelerator_name": view.name, "accelerator_count": view.count}
                    found.setdefault(view.name, []).append(Record(asdict(view), **named))
    return found


def _freeze(
    broker: Broker,
    task: Task | Dag,
    request: tasks.Request,
    mounts: bool = True,
    target: OptimizeTarget = OptimizeTarget.COST,
) -> spec.Task:
    if isinstance(task, Dag):
        if len(task) != 1:
            raise NotSupportedError(
                f"The Dag has {len(task)} tasks, and a cluster takes one at a time."
            )
        task = task.tasks[0]
    found = admit(broker, source_of(task), request)
    return _by_estimate(task, tasks.single(found, mounts=mounts), target)


def _by_estimate(task: Task, frozen: spec.Task, target: OptimizeTarget) -> spec.Task:
    """Puts the alternatives in order of the whole run's time, or of its cost."""
    estimator = task.time_estimator
    if estimator is None or frozen.ordered:
        return frozen

    def burden(alternative: SpecResources) -> float:
        alone = replace(frozen, resources=(alternative,))
        (resources,) = of_task(alone)
        seconds = estimator(resources)
        if target is OptimizeTarget.TIME:
            return seconds
        with open_broker() as broker:
            offers = launching.plan(broker, replace(alone, estimated_duration=seconds)).candidates
        return offers[0].total_per_hour * seconds if offers else math.inf

    return replace(frozen, resources=tuple(sorted(frozen.resources, key=burden)), ordered=True)


def _seconds(minutes: float | None) -> float | None:
    return None if minutes is None or minutes < 0 else minutes * 60


def _wait_for(given: Any) -> str | None:
    name: str | None = getattr(given, "value", given)
    if name not in (None, *WAIT_FOR):
        raise InputError(f"wait_for can't be {name!r}.", f"Choose from: {', '.join(WAIT_FOR)}.")
    return name
