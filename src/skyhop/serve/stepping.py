"""One step of a service. It decides, commits, and only then tells the balancer and the runs."""

import contextlib
import time
from collections.abc import Iterator, Mapping

from skyhop.balancer.control import BalancerError
from skyhop.balancer.values import Load
from skyhop.jobs.records import Run
from skyhop.serve import health, reading, rollout, scaling, staffing, traffic, versions
from skyhop.serve.context import Context
from skyhop.serve.records import Version
from skyhop.state.locks import ClusterBusyError

_BUSY_SECONDS = 0.2
_STEADY_SECONDS = 1
_ENDED_KEPT = 10


def step(context: Context) -> float:
    """The seconds until the next."""
    runs = {
        replica.id: context.jobs.run(replica.job_id, replica.id)[0]
        for replica in context.replicas
        if not replica.is_gone
    }
    dismissals = context.services.dismissals(context.name)
    for replica in context.staying:
        if context.service.is_going_down:
            context.let_go(replica, "Its service was taken down.")
        elif replica.id in dismissals:
            context.let_go(replica, dismissals[replica.id])
        else:
            health.follow(context, replica, runs[replica.id])
    context.memory.probers.keep_only([replica.id for replica in context.staying])
    context.progress.fault = ""
    if not context.service.is_going_down:
        _steer(context)
    context.save()
    with _noting_faults(context):
        traffic.route(context, runs)
        traffic.refuse_if_failed(context)
        traffic.release_drained(context, runs)
    _clear_away(context, runs, dismissals)
    is_steady = all(replica.is_ready or replica.is_gone for replica in context.replicas)
    return _STEADY_SECONDS if is_steady else _BUSY_SECONDS


def _steer(context: Context) -> None:
    _take_up_update(context)
    _roll_back(context)
    load = None
    with _noting_faults(context):
        url = traffic.open_endpoint(context.broker.home, context.name, context.section)
        context.services.set_endpoint(context.name, url)
        load = context.balancer.load(scaling.window(context.section.replica_policy))
    context.memory.probers.suspect(load.failing if load else ())
    _scale(context, load)
    staffing.adjust(context)
    version, new = context.version, context.current
    old = [replica for replica in context.staying if replica.job_id != version.job_id]
    admitted, replaced = rollout.hand_over(new, old, context.progress.target, version.mode)
    for replica in admitted:
        replica.is_admitted = context.standing(version.job_id).has_served = True
    for replica in replaced:
        context.let_go(replica, f"Version {version.number} takes its place.")


def _take_up_update(context: Context) -> None:
    """An update gives its replicas a fresh start, even if it changed nothing."""
    latest = context.service.versions[-1]
    if latest.number != context.progress.version:
        context.progress.version = latest.number
        context.standing(latest.job_id).failures = 0
        context.tell(f"Version {latest.number} is in force.")


def _roll_back(context: Context) -> None:
    failed, is_starting = context.version, any(not each.ready_at for each in context.current)
    if is_starting or not staffing.is_given_up(context) or not (safe := _fallback(context)):
        return
    reason = (
        f"Version {failed.number} never got ready, so version {safe.number} stays. "
        f"{context.standing(failed.job_id).complaint}"
    )
    context.progress.rolled_back |= dict.fromkeys(range(safe.number + 1, failed.number + 1), reason)
    context.tell(reason)


def _fallback(context: Context) -> Version | None:
    """The latest version that has served."""
    for version in reversed(context.service.versions):
        standing = context.progress.standings.get(version.job_id)
        if standing and standing.has_served and version.number not in context.progress.rolled_back:
            return version
    return None


def _scale(context: Context, load: Load | None) -> None:
    policy, progress = context.section.replica_policy, context.progress
    need = progress.target
    if load:
        need = scaling.needed(policy, load, [each.accelerator for each in context.current])
    target = context.memory.scaler.target(policy, progress.target, need, time.monotonic())
    if target != progress.target:
        measured = load and (
            f", at {load.requests_per_second:.3g} requests a second "
            f"and {load.mean_in_flight:.3g} in flight"
        )
        context.tell(f"The target goes from {progress.target} to {target}{measured or ''}.")
        progress.target = target


@contextlib.contextmanager
def _noting_faults(context: Context) -> Iterator[None]:
    """The replicas are looked after even while the balancer can't listen."""
    try:
        yield
    except BalancerError as error:
        context.progress.fault = f"{error.message} {error.remedy}".strip()
        context.save()


def _clear_away(context: Context, runs: Mapping[int, Run], dismissals: Mapping[int, str]) -> None:
    for replica in (each for each in context.replicas if each.left_at and each.id in runs):
        if runs[replica.id].outcome or context.service.is_purged:
            traffic.end_tunnel(context, replica)
        replica.is_gone = versions.is_gone(runs[replica.id])
    context.save()
    ended = sorted((r for r in context.replicas if r.is_gone), key=lambda r: -(r.left_at or 0))
    for replica in (r for n, r in enumerate(ended) if n >= _ENDED_KEPT or r.id in dismissals):
        if log := reading.log_of(context.broker, replica):
            log.unlink(missing_ok=True)
        context.services.remove_replica(context.name, replica.id)
    _close_old_jobs(context)


def _close_old_jobs(context: Context) -> None:
    broker, service = context.broker, context.service
    needed = {version.job_id for version in (context.version, _fallback(context)) if version}
    needed |= {replica.job_id for replica in context.replicas if not replica.is_gone}
    old = [job for job in versions.open_jobs(broker, context.name) if job.id not in needed]
    if not old:
        return
    with contextlib.suppress(ClusterBusyError), versions.lock(broker.home, context.name, 0):
        if context.services.get(context.name)[0] != service:  # an update may need one of them
            return
        for job in (job for job in old if versions.close(broker, job)):
            context.progress.standings.pop(job.id, None)
            for version in (each for each in service.versions if each.job_id == job.id):
                versions.forget_section(broker.home, context.name, version)
    context.save()
