"""Services as users see them. These are the objects of `serve status -o json`."""

import fnmatch
from collections.abc import Sequence

from msgspec import Struct

from skyhop.balancer.control import Balancer, BalancerError
from skyhop.balancer.values import Load
from skyhop.clusters.broker import Broker
from skyhop.jobs.records import Jobs, Stage
from skyhop.serve.records import (
    MOST_FAILURES,
    Progress,
    Replica,
    ReplicaStatus,
    Service,
    Services,
    ServiceStatus,
    Standing,
    in_force,
    no_service,
    version_of,
)

_LEAVING = ReplicaStatus.SHUTTING_DOWN, ReplicaStatus.PREEMPTED


class ReplicaView(Struct, frozen=True, kw_only=True):
    replica_id: int
    name: str
    """Of its cluster."""
    version: int
    status: ReplicaStatus
    reason: str
    infra: str
    resources: str
    use_spot: bool
    port: int | None
    """On its own host."""
    launched_at: float
    in_flight: int


class ServiceView(Struct, frozen=True, kw_only=True):
    name: str
    status: ServiceStatus
    reason: str
    endpoint: str
    version: int
    active_versions: list[int]
    """Those that get traffic."""
    owner: str
    workspace: str
    created_at: float
    target_replicas: int
    ready_replicas: int
    """Those that the balancer sends requests to."""
    requests_per_second: float
    in_flight: int
    held: int
    cost: float
    budget: float | None
    replicas: list[ReplicaView]


class ServicePage(Struct, frozen=True):
    items: list[ServiceView]
    next: str | None


def named(broker: Broker, name: str) -> tuple[Service, Progress]:
    """For a name that a user typed. Only those that they can list are suggested in its place."""
    services = Services(broker.database)
    if found := name.isprintable() and services.find(name):
        return found
    others = (found[0] for found in map(services.find, services.names()) if found)
    raise no_service(name, [e.name for e in others if broker.lists(e.owner, e.workspace)])


def views(broker: Broker, patterns: Sequence[str]) -> list[ServiceView]:
    return page(broker, patterns, "", None).items


def page(broker: Broker, patterns: Sequence[str], after: str, limit: int | None) -> ServicePage:
    services, (condition, whose) = Services(broker.database), broker.listed()
    rows = broker.database.run(f"SELECT name FROM services WHERE {condition}", *whose)
    listed = [name for (name,) in rows]
    chosen = {name for each in patterns for name in fnmatch.filter(listed, each) or [each]}
    for name in sorted(chosen.difference(listed)):
        found = name.isprintable() and services.find(name)
        if not (found and broker.may_see(found[0].owner, found[0].workspace)):
            raise no_service(name, listed)
    names = sorted(name for name in chosen or listed if name > after)
    shown = [each for name in names[:limit] if (each := view(broker, name))]
    return ServicePage(shown, names[limit - 1] if limit and names[limit:] else None)


def view(broker: Broker, name: str) -> ServiceView | None:
    """None once it has gone."""
    load, fault = None, ""
    try:
        load = Balancer(broker.home, name).load()
    except BalancerError as error:
        fault = str(error)
    with broker.database.reading():
        found = Services(broker.database).find(name)
        return _service_view(broker, *found, load, fault or found[1].fault) if found else None


def _service_view(
    broker: Broker, service: Service, progress: Progress, load: Load | None, fault: str
) -> ServiceView:
    services, version = Services(broker.database), in_force(service, progress)
    replicas = [r for r in services.replicas(service.name) if _is_shown(r)]
    shown = [_replica_view(broker, service, progress, each, load) for each in replicas]
    serving = [v for v, r in zip(shown, replicas, strict=True) if r.is_routed]
    status, reason = _verdict(service, progress, shown, bool(serving))
    if fault and not service.is_going_down:
        status, reason = ServiceStatus.CONTROLLER_FAILED, fault
    costs = broker.ledger.spending(purse=service.log_name)
    return ServiceView(
        name=service.name,
        status=status,
        reason=reason,
        endpoint=services.endpoint(service.name),
        version=version.number,
        active_versions=sorted({each.version for each in serving}),
        owner=service.owner,
        workspace=service.workspace,
        created_at=service.created_at,
        target_replicas=progress.target,
        ready_replicas=len(serving),
        requests_per_second=load.requests_per_second if load else 0,
        in_flight=sum(load.in_flight.values()) if load else 0,
        held=load.held if load else 0,
        cost=round(sum(cost.compute + cost.other for cost in costs), 6),
        budget=Jobs(broker.database).job(version.job_id).budget,
        replicas=shown,
    )


def _is_shown(replica: Replica) -> bool:
    return not replica.is_gone or replica.status.is_failed()


def _verdict(
    service: Service, progress: Progress, replicas: list[ReplicaView], is_serving: bool
) -> tuple[ServiceStatus, str]:
    if service.is_going_down:
        stuck = [each.reason for each in replicas if each.status is ReplicaStatus.FAILED_CLEANUP]
        status = ServiceStatus.FAILED_CLEANUP if stuck else ServiceStatus.SHUTTING_DOWN
        return status, "".join(stuck[:1])
    if progress.version != service.versions[-1].number and not is_serving:
        return ServiceStatus.CONTROLLER_INIT, ""
    standing = progress.standings.get(in_force(service, progress).job_id, Standing())
    failing = standing.failures >= MOST_FAILURES and (
        f"Its replicas keep failing. {standing.complaint}"
    )
    notes = progress.rolled_back.get(service.versions[-1].number), failing, progress.obstacle
    reason = " ".join(note for note in notes if note)
    if is_serving:
        return ServiceStatus.READY, reason
    if any(not each.status.is_failed() and each.status not in _LEAVING for each in replicas):
        return ServiceStatus.REPLICA_INIT, reason
    if progress.is_stuck:
        return ServiceStatus.FAILED, reason
    return ServiceStatus.REPLICA_INIT if progress.target else ServiceStatus.NO_REPLICA, reason


def _replica_view(
    broker: Broker, service: Service, progress: Progress, replica: Replica, load: Load | None
) -> ReplicaView:
    run = Jobs(broker.database).run(replica.job_id, replica.id)[0]
    attempt = run.attempts[0] if run.attempts else None
    status, reason = replica.status, replica.reason
    cluster = attempt and attempt.stage is Stage.OVER and broker.clusters.find(attempt.cluster)
    if cluster and "may still be billing" in cluster.reason:
        status, reason = ReplicaStatus.FAILED_CLEANUP, cluster.reason
    return ReplicaView(
        replica_id=replica.id,
        name=attempt.cluster if attempt else "",
        version=version_of(service, progress, replica.job_id).number,
        status=status,
        reason=reason,
        infra=replica.place,
        resources=attempt.machine if attempt else "",
        use_spot=replica.use_spot,
        port=attempt.listens[1] if attempt and attempt.listens else None,
        launched_at=replica.launched_at,
        in_flight=load.in_flight.get(replica.id, 0) if load else 0,
    )
