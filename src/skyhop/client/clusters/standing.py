"""Operations that say which clusters there are, and how they are reached."""

import fnmatch
import itertools
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from skyhop.base.errors import SkyhopError
from skyhop.client.clusters.ending import release_buckets
from skyhop.client.served import served
from skyhop.client.views import ClusterPage, ClusterView, cluster_view
from skyhop.clusters.broker import Broker
from skyhop.clusters.records import Cluster, ClusterStatus
from skyhop.controller.process import ensure_running

_LARGEST_PAGE = 500


@served
def select(broker: Broker, patterns: Sequence[str]) -> list[str]:
    """The clusters that names or globs stand for. None stands for all."""
    names = list(_launch_times(broker))
    chosen: list[str] = []
    for pattern in patterns:
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            try:
                matches = [describe(broker, pattern).name]  # a managed one, or another user's
            except SkyhopError as error:
                broker.reporter.note(f"{error.message} {error.remedy}")
        chosen += matches
    return list(dict.fromkeys(chosen)) if patterns else names


def status(
    broker: Broker, patterns: Sequence[str] = (), *, refresh: bool = False
) -> list[ClusterView]:
    """The latest first."""
    views, after = list[ClusterView](), None
    while True:
        found = page(broker, patterns, _LARGEST_PAGE, after, refresh=refresh)
        views += found.items
        if not (after := found.next):
            return views


@served
def page(
    broker: Broker,
    patterns: Sequence[str] = (),
    limit: Annotated[int, Meta(ge=1, le=_LARGEST_PAGE)] = 50,
    after: tuple[float, str] | None = None,
    *,
    refresh: bool = False,
    search: str = "",
) -> ClusterPage:
    """The latest first. `after` is the last page's `next`, and `search` a part of a name, owner,
    place, machine or status. Those of managed jobs and services are there only when named."""
    times = _launch_times(broker)
    if patterns:
        wanted = set(select(broker, patterns))
        everyones = times if wanted <= times.keys() else broker.clusters.launch_times("1 = 1")
        times = {name: at for name, at in everyones.items() if name in wanted}
    names = (name for name, at in times.items() if not after or (at, name) < after)
    found = (c for c in map(broker.clusters.find, names) if c and _matches(c, search))
    clusters = list(itertools.islice(found, limit))
    last = (clusters[-1].launched_at, clusters[-1].name) if next(found, None) else None
    if refresh:
        refresh_all(broker, clusters, ask_heads=True)
        release_buckets(broker)
        clusters = list(filter(None, (broker.clusters.find(each.name) for each in clusters)))
    views = [view_of(broker, c) for c in clusters if broker.may_see(c.owner, c.workspace)]
    return ClusterPage(views, last, len(times))


@served
def describe(broker: Broker, name: str) -> ClusterView:
    """As it was last seen."""
    cluster = broker.cluster(name)
    if not broker.may_see(cluster.owner, cluster.workspace):
        broker.require_own(name, cluster.owner)
    return view_of(broker, cluster)


@served
def managed_work(broker: Broker) -> tuple[int, int, int]:
    """How many managed jobs, pools and services there are. `status` omits their clusters."""
    ensure_running(broker.home, broker.database)
    listed, whose = broker.listed()
    counts: tuple[int, int, int] = broker.database.run(
        "SELECT COUNT(*) - COUNT(workers_of) - COUNT(replicas_of), COUNT(DISTINCT workers_of), "
        f"COUNT(DISTINCT replicas_of) FROM jobs WHERE ended_at IS NULL AND {listed}",
        *whose,
    )[0]
    return counts


@served
def unconfirmed_deletions(broker: Broker) -> list[str]:
    """The ids of orders that were given back, and may still bill."""
    return [e.order.id for e in broker.ledger.being_deleted() if broker.lists(e.owner, e.workspace)]


@served
def endpoints(broker: Broker, name: str, port: int | None = None) -> dict[str, str]:
    """The address of each open port, or of that one."""
    from skyhop.clusters import ports

    return ports.endpoints(broker, broker.cluster(name), port)


@served
def change_ports(broker: Broker, name: str, opening: Sequence[str], closing: Sequence[str]) -> None:
    """Each is a port or a range, such as `8000-8010`."""
    from skyhop.client.tasks import read_ports
    from skyhop.clusters import ports

    opening, closing = read_ports(opening, "--open"), read_ports(closing, "--close")
    with broker.locked(name):
        endpoints(broker, name)  # refuses a cluster that is not up
        ports.change(broker, broker.cluster(name), opening, closing)


@served
def provision_log(broker: Broker, name: str) -> list[tuple[float, str]]:
    """What was asked of the clouds for it, and what they answered, each with its time."""
    since = 0.0
    if broker.caller:  # others may have had the name before
        others = [e for e in broker.ledger.of_cluster(name) if not broker.caller.may_touch(e.owner)]
        since = broker.cluster(name).launched_at if others else 0
    events = broker.clusters.events(name, since) if name.isprintable() else []
    if not events:
        broker.cluster(name)
    return events


def _launch_times(broker: Broker) -> dict[str, float]:
    condition, whose = broker.listed()
    return broker.clusters.launch_times(f"manager = '' AND {condition}", *whose)


def _matches(cluster: Cluster, search: str) -> bool:
    if not search:
        return True
    view = cluster_view(cluster, "")
    texts = view.name, view.owner, view.infra, view.resources, view.status.value
    return any(search.lower() in text.lower() for text in texts)


def listed(broker: Broker) -> list[Cluster]:
    return [each for each in broker.clusters.all() if broker.lists(each.owner, each.workspace)]


def refresh_all(broker: Broker, clusters: Sequence[Cluster], *, ask_heads: bool) -> None:
    """Each under its own workspace's accounts."""
    from skyhop.clusters.observation import refresh

    for workspace in {each.workspace for each in clusters}:
        there = [each for each in clusters if each.workspace == workspace]
        refresh(broker.in_workspace(workspace), there, ask_heads=ask_heads)


def view_of(broker: Broker, cluster: Cluster) -> ClusterView:
    reason = cluster.reason
    if cluster.status is ClusterStatus.INIT and not reason:
        from skyhop.state.locks import is_busy

        reason = "Its launch was interrupted. Launch it again, or take it down."
        if is_busy(broker.home, cluster.name):
            reason = "It is being launched."
    view = cluster_view(cluster, reason)
    # What was typed may hold a script and its variables, which are as private as a log.
    return view if broker.may_touch(cluster.owner) else replace(view, command="")
