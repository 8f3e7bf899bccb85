"""Operations on services. Each sees to it that a controller runs while there is one."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from skyhop.base import wording
from skyhop.base.errors import ClusterNotUpError, InputError, SkyhopError
from skyhop.client.remote.routing import at_controller, has_node, wants_node
from skyhop.client.served import served
from skyhop.clusters import names
from skyhop.clusters.broker import Broker
from skyhop.clusters.records import ClusterStatus
from skyhop.controller.process import ensure_running
from skyhop.providers.values import Placement
from skyhop.serve import listing
from skyhop.serve.listing import ServicePage, ServiceView
from skyhop.serve.origin import Origin
from skyhop.serve.records import Service, Services, ServiceStatus, UpdateMode

if TYPE_CHECKING:
    from skyhop.spec.task import Task

CONTROLLER, LOAD_BALANCER, REPLICA = "controller", "load_balancer", "replica"

_TICK_SECONDS = 0.1
_LOCK_SECONDS = 3600
_LARGEST_PAGE = 100


class ServicePlan(Struct, frozen=True):
    placement: Placement
    """The best place for one replica."""
    min_replicas: int
    max_replicas: int
    reach: list[str] = []


class Deployed(Struct, frozen=True):
    name: str
    endpoint: str
    version: int
    keeps_replicas: bool = False
    """Only its policy has changed."""


@served
def plan(broker: Broker, task: "Task") -> ServicePlan:
    """Where a replica would run, and at what price. It spends nothing."""
    from skyhop.jobs import planning, submission
    from skyhop.serve import origin, preparing
    from skyhop.spec.task import TaskFile

    if not broker.caller:  # whose certificate is not on this machine
        task = origin.describe(task, None, is_leaving=False)[0]
    replica, section = preparing.prepare(task)
    preparing.advise(broker, task, section)
    submission.check(broker, TaskFile((replica,)), 1)
    planned = planning.plan(broker, TaskFile((replica,)), 1)
    policy = section.replica_policy
    least, most = (
        count and count + policy.num_overprovision
        for count in (policy.min_replicas, policy.max_replicas)
    )
    return ServicePlan(planned.tasks[0].placement, least, most, planned.reach)


def up(broker: Broker, task: "Task", name: str | None, task_file: str | None = None) -> Deployed:
    """Returns once its endpoint listens. `task_file` is where the task was read from."""
    from skyhop.serve.origin import describe

    name = name or f"sky-service-{os.urandom(2).hex()}"
    names.check_name(name, "service")
    task, origin = describe(task, task_file, is_leaving=_is_leaving(broker))
    return _announced(broker, _up(broker, task, name, origin))


@served
@at_controller("serve", submits=True)
def _up(broker: Broker, task: "Task", name: str, origin: Origin) -> Deployed:
    """Returns once its endpoint listens, which holds requests until a replica is ready."""
    from skyhop.serve import machine, preparing, traffic, versions

    names.check_name(name, "service")  # again, since a caller of the HTTP API comes straight here
    replica, section = preparing.prepare(task)
    services = Services(broker.database)
    with versions.lock(broker.home, name, _LOCK_SECONDS):
        if done := broker.recalled("deployed"):
            return msgspec.convert(done, Deployed)
        if services.find(name):
            raise InputError(
                f"There is a service {name} already.",
                f"`skyhop serve update {name} ...` changes it. Or choose another name.",
            )
        services.wake(name)  # so that whatever is left by a kill from here on is cleared away
        ensure_running(broker.home, broker.database)
        service = Service(
            name=name, owner=broker.user, workspace=broker.config.workspace, created_at=time.time()
        )
        try:
            section = versions.with_certificate(broker.home, name, section, origin)
            endpoint = traffic.open_endpoint(broker.home, name, section)
            first = versions.freeze(broker, service, replica, section, UpdateMode.ROLLING, origin)
        except SkyhopError:
            machine.remove(broker, name)
            raise
        with broker.database.transaction():
            services.put(replace(service, versions=(first,)))
            services.set_endpoint(name, endpoint)
            broker.remember("deployed", deployed := Deployed(name, endpoint, first.number))
    ensure_running(broker.home, broker.database)
    return deployed


def update(
    broker: Broker, name: str, task: "Task", mode: UpdateMode, task_file: str | None = None
) -> Deployed:
    """Returns once the new version is on record. The old one serves until that is ready."""
    from skyhop.serve.origin import describe

    select(broker, [name])
    task, origin = describe(task, task_file, is_leaving=_is_leaving(broker))
    return _announced(broker, _update(broker, name, task, mode, origin))


@served
@at_controller("serve", submits=True)
def _update(broker: Broker, name: str, task: "Task", mode: UpdateMode, origin: Origin) -> Deployed:
    """Adds a version, which takes over as its replicas get ready."""
    from skyhop.serve import preparing, traffic, versions
    from skyhop.serve.records import in_force

    replica, section = preparing.prepare(task)
    services = Services(broker.database)
    with versions.lock(broker.home, name, _LOCK_SECONDS):
        if done := broker.recalled("deployed"):
            return msgspec.convert(done, Deployed)
        service, progress = listing.named(broker, name)
        _require_own(broker, service)
        if service.is_going_down:
            raise InputError(f"{name} is going down.", "Run `skyhop serve up` once it has gone.")
        budget = task.budget
        if budget is None and (budget := versions.budget_of(broker, service)) is not None:
            broker.reporter.note(f"Its budget stays at {wording.dollars(budget)}.")
        replica = replace(replica, budget=budget)
        section = versions.with_certificate(broker.home, name, section, origin)
        version = versions.freeze(broker, service, replica, section, mode, origin)
        endpoint = traffic.open_endpoint(broker.home, name, section)
        is_same = version.job_id == in_force(service, progress).job_id
        with broker.database.transaction():
            services.put(replace(service, versions=(*service.versions, version)))
            deployed = Deployed(name, endpoint, version.number, is_same)
            broker.remember("deployed", deployed)
        versions.set_budget(broker, service, budget)
    ensure_running(broker.home, broker.database)
    return deployed


def _require_own(broker: Broker, service: Service) -> Service:
    """A name that was free when the request came may be another user's by now."""
    broker.require_own(f"The service {service.name}", service.owner)
    return service


