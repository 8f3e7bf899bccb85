"""The replicas, which of them gets a request, and the requests that wait for one."""

import asyncio
import itertools
import logging
import math
import operator
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, Protocol

from skyhop.balancer.meter import Meter
from skyhop.balancer.upstream import IDLE_SECONDS, Pool
from skyhop.balancer.values import Load, Replica, Settings

SUSPECT_SECONDS = 1
"""After a replica drops a request, it is trusted with one that can't be repeated only so often."""

_log = logging.getLogger(__name__)


class Guest(Protocol):
    """A request, as the fleet sees it."""

    def dispatch(self) -> None: ...
    def replica_lost(self) -> None: ...
    def fail(self, status: int, text: str) -> None: ...


class Member:
    def __init__(self, replica: Replica) -> None:
        self.replica, self.pool = replica, Pool(replica)
        self.guests: set[Guest] = set()
        """A set and no counter, so that no error path can count a request twice, or for ever."""
        self.turn = 0
        self.requests = self.failures = 0
        self.trouble: str | None = None
        self.is_refusing = False
        self.suspect_until = 0.0
        self.knock: asyncio.Task[None] | None = None


# The least goes first. Ties go to whichever has waited longest for its turn.
POLICIES: dict[str, Callable[[Member], Any]] = {
    "round_robin": operator.attrgetter("turn"),
    "least_load": lambda member: (len(member.guests), member.turn),
    "instance_aware_least_load": lambda member: (
        (len(member.guests) + 1) / member.replica.capacity,
        member.turn,
    ),
}


class Fleet:
    def __init__(self, ring: Callable[[], None]) -> None:
        self.settings = Settings()
        self.meter = Meter(time.monotonic())
        self.ready: list[Member] = []
        self.draining: list[Member] = []
        self.held: dict[Guest, None] = {}
        """In the order of their arrival."""
        self._ring = ring
        self._turns = itertools.count(1)

    def route(self, replicas: Iterable[Replica], lost: Collection[int]) -> None:
        before = [member.replica for member in self.ready]
        known = {_identity(member.replica): member for member in self.ready + self.draining}
        self.ready = []
        for replica in replicas:
            if replica.id not in lost:
                member = known.pop(_identity(replica), None) or Member(replica)
                member.replica = replica
                self.ready.append(member)
        self.draining = list(known.values())
        if before != [member.replica for member in self.ready]:
            ids = ", ".join(str(member.replica.id) for member in self.ready)
            _log.info("Ready replicas: %s.", ids or "none")
        for member in self.draining:
            if member.replica.id in lost:
                for guest in list(member.guests):
                    guest.replica_lost()
        self._release()

    def choose(self, now: float, tried: Collection[Member], is_cautious: bool) -> Member | None:
        """Requests that can be repeated find out, at no risk, whether a suspect has recovered."""
        able = [member for member in self.ready if not member.is_refusing]
        if tried:
            able = [member for member in able if member not in tried] or able
        if is_cautious:
            able = [member for member in able if member.suspect_until <= now] or able
        if not able:
            return None
        member = min(able, key=POLICIES[self.settings.policy])
        member.turn = next(self._turns)
        member.requests += 1
        if member.trouble:
            member.suspect_until = now + SUSPECT_SECONDS
        return member

    def hold(self, guest: Guest) -> bool:
        if len(self.held) >= self.settings.most_held or self.settings.hold_seconds <= 0:
            self._ring()
            return False
        self.held[guest] = None
        if len(self.held) == 1:
            self._ring()
        return True

    def turn_away(self, text: str) -> None:
        for guest in list(self.held):
            guest.fail(503, text)

    def blame(self, member: Member, trouble: str, is_refusing: bool) -> None:
        member.failures += 1
        member.is_refusing |= is_refusing
        member.suspect_until = time.monotonic() + SUSPECT_SECONDS
        is_news, member.trouble = member.trouble is None, trouble
        if is_news:
            _log.warning("Replica %d is failing: %s.", member.replica.id, trouble)
            self._ring()

    def absolve(self, member: Member) -> None:
        if not member.is_refusing:
            _log.info("Replica %d answers again.", member.replica.id)
            member.trouble, member.suspect_until = None, 0

    def is_troubled(self) -> bool:
        return bool(self.held) or any(member.is_refusing for member in self.ready)

    def tick(self, now: float) -> None:
        for member in self.ready:
            member.pool.prune(now - IDLE_SECONDS)
            if member.is_refusing and not member.knock:
                member.knock = asyncio.create_task(self._knock(member))
        for member in self.draining:
            member.pool.prune(math.inf)
        self.draining = [member for member in self.draining if member.guests]
        self.meter.sample(now, sum(self.in_flight().values()) + len(self.held))

    def in_flight(self) -> dict[int, int]:
        counts = {member.replica.id: len(member.guests) for member in self.ready}
        for member in self.draining:
            if member.guests:
                counts[member.replica.id] = counts.get(member.replica.id, 0) + len(member.guests)
        return counts

    def load(self, window: float) -> Load:
        rate, in_flight = self.meter.means(time.monotonic(), window)
        return Load(
            requests_per_second=rate,
            mean_in_flight=in_flight,
            in_flight=self.in_flight(),
            held=len(self.held),
            failing={each.replica.id: each.trouble for each in self.ready if each.trouble},
            requests=self.meter.requests,
        )

    async def _knock(self, member: Member) -> None:
        """So that no request has to find out whether a replica takes connections again."""
        upstream = await member.pool.connect()
        member.knock = None
        if not isinstance(upstream, str):
            upstream.discard()
            member.is_refusing = False
            self.absolve(member)
            self._release()

    def _release(self) -> None:
        if any(not member.is_refusing for member in self.ready):
            waiting, self.held = self.held, {}
            for guest in waiting:
                guest.dispatch()


def _identity(replica: Replica) -> tuple[int, str, int | None]:
    return replica.id, replica.host, replica.port
