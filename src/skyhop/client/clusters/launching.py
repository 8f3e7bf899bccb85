"""Operations that plan, launch and start clusters."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from skyhop.client.clusters.ending import release_buckets
from skyhop.client.clusters.standing import view_of
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.clusters.ledger import Purse
from skyhop.clusters.records import ClusterStatus
from skyhop.controller.process import ensure_running
from skyhop.spec.resources import Autostop

if TYPE_CHECKING:
    from skyhop.client.previews import Preview
    from skyhop.clusters.launch import LaunchOptions
    from skyhop.clusters.offers import Plan
    from skyhop.spec.task import Task


@served
def plan(broker: Broker, task: "Task", *, all_clouds: bool = False) -> "Plan":
    """The offers that fit, best first, and why the others do not."""
    from skyhop.clusters.offers import make_plan, with_reach

    return with_reach(broker, task, make_plan(broker, task, all_clouds=all_clouds))


@served
def preview(
    broker: Broker, task: "Task", name: str, *, dryrun: bool = False, resize: bool = False
) -> "Preview":
    """What a launch would do. It spends nothing."""
    from skyhop.client.previews import Preview
    from skyhop.clusters import launch, names, offers, resizing, suitability
    from skyhop.clusters.budgets import Budgets
    from skyhop.clusters.observation import refresh
    from skyhop.planner.ranking import fallbacks

    names.check_name(name)
    suitability.check_task(broker, task)
    if cluster := broker.clusters.find(name):
        refresh(broker, [cluster], ask_heads=False)
    cluster = broker.clusters.find(name)
    if cluster and resize and (order := resizing.resized_order(broker, cluster, task)):
        is_same = cluster.order and cluster.order.num_nodes == order.num_nodes
        status = cluster.status if is_same else ClusterStatus.INIT
        return Preview(existing=view_of(broker, replace(cluster, order=order, status=status)))
    is_reusable = cluster and cluster.order and cluster.status is not ClusterStatus.TERMINATING
    if cluster and is_reusable and launch.existing_order_fits(broker, cluster, task):
        return Preview(existing=view_of(broker, cluster))
    plan = offers.make_plan(broker, task, to_launch=not dryrun)
    plan.require_fit(task)
    suitability.check_choice(broker, task, plan.candidates[0])
    purse = Purse("a new cluster", task.budget)
    price = plan.candidates[0].total_per_hour
    Budgets(broker).require_room(broker.user, purse, price, task.estimated_duration)
    dearest = max(each.total_per_hour for each in fallbacks(task, plan.candidates))
    return Preview(plan=offers.with_reach(broker, task, plan), dearest_per_hour=dearest)


@served
def launch(broker: Broker, task: "Task", name: str, options: "LaunchOptions") -> int | None:
    """Gets or reuses the cluster, and queues the task. Gives the job's id, if there is a script."""
    from skyhop.clusters import launch, names

    names.check_name(name)
    try:
        return launch.launch(broker, name, task, options)
    finally:
        if task.storage_mounts:
            release_buckets(broker)
        _keep_renewing(broker, name)


@served
def exec(broker: Broker, task: "Task", name: str) -> int | None:
    """Queues a task on a cluster that is up. Gives the job's id, if there is a script."""
    from skyhop.clusters.running import execute

    return execute(broker, name, task)


@served
def start(
    broker: Broker, name: str, autostop: Autostop | None = None, *, retry_until_up: bool = False
) -> None:
    """Starts a stopped cluster where it was."""
    from skyhop.clusters.launch import start

    start(broker, name, autostop, retry_until_up)
    _keep_renewing(broker, name)


def _keep_renewing(broker: Broker, name: str) -> None:
    if (cluster := broker.clusters.find(name)) and cluster.renewal_settings:
        ensure_running(broker.home, broker.database)
