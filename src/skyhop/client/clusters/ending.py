"""Operations that end a cluster's bill, now or on a timer."""

from skyhop.base.errors import ClusterNotUpError
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.spec.resources import Autostop, Hook

_SETTING_SECONDS = 60


@served
def autostop(
    broker: Broker, name: str, autostop: Autostop | None, hooks: tuple[Hook, ...] = ()
) -> None:
    """Any hooks replace those that the cluster has."""
    from skyhop.clusters import enrolment, running

    with running.reach(broker, name) as (cluster, links):
        enrolment.require_autostop(broker, cluster, autostop)
        # Held, or the shortest timers would end the nodes before they have all answered.
        enrolment.set_timers(broker, cluster, autostop, hooks or None, hold=_SETTING_SECONDS)
        running.release_timer(links[0])


@served
def stop(broker: Broker, name: str, *, grace: float | None = None, keep_head: bool = False) -> None:
    """Keeps its disks. `grace` is the seconds that its jobs get to end."""
    from skyhop.clusters import budgets, observation, running, teardown

    _spare_a_busy_controller(broker, name)
    with broker.locked(name):
        cluster = observation.refresh_locked(broker, broker.cluster(name)) or broker.cluster(name)
        teardown.require_not_going(cluster)
        if not cluster.order:
            raise ClusterNotUpError(
                f"{name} has no machines to stop.", f"Run `skyhop down {name}`."
            )
        teardown.require_stoppable(broker, cluster.order)
        running.wind_down(broker, cluster, "stop", grace=grace, keep_outputs=True)
        teardown.stop(broker, cluster.order, keep_head)
    budgets.after_change(broker, None)


@served
def down(
    broker: Broker,
    name: str,
    *,
    purge: bool = False,
    grace: float | None = None,
    discard_outputs: bool = False,
) -> None:
    """Deletes it. `purge` drops its record even if that fails."""
    from skyhop.clusters import budgets, observation, running, teardown

    broker.cluster(name)
    if not purge:
        _spare_a_busy_controller(broker, name)
    with broker.locked(name, interrupt=True):
        cluster = broker.clusters.find(name)
        if cluster and cluster.outputs:
            cluster = observation.refresh_locked(broker, cluster)
        if cluster is None:  # the command that held the lock has seen to it
            return
        keep_outputs = not (discard_outputs or purge)
        running.wind_down(broker, cluster, "down", grace=grace, keep_outputs=keep_outputs)
        teardown.terminate(broker, cluster, purge=purge)
    release_buckets(broker)
    budgets.after_change(broker, None)


def _spare_a_busy_controller(broker: Broker, name: str) -> None:
    from skyhop.clusters.names import controller_name

    for area in (area for area in ("jobs", "serve") if name == controller_name(area)):
        from skyhop.client.remote.calling import require_no_work

        require_no_work(broker, area)


def release_buckets(broker: Broker) -> None:
    if broker.database.run("SELECT 1 FROM buckets LIMIT 1"):
        from skyhop.clusters import buckets

        buckets.release(broker)
