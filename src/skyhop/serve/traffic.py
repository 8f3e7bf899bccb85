"""A service's side of its balancer: the settings, the way to each replica, and draining."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path

from skyhop.agent.disk import is_locked
from skyhop.balancer import values
from skyhop.balancer.control import Balancer
from skyhop.base.home import Home
from skyhop.jobs.records import Attempt, Run, Stage
from skyhop.serve import scaling
from skyhop.serve.context import Context
from skyhop.serve.records import Address, Replica, ReplicaStatus
from skyhop.spec.service import Service as Section
from skyhop.transport import bundle, tunnel

_LAST_CALL_SECONDS = 10


def open_endpoint(home: Home, name: str, section: Section) -> str:
    """Its URL. It can be repeated, and brings a dead balancer back."""
    given, tls = section.load_balancer, section.tls
    settings = values.Settings(
        host=given.host,
        port=given.port,
        certfile=tls.certfile if tls else None,
        keyfile=tls.keyfile if tls else None,
        token=given.token,
        policy=section.load_balancing_policy,
        stream_timeout_seconds=given.stream_timeout_seconds,
        hold_seconds=given.hold_seconds,
        most_held=given.max_held_requests,
        alarm=(sys.executable, "-m", "skyhop.controller.alarm", name),
    )
    return Balancer(home, name).start(settings).url


def address_of(context: Context, replica: Replica, attempt: Attempt) -> Address | None:
    """A replica that is not on this machine is reached only through a tunnel."""
    if replica.address and (replica.address[1] or is_locked(_tunnel(context, replica))):
        return replica.address
    cluster = context.broker.clusters.find(attempt.cluster)
    if not (cluster and cluster.nodes and attempt.listens):
        return None
    head, port = context.broker.links(cluster)[0], attempt.listens[1]
    if head.transport.own_machine:
        return "127.0.0.1", port
    argv = head.transport.argv(bundle.tunnel_script(head.node_id, port))
    return tunnel.ensure(_tunnel(context, replica), argv), None


def end_tunnel(context: Context, replica: Replica) -> None:
    tunnel.end(_tunnel(context, replica))


def route(context: Context, runs: Mapping[int, Run]) -> None:
    table = [
        values.Replica(
            each.id,
            *each.address,
            scaling.capacity(context.section.replica_policy, each.accelerator),
        )
        for each in context.staying
        if each.is_ready and each.is_admitted and each.address
    ]
    context.balancer.route(table, [number for number, run in runs.items() if run.outcome])
    for replica in context.replicas:
        replica.is_routed = any(each.id == replica.id for each in table)


def refuse_if_failed(context: Context) -> None:
    """No replica will come for those who wait. They may be strangers, so they get no reason."""
    is_failed = context.progress.is_stuck and not context.staying
    if is_failed and context.services.get(context.name)[0] == context.service:  # no update since
        context.balancer.turn_away("This service has failed. `skyhop serve status` says why.")


def release_drained(context: Context, runs: Mapping[int, Run]) -> None:
    """After `route`. Ends those that have left, once they have answered or had their time."""
    leaving = [r for r in context.replicas if r.left_at and r.id in runs and not runs[r.id].outcome]
    load = context.balancer.load() if leaving else None
    for replica in leaving:
        assert replica.left_at
        is_going_down, attempts = context.service.is_going_down, runs[replica.id].attempts
        if not is_going_down and attempts and attempts[0].stage is Stage.LEAVING:
            continue  # its hooks have until the node is taken
        seconds = 0.0
        if replica.status is ReplicaStatus.SHUTTING_DOWN and not context.service.is_purged:
            seconds = (
                _LAST_CALL_SECONDS if is_going_down else context.section.load_balancer.drain_seconds
            )
        if not (load and load.in_flight.get(replica.id)) or time.time() > replica.left_at + seconds:
            context.jobs.cancel(replica.job_id, replica.id, replica.reason)


def _tunnel(context: Context, replica: Replica) -> Path:
    return context.broker.home.folder("tunnels") / f"{replica.job_id}-{replica.id}"
