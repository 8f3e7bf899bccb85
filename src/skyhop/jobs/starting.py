"""Takes an attempt from nothing to a submitted script, a short step at a time."""

import functools
import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from skyhop.base.errors import BudgetError, ResourcesUnavailableError, SkyhopError, UnreachableError
from skyhop.base.parallel import in_parallel
from skyhop.clusters import (
    budgets,
    containers,
    enrolment,
    estimates,
    launch,
    names,
    ports,
    suitability,
)
from skyhop.clusters.provisioning import Provisioning
from skyhop.clusters.records import Cluster, ClusterStatus
from skyhop.clusters.steps import DeadlineError
from skyhop.jobs import placing, snapshot
from skyhop.jobs.context import IDLE_SECONDS, Context
from skyhop.jobs.records import SURVEY, Attempt, Stage, Status
from skyhop.jobs.survey import manager_name
from skyhop.jobs.workers import WAIT
from skyhop.providers.errors import NoCapacity, ProviderError, QuotaExceeded, Transient
from skyhop.providers.values import Feature, Placement, Wait
from skyhop.spec.resources import Autostop
from skyhop.spec.task import Task
from skyhop.transport.link import NodeGoneError

_NO_OFFER_SECONDS = 60
_COPYING_SECONDS = 2
_MOST_TASK_IDS = 500
_MOST_DUDS = 3
_FETCHING_SECONDS = 600


def new_attempt(
    context: Context, tries: tuple[Placement, ...] = (), last_try_at: float | None = None
) -> None:
    run, job, now = context.run, context.job, time.time()
    name = names.managed_name(run.name, job.id, run.task_id)
    token = os.urandom(12).hex()
    run.attempts.append(
        Attempt(cluster=name, token=token, began_at=now, tries=tries, last_try_at=last_try_at)
    )
    cluster = Cluster(
        name=name,
        owner=job.owner,
        workspace=job.workspace,
        launched_at=now,
        manager=manager_name(job.id, run.task_id),
        config=job.config,
    )
    with context.broker.database.transaction():
        # Read afresh: a change of budget reaches only the clusters that are on record by then.
        context.broker.clusters.add(replace(cluster, purse=context.jobs.job(job.id).purse))
        context.broker.timelines.open(cluster, now)
        context.save()


def provision(context: Context, attempt: Attempt) -> Wait | None:
    """None once the cluster is up, or the run has been concluded."""
    broker, run = context.broker, context.run
    is_first = not any(each.start_at for each in run.attempts)
    try:
        if wait := _rent(context, attempt):
            return wait
    except BudgetError as error:
        context.conclude(Status.FAILED_PRECHECKS if is_first else Status.FAILED, error.message)
        return None
    except ResourcesUnavailableError as error:
        provisioning = context.memory.provisionings[attempt.cluster]
        refusals = provisioning.refusals
        may_pass = any(isinstance(r.error, NoCapacity | QuotaExceeded) for r in refusals)
        if attempt.tries and (may_pass or not context.job.replicas_of):
            refuse(context, attempt)
            return None
        # A benchmark's candidates were never planned, so its other runs prove nothing.
        has_run = not context.job.estimates and context.jobs.has_run(run.job_id)
        had_offers = not is_first or provisioning.shortage or has_run
        if may_pass or (had_offers and not refusals):  # as when a pool's hosts are down
            return Wait(error.message.splitlines()[0], _NO_OFFER_SECONDS)
        context.conclude(
            Status.FAILED_PRECHECKS if is_first else Status.FAILED_NO_RESOURCE, str(error)
        )
        return None
    context.jobs.set_short_of(run, None)
    cluster = broker.cluster(attempt.cluster)
    broker.timelines.enter(cluster.name, "boot")
    try:
        if not (wait := enrolment.booting(broker, cluster)):
            _equip(context, cluster)
    except (UnreachableError, NodeGoneError, DeadlineError, Transient) as error:
        wait = Wait(error.message)
    except ProviderError as error:  # to wait that out would keep its machines billing for good
        raise SkyhopError(error.message, error.remedy) from error
    if wait:
        return _await_boot(context, attempt, cluster, wait)
    assert cluster.order
    placement = cluster.order.placement
    attempt.cloud, attempt.region, attempt.zone = placement.cloud, placement.region, placement.zone
    attempt.machine, attempt.use_spot = placement.machine, placement.use_spot
    attempt.kind, attempt.per_hour = estimates.kind_of(placement), placement.total_per_hour
    timer = broker.cluster(cluster.name).autostop
    attempt.ends_itself = bool(timer and timer.down)
    attempt.seen_at, is_waking = time.time(), attempt.stage is Stage.WAKING
    attempt.stage = Stage.READY
    with broker.database.transaction():
        if is_waking:
            attempt.stage = Stage.RUNNING if attempt.job_id else Stage.SUBMITTING
            broker.clusters.update(cluster.name, spared_until=time.time() + _FETCHING_SECONDS)
        broker.clusters.update(
            cluster.name, status=ClusterStatus.UP, reason="", has_been_up=True, limit_at=None
        )
        context.save()
        context.jobs.agenda.wake(SURVEY, priority=10_000)
    forget(context, attempt)
    budgets.after_change(broker, context.job.purse)
    return None