def _is_leaving(broker: Broker) -> bool:
    return bool(broker.login) or wants_node(broker, "serve")


def _on_the_server(broker: Broker, url: str) -> str:
    """One that listens on every address is reached by the server's own name."""
    from urllib.parse import urlsplit

    parts = urlsplit(url)
    if not broker.login or parts.hostname not in ("0.0.0.0", "::"):
        return url
    host = urlsplit(broker.login.endpoint).hostname or ""
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{parts.port}"


def _announced(broker: Broker, done: Deployed) -> Deployed:
    if broker.login:
        url = _on_the_server(broker, done.endpoint)
        if "//127." in url and "//127." not in broker.login.endpoint:
            broker.reporter.note(
                "The endpoint is on the server's loopback. To reach it from elsewhere, set "
                "load_balancer.host to 0.0.0.0, and give it a load_balancer.token."
            )
        return replace(done, endpoint=url)
    if not has_node(broker, "serve"):
        return done
    from skyhop.client.remote import endpoints

    endpoints.admit_only(broker, [view.endpoint for view in _status(broker, ())])
    url = endpoints.from_outside(broker, done.endpoint)
    if url == done.endpoint:
        port = url.rpartition(":")[2]
        broker.reporter.note(
            f"The endpoint is an address of {endpoints.NODE}. Reach it with `ssh -L "
            f"{port}:localhost:{port} {endpoints.NODE}`, or set load_balancer.host to 0.0.0.0."
        )
    return replace(done, endpoint=url)


def status(broker: Broker, patterns: Sequence[str] = ()) -> list[ServiceView]:
    """Of the services that names or globs stand for. None stands for all."""
    if broker.login:
        views = _status(broker, patterns)
        return [replace(each, endpoint=_on_the_server(broker, each.endpoint)) for each in views]
    if not has_node(broker, "serve"):
        return _status(broker, patterns)
    from skyhop.client.remote import endpoints

    try:
        views = _status(broker, patterns)
    except ClusterNotUpError:
        node = broker.clusters.find(endpoints.NODE)
        if not node or node.status is not ClusterStatus.STOPPED:
            raise
        return listing.views(broker, patterns)  # it stops only once it has no service
    return [replace(v, endpoint=endpoints.from_outside(broker, v.endpoint)) for v in views]


def _status(broker: Broker, patterns: Sequence[str]) -> list[ServiceView]:
    views, after = list[ServiceView](), ""
    while True:
        found = page(broker, patterns, _LARGEST_PAGE, after)
        views += found.items
        if not (after := found.next or ""):
            return views


@served
@at_controller("serve")
def page(
    broker: Broker,
    patterns: Sequence[str] = (),
    limit: Annotated[int, Meta(ge=1, le=_LARGEST_PAGE)] = 25,
    after: str = "",
) -> ServicePage:
    """By name. `after` is the last page's `next`."""
    ensure_running(broker.home, broker.database)
    return listing.page(broker, patterns, after, limit)


def select(broker: Broker, patterns: Sequence[str]) -> list[str]:
    return [view.name for view in status(broker, patterns)]


def down(broker: Broker, name: str, purge: bool = False) -> None:
    """Returns once it is asked for. `wait_until_down` sees it through."""
    _down(broker, name, purge)
    if has_node(broker, "serve"):
        from skyhop.client.remote.endpoints import admit_only

        admit_only(broker, [view.endpoint for view in _status(broker, ()) if view.name != name])


