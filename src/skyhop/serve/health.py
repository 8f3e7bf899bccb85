"""Brings a replica's status into line with its run and its probe."""

import time

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.jobs.context import IDLE_SECONDS
from skyhop.jobs.records import Attempt, Run, Stage, Status
from skyhop.jobs.replicas import PORT_VARIABLE
from skyhop.planner.hedging import Preemption
from skyhop.providers.interface import Firewalled
from skyhop.serve import traffic
from skyhop.serve.context import Context
from skyhop.serve.records import MOST_FAILURES, ON_DEMAND, Replica, ReplicaStatus

_SETTLED_SECONDS = 60


def follow(context: Context, replica: Replica, run: Run) -> None:
    attempt = run.attempts[0] if run.attempts else None
    if attempt and not replica.address:
        _note_machine(context, replica, run)
    if run.outcome or (attempt and attempt.stage is Stage.LEAVING):
        _judge_end(context, replica, run)
    elif attempt and attempt.stage is Stage.RUNNING:
        try:
            _probe(context, replica, run)
        except SkyhopError as error:  # the way to one replica must not hold the others up
            _bear_with(context, replica, run, error.message)
    elif attempt:
        is_up = attempt.stage in (Stage.READY, Stage.SUBMITTING)
        status = ReplicaStatus.STARTING if is_up else ReplicaStatus.PROVISIONING
        context.set_status(replica, status, run.reason)


def _note_machine(context: Context, replica: Replica, run: Run) -> None:
    cluster = context.broker.clusters.find(run.attempts[0].cluster)
    if cluster and cluster.order:
        placement = cluster.order.placement
        zones = [each.infra for each in run.tries if each.use_spot]
        if placement.infra in zones:  # it has been refused by those that came in between
            passed = zones[zones.index(replica.place) : zones.index(placement.infra)]
            context.progress.refused_at |= dict.fromkeys(passed, time.time())
        replica.place, replica.use_spot = placement.infra, placement.use_spot
        gpus = (placement.accelerators or {}).items()
        replica.accelerator = "".join(f"{name}:{count:g}" for name, count in gpus)


def _judge_end(context: Context, replica: Replica, run: Run) -> None:
    progress, now = context.progress, time.time()
    reason = run.attempts[0].reason if run.attempts else run.reason  # the run's own comes later
    if run.outcome in (Status.FAILED_NO_RESOURCE, Status.FAILED_PRECHECKS):
        progress.refused_at |= {e.infra if e.use_spot else ON_DEMAND: now for e in run.tries}
    if run.outcome is Status.FAILED_NO_RESOURCE:  # none of the places that it was sent to had room
        answers = context.broker.clusters.events(run.attempts[0].cluster)
        reason = next((text for _, text in reversed(answers) if " refused " in text), reason)
        context.let_go(replica, reason, ReplicaStatus.FAILED_PROVISION)
    elif run.outcome in (None, Status.CANCELLED) and replica.use_spot:
        progress.preemptions.append(Preemption(replica.place, now))
        context.let_go(replica, reason, ReplicaStatus.PREEMPTED)
    elif run.outcome is Status.FAILED_PRECHECKS:
        _fail(context, replica, ReplicaStatus.FAILED_PROVISION, reason)
    else:
        reason = "Its run script ended." if run.outcome is Status.SUCCEEDED else reason
        _fail(context, replica, ReplicaStatus.FAILED, reason + _port_advice(context, replica, run))


def _probe(context: Context, replica: Replica, run: Run) -> None:
    attempt = run.attempts[0]
    if not (address := traffic.address_of(context, replica, attempt)):
        return
    replica.address, probe = address, context.section_for(replica.job_id).readiness_probe
    verdict = context.memory.probers.verdict(replica.id, address, probe)
    if verdict and not verdict.complaint:
        _pass(context, replica, attempt)
        return
    is_set_up = replica.ready_at or attempt.is_set_up
    is_heard_from = time.time() < (attempt.seen_at or 0) + IDLE_SECONDS
    if not is_set_up and is_heard_from and context.jobs.job(replica.job_id).tasks[0].setup:
        context.memory.unready_since.pop(replica.id, None)
        context.set_status(replica, ReplicaStatus.STARTING, run.reason or "It is being set up.")
    elif verdict:
        _bear_with(context, replica, run, verdict.complaint)


def _bear_with(context: Context, replica: Replica, run: Run, complaint: str) -> None:
    """Until it has been unready for longer than its probe allows."""
    now, probe = time.monotonic(), context.section_for(replica.job_id).readiness_probe
    waited = now - context.memory.unready_since.setdefault(replica.id, now)
    waiting, failed = ReplicaStatus.STARTING, ReplicaStatus.FAILED_INITIAL_DELAY
    patience = probe.initial_delay_seconds
    if replica.ready_at:
        waiting, failed = ReplicaStatus.NOT_READY, ReplicaStatus.FAILED_PROBING
        patience = probe.consecutive_failure_threshold_timeout
    complaint = f"{complaint} {run.reason}".strip()
    if waited < patience:
        context.set_status(replica, waiting, complaint)
        return
    reason = f"It was not ready for {wording.duration(patience)}. {complaint}"
    _fail(context, replica, failed, reason + _port_advice(context, replica, run))


def _pass(context: Context, replica: Replica, attempt: Attempt) -> None:
    standing, now = context.standing(replica.job_id), time.time()
    context.memory.unready_since.pop(replica.id, None)
    has_token = context.section_for(replica.job_id).load_balancer.token
    if has_token and not replica.ready_at and _is_exposed(context, attempt):
        standing.failures = max(standing.failures, MOST_FAILURES - 1)  # the next would be too
        reason = (
            "It listens on every address, with no firewall of Skyhop's before it, "
            "so the token could be bypassed. Have it listen on 127.0.0.1."
        )
        _fail(context, replica, ReplicaStatus.FAILED, reason)
        return
    replica.ready_at = replica.ready_at or now
    if standing.failed_at < replica.ready_at < now - _SETTLED_SECONDS:
        standing.failures = 0
    context.set_status(replica, ReplicaStatus.READY)


def _is_exposed(context: Context, attempt: Attempt) -> bool:
    cluster = context.broker.cluster(attempt.cluster)
    assert cluster.order and attempt.listens
    provider = context.broker.provider(cluster.order)
    if isinstance(provider, Firewalled) and not provider.boots_containers:
        return False
    return bool(context.broker.links(cluster)[0].call("is_exposed", port=attempt.listens[1]))


def _fail(context: Context, replica: Replica, status: ReplicaStatus, reason: str) -> None:
    standing = context.standing(replica.job_id)
    standing.failures, standing.failed_at = standing.failures + 1, time.time()
    log = f"`skyhop serve logs {context.name} {replica.id}` has its log."
    standing.complaint = f"Replica {replica.id}: {reason} {log}"
    context.let_go(replica, reason, status)


def _port_advice(context: Context, replica: Replica, run: Run) -> str:
    wanted, given = context.section_for(replica.job_id).ports, int(run.envs[PORT_VARIABLE])
    script = context.jobs.job(replica.job_id).tasks[0].run or ""
    if given == wanted or replica.ready_at or PORT_VARIABLE in script:
        return ""
    return f" If it listens on {wanted}: that is taken on its host, so use ${PORT_VARIABLE}."