def _await_boot(context: Context, attempt: Attempt, cluster: Cluster, wait: Wait) -> Wait | None:
    """Machines that never get ready are replaced, but not for ever, since each of them bills."""
    assert cluster.order
    booting, now = context.memory.booting_since, time.monotonic()
    if booting.get(cluster.name, ("", 0))[0] != cluster.order.id:
        booting[cluster.name] = cluster.order.id, now
    if now < booting[cluster.name][1] + context.broker.config.provision.timeout:
        return wait
    del booting[cluster.name]
    attempt.duds += 1
    context.save()
    if attempt.duds < _MOST_DUDS:
        return context.memory.provisionings[cluster.name].give_up(cluster, NoCapacity(wait.reason))
    is_first = not any(each.start_at for each in context.run.attempts)
    context.conclude(
        Status.FAILED_PRECHECKS if is_first else Status.FAILED_NO_RESOURCE,
        f"{_MOST_DUDS} times in a row, its machines came up and never got ready: {wait.reason}",
    )
    return None


def refuse(context: Context, attempt: Attempt) -> None:
    context.run.refused_at |= {each.infra: time.time() for each in attempt.tries}
    context.end_attempt(attempt, "No spot machine was granted.")
    context.save()


def forget(context: Context, attempt: Attempt) -> None:
    context.memory.provisionings.pop(attempt.cluster, None)
    context.memory.booting_since.pop(attempt.cluster, None)


def _rent(context: Context, attempt: Attempt) -> Wait | None:
    broker, job, run, task = context.broker, context.job, context.run, context.task
    known = context.memory.provisionings
    offers = functools.cache(
        lambda: (
            attempt.tries or placing.for_attempt(job, run, placing.offers_now(broker, job, task))
        )
    )
    if attempt.cluster not in known:
        left = task.estimated_duration and max(
            1, task.estimated_duration - run.seconds_run(time.time())
        )
        known[attempt.cluster] = Provisioning(
            broker,
            attempt.cluster,
            replace(task, estimated_duration=left),
            offers,
            retry_until_up=not attempt.tries,
        )
    provisioning = known[attempt.cluster]
    last_try_at = attempt.last_try_at
    provisioning.candidates = lambda: () if last_try_at and time.time() > last_try_at else offers()
    while True:
        before = broker.cluster(attempt.cluster).order
        if not before:
            anywhere, wanted = _wishes(offers())
            in_line = functools.partial(context.jobs.ahead_in_line, run)
            if ahead := in_line(anywhere) or in_line(wanted):
                context.jobs.set_short_of(run, wanted)
                return Wait(f"Job {ahead} has a higher priority, and waits for the same machine", 5)
        wait = provisioning.step()
        if wait is None:
            return None
        if not before and (order := broker.cluster(attempt.cluster).order):
            placement = order.placement
            context.tell(f"Asking {placement.infra} for {order.machines} x {placement.machine}.")
            if last_try_at:
                attempt.tried_at = time.time()
                context.save()
        if wait.seconds:
            break
    if broker.cluster(attempt.cluster).order:
        return wait
    context.jobs.set_short_of(run, wanted)
    return Wait(f"Waiting for capacity: {provisioning.shortage}", wait.seconds)


def _wishes(offers: Sequence[Placement]) -> tuple[str, str]:
    """Its machine, and that with its region if it has only one: it holds nobody up elsewhere."""
    best = offers[0]
    machine = f"{best.cloud} {best.machine}"
    is_pinned = all(each.region == best.region for each in offers)
    return machine, f"{machine} in {best.region}" if is_pinned else machine


def _equip(context: Context, cluster: Cluster) -> None:
    broker, task = context.broker, snapshot.thaw(context.broker, context.job, context.run)
    assert cluster.order
    resources = suitability.matching_alternative(broker, cluster.order, without_timer(task))
    enrolment.enrol(broker, cluster)
    hold = broker.config.provision.timeout
    enrolment.set_timers(
        broker, cluster, _safety_timer(context, cluster), task.hooks, task.envs, hold=hold
    )
    containers.prepare(broker, cluster, task, True)
    ports.change(broker, cluster, resources.ports)


def without_timer(task: Task) -> Task:
    return replace(task, resources=tuple(replace(each, autostop=None) for each in task.resources))