@served
@at_controller("serve")
def _down(broker: Broker, name: str, purge: bool) -> None:
    """Returns once it is asked for. `services/wait_until_down` sees it through."""
    from skyhop.serve import versions

    services = Services(broker.database)
    with versions.lock(broker.home, name, _LOCK_SECONDS):
        service = _require_own(broker, listing.named(broker, name)[0])
        services.put(replace(service, is_going_down=True, is_purged=purge or service.is_purged))
    ensure_running(broker.home, broker.database)


@served
@at_controller("serve")
def wait_until_down(broker: Broker, name: str) -> None:
    """Until its replicas and its endpoint have gone."""
    deadline = time.monotonic() + broker.config.provision.timeout
    services = Services(broker.database)
    while (found := services.find(name)) and found[0].is_going_down:
        ensure_running(broker.home, broker.database)
        if not (view := listing.view(broker, name)):
            return
        is_stuck = view.status is ServiceStatus.FAILED_CLEANUP and not found[0].is_purged
        if is_stuck or time.monotonic() > deadline:
            raise SkyhopError(
                f"{name} is not down yet. {view.reason or 'It may still be billing.'}",
                f"The controller keeps trying. `skyhop serve down --purge {name}` frees the name.",
            )
        broker.reporter.working(f"Taking {name} down")
        time.sleep(_TICK_SECONDS)


@served
@at_controller("serve")
def dismiss_replica(broker: Broker, name: str, replica_id: int) -> None:
    """It is drained, and replaced if the service needs it. One that has failed leaves the list."""
    replicas_of(broker, name, [replica_id])
    Services(broker.database).dismiss(name, replica_id, f"{broker.user} took it down.")
    ensure_running(broker.home, broker.database)


@served
@at_controller("serve")
def logs(
    broker: Broker,
    name: str,
    part: str,
    replica_ids: Sequence[int],
    write: Callable[[bytes], object],
    *,
    follow: bool,
    tail: int = 0,
) -> None:
    """Until the service has gone, or the replicas that were named have. None names them all."""
    from skyhop.balancer.control import Balancer
    from skyhop.serve import reading

    services = Services(broker.database)
    service = listing.named(broker, name)[0]
    replicas_of(broker, name, replica_ids)
    files, balancers = reading.Tail(broker.reporter, write), Balancer(broker.home, name).log
    replicas = services.replicas(name) if part == REPLICA else ()
    files.skip_to_tails([balancers, *(reading.log_of(broker, each) for each in replicas)], tail)
    told_until = broker.reporter.bookmarks.get("events", 0.0)
    while True:
        ensure_running(broker.home, broker.database)
        chosen = [r for r in services.replicas(name) if r.id in replica_ids or not replica_ids]
        have_ended = bool(replica_ids) and all(each.is_gone for each in chosen)
        if found := services.find(name):
            _require_own(broker, found[0])
        is_last = not follow or have_ended or not found
        if part == LOAD_BALANCER:
            files.read(balancers, is_last=is_last)
        elif part == CONTROLLER:
            events = reading.events(broker, service, told_until)
            if events := events if told_until else events[-tail:]:
                broker.reporter.bookmark("events", told_until := events[-1][0])
                write(reading.as_lines(events))
        for replica in chosen if part == REPLICA else ():
            if path := reading.log_of(broker, replica):
                prefix = b"(replica %d) " % replica.id * (len(replica_ids) != 1)
                files.read(path, prefix, is_last=is_last or replica.is_gone)
        if is_last:
            return
        broker.reporter.heed()
        time.sleep(_TICK_SECONDS)


def save_logs(
    broker: Broker,
    name: str,
    parts: Sequence[str],
    replica_ids: Sequence[int],
    below: str,
    tail: int = 0,
) -> str:
    """Returns the folder that holds a file for each part, and for each replica."""
    chosen = replicas_of(broker, name, replica_ids)
    folder = Path(below).expanduser() / "service" / name
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        wanted = {f"{part}_{n}": [n] for n in chosen} if part == REPLICA else {part: []}
        for stem, own in wanted.items():
            with (folder / f"{stem}.log").open("wb") as file:
                logs(broker, name, part, own, file.write, follow=False, tail=tail)
    return str(folder)


@served
@at_controller("serve")
def replicas_of(broker: Broker, name: str, replica_ids: Sequence[int]) -> list[int]:
    """Those that were named, or else all that are on record."""
    services = Services(broker.database)
    known = [
        each.id
        for each in services.replicas(_require_own(broker, listing.named(broker, name)[0]).name)
    ]
    if unknown := [each for each in replica_ids if each not in known]:
        raise InputError(
            f"{name} has no replica {unknown[0]}.", f"`skyhop serve status {name}` lists them."
        )
    return list(replica_ids or known)
