"""Steers a run that has a deadline: asks the policy, and turns its move into an attempt."""

import time

from skyhop.jobs import placing, starting
from skyhop.jobs.context import IDLE_SECONDS, Context
from skyhop.jobs.records import Attempt, Stage
from skyhop.planner import deadlines
from skyhop.providers.values import Placement, Wait
from skyhop.spec.resources import infra_name

_BETWEEN_REGIONS_GB = 0.02
"""US dollars, at the large clouds' list price."""
_JUST_SEEN_SECONDS = 10
"""A job that has not been heard from for longer may have finished, and is not moved."""


def steer(context: Context) -> Wait | None:
    """What to wait for, if the run is to stay as it is."""
    run, now = context.run, time.time()
    run.attempts = [a for a in run.attempts if a.machine or a.stage is not Stage.GONE]
    current = next(iter(context.attempts_before(Stage.LEAVING)), None)
    if current and current.tries and current.stage is Stage.PROVISIONING:
        if now > current.changeover_from + context.task.changeover:
            starting.refuse(context, current)
            return steer(context)
        return None
    for old in (a for a in run.attempts if a.stage is Stage.LEAVING and not a.leave_by):
        if not current:  # the cheaper machine was refused
            old.stage, current = Stage.RUNNING, old
        elif current.stage is Stage.READY and now < (old.seen_at or 0) + _JUST_SEEN_SECONDS:
            context.end_attempt(old, "It moved to spot.")
        context.save()
    if current and (current.use_spot or current.stage is not Stage.RUNNING):
        return None
    if current and now > (current.seen_at or 0) + IDLE_SECONDS:
        return None  # one that is out of reach can't be moved
    offers = placing.offers_now(context.broker, context.job, context.task)
    spot = {each.infra: each for each in reversed(offers) if each.use_spot}
    move = deadlines.decide(_situation(context, current, offers, spot))
    if move.tries or (move.on_demand and not current):
        if current:
            current.stage = Stage.LEAVING
        elif not move.tries:
            context.tell(move.reason)
        tries = tuple(spot[name] for name in move.tries)
        starting.new_attempt(context, tries, move.last_try_at if tries else None)
        return None
    return Wait(move.reason, max(1, move.ask_at - now) if move.ask_at else 3600)


def _situation(
    context: Context, current: Attempt | None, offers: list[Placement], spot: dict[str, Placement]
) -> deadlines.Situation:
    run, task, now = context.run, context.task, time.time()
    assert task.deadline and task.estimated_duration
    ran = [attempt for attempt in run.attempts if attempt.start_at]
    done = sum(
        max(0, (a.end_at or now) - max(a.start_at or 0, a.changeover_from + task.changeover))
        for a in ran
    )
    return deadlines.Situation(
        now=now,
        submitted_at=context.job.submitted_at,
        deadline=context.job.submitted_at + task.deadline,
        work_left=task.estimated_duration - done,
        changeover=task.changeover,
        places=[
            deadlines.SpotPlace(name, f"{each.cloud}/{each.region}", each.total_per_hour)
            for name, each in spot.items()
        ],
        on_demand_price=min(
            (each.total_per_hour for each in offers if not each.use_spot), default=0
        ),
        move_dollars=sum(each.gigabytes for each in task.writes) * _BETWEEN_REGIONS_GB,
        machine=deadlines.Machine(None, current.began_at) if current else None,
        region=f"{ran[-1].cloud}/{ran[-1].region}" if ran else None,
        refused_at=run.refused_at,
        stays=[
            deadlines.Stay(
                infra_name(a.cloud, a.region, a.zone), a.changeover_from, a.end_at or now
            )
            for a in ran
            if a.use_spot
        ],
    )