def _safety_timer(context: Context, cluster: Cluster) -> Autostop | None:
    """A stop is best, since the disk then keeps the result for the controller's return."""
    assert cluster.order
    provider = context.broker.provider(cluster.order)
    features = provider.features_of(cluster.order)
    if obstacle := provider.timer_obstacle(cluster.order):
        context.tell(f"Warning: only the controller can end its bill, so keep that up: {obstacle}")
        return None
    seconds = IDLE_SECONDS + context.task.hold_on_failure
    if not cluster.order.placement.total_per_hour or not features & {
        Feature.STOP,
        Feature.AUTODOWN,
    }:
        return None
    return Autostop(seconds, down=Feature.STOP not in features, wait_for="jobs")


def submit(context: Context, attempt: Attempt, cluster: Cluster) -> Wait | None:
    broker, job, run = context.broker, context.job, context.run
    if attempt.stage is Stage.READY:
        if any(
            e is not attempt and e.start_at and not e.is_silent
            for e in context.attempts_before(Stage.GONE)
        ):
            broker.timelines.enter(cluster.name, "wait", "for the last attempt to end")
            return Wait("Waiting for the last attempt to end", 0.2)
        if job.is_group and (wait := _meet_group(context)):
            broker.timelines.enter(cluster.name, "wait", "for its group")
            return wait
        if mounts := context.task.storage_mounts:
            from skyhop.clusters.mounting import attach_step

            if wait := attach_step(broker, cluster, mounts, attempt.token):
                return Wait(wait.reason, _COPYING_SECONDS if wait.seconds else 0.001)
        attempt.stage, attempt.start_at = Stage.SUBMITTING, time.time()
        attempt.seen_at = attempt.start_at
        context.save()
    runs = context.jobs.runs(job.id) if len(job.tasks) > 1 else [run]
    task = without_timer(snapshot.thaw(broker, job, run))
    ids = [_task_id(context, each.name, each.task_id) for each in runs[:_MOST_TASK_IDS]]
    variables = {
        "SKYPILOT_TASK_ID": _task_id(context, run.name, run.task_id),
        "SKYPILOT_TASK_IDS": "\n".join(ids),
        "SKYPILOT_MANAGED_JOB_ID": str(job.id),
        "SKYHOP_ATTEMPT": str(sum(bool(each.start_at) for each in run.attempts) - 1),
    }
    if job.is_group:
        variables |= {"SKYPILOT_JOBGROUP_NAME": job.name, "SKYPILOT_ROOT_JOB_ID": str(job.id)}
    left = task.max_duration and max(1, task.max_duration - run.seconds_run(time.time()))
    task = replace(
        task,
        name=run.name,
        envs=variables | dict(task.envs),
        max_duration=left,
        run=task.run or ":",
    )
    if job.workers_of:  # it leaves the GPUs to the jobs that borrow it
        idle = tuple(replace(each, accelerator=None, instance_type=None) for each in task.resources)
        task = replace(task, run=WAIT, resources=idle)
    upstream = [each for each in runs if each.template in job.parents[run.template]]
    trees = snapshot.trees_of(broker.home, job, run, upstream)
    attempt.job_id = launch.submit(
        broker, cluster, task, trees, launch.LaunchOptions(), attempt.token
    )
    attempt.stage = Stage.RUNNING
    context.save()
    return None


def _task_id(context: Context, name: str, task_id: int) -> str:
    job = context.job
    stamp = time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(job.submitted_at))
    return f"sky-managed-{stamp}-{int(job.submitted_at % 1 * 1e6):06}_{name}_{job.id}-{task_id}"


def _meet_group(context: Context) -> Wait | None:
    """No task starts until all have machines, and each learns where the others are."""
    broker, job = context.broker, context.job
    clusters = {}
    for run in (run for run in context.jobs.runs(job.id) if not run.outcome):
        cluster = broker.clusters.find(run.attempts[-1].cluster) if run.attempts else None
        if cluster and cluster.has_been_up:
            clusters[run.name] = cluster
        elif not any(attempt.start_at for attempt in context.run.attempts):
            own = broker.cluster(context.run.attempts[-1].cluster)
            broker.links(own)[0].call("hold", seconds=broker.config.provision.timeout)
            return Wait(f"Waiting for {run.name}, of its group, to get machines", 1)
    if not job.header.inter_connection:
        return None
    addresses = {
        f"{name}-{node.rank}.{job.name}": node.private_address or node.address
        for name, cluster in clusters.items()
        for node in cluster.nodes
    }

    def introduce(cluster: Cluster) -> None:
        try:
            if not all(
                link.call("name_hosts", addresses=addresses) for link in broker.links(cluster)
            ):
                context.tell(
                    f"Warning: {cluster.name} may not change /etc/hosts, "
                    "so the group's names don't resolve there."
                )
        except SkyhopError as error:
            context.tell(
                f"Warning: {cluster.name} was not told the group's addresses: {error.message}"
            )

    in_parallel(introduce, list(clusters.values()))
    return None
