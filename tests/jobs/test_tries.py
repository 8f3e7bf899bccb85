"""A deadline's round of tries, stepped by hand on a clock that only the test moves."""

import time

import pytest

from skyhop.jobs import pacing, starting
from skyhop.jobs.brokers import Brokers
from skyhop.jobs.context import Context, Memory
from skyhop.jobs.records import Jobs, Stage
from skyhop.jobs.survey import Survey
from skyhop.planner import deadlines
from skyhop.providers.errors import NoCapacity
from skyhop.providers.sandbox import Sandbox
from skyhop.providers.values import Wait

pytestmark = pytest.mark.sandbox
WORK, CHANGEOVER, REFUSAL = 3600, 600, 300


class Round:
    def __init__(self, user, broker, monkeypatch, spare, refusals):
        """After so many slow refusals, the cloud leaves a try unanswered."""
        deadline = WORK + 2 * CHANGEOVER + deadlines.LATENESS + spare
        times = f"estimated_duration: {WORK}s\nchangeover: {CHANGEOVER}s\ndeadline: {deadline}s"
        with user.without_controller():
            user.submit("-d", user.write("task.yaml", f"{times}\nrun: 'true'"))
        self._broker, self._refusals, self._jobs = broker, refusals, Jobs(broker.database)
        self._start, self.seconds, self.asked_at = self._jobs.job(1).submitted_at, 0, []
        monkeypatch.setattr(time, "time", lambda: self._start + self.seconds)
        monkeypatch.setattr(Sandbox, "create", self._create)
        pacing.steer(context := self.context())
        starting.provision(context, context.run.attempts[0])

    def context(self):
        """From the records alone, as a new controller has it."""
        memory = Memory(Survey(Brokers(self._broker)))
        return Context(self._broker, memory, self._jobs.job(1), self._jobs.run(1, 0)[0])

    def steer_at(self, seconds):
        self.seconds = seconds
        pacing.steer(self.context())
        return [(each.stage, bool(each.tries)) for each in self.context().run.attempts]

    def _create(self, order):
        self.asked_at.append(self.seconds)
        if len(self.asked_at) > self._refusals:
            return Wait("Not yet", 1)
        self.seconds += REFUSAL
        raise NoCapacity("none")


@pytest.mark.parametrize(("spare", "asked_at"), [(450, [0, 300]), (950, [0, 300, 600, 900])])
def test_no_try_begins_too_late_to_be_safe(user, broker, monkeypatch, spare, asked_at):
    tries = Round(user, broker, monkeypatch, spare, refusals=4)
    assert tries.asked_at == asked_at
    assert tries.steer_at(tries.seconds) == [(Stage.OVER, True), (Stage.PROVISIONING, False)]


def test_a_try_is_given_up_a_changeover_after_its_own_start(user, broker, monkeypatch):
    tries = Round(user, broker, monkeypatch, spare=450, refusals=1)
    assert tries.steer_at(REFUSAL + CHANGEOVER - 1) == [(Stage.PROVISIONING, True)]
    assert tries.steer_at(REFUSAL + CHANGEOVER + 1)[0] == (Stage.OVER, True)


def test_the_refusals_before_a_grant_are_not_counted_as_work(user, broker, monkeypatch):
    tries, asked = Round(user, broker, monkeypatch, spare=450, refusals=1), []
    context = tries.context()
    (attempt,) = context.run.attempts
    attempt.start_at = time.time()
    tries.seconds += CHANGEOVER + 100
    context.end_attempt(attempt, "It was preempted.")
    decide = deadlines.decide
    monkeypatch.setattr(deadlines, "decide", lambda job: asked.append(job) or decide(job))
    pacing.steer(context)
    assert asked[0].work_left == pytest.approx(WORK - 100)
