"""Steps the agenda's items on a bounded pool of threads.

A controller shows that it lives by holding a file lock. What it holds is taken back only once that
lock is free, so two never act on one item, however long one of them is paused.
"""

import os
import threading
import time
import traceback
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from skyhop.agent.disk import is_locked, locked, remove, try_lock
from skyhop.balancer.control import any_elsewhere
from skyhop.clusters.broker import Broker
from skyhop.state.agenda import Agenda, Item

THREADS = 24
_TICK_SECONDS = 0.05
_MOST_FAULTS = 5
_UNSHARED = "service"
"""One controller steps all of these, since it keeps what their probes found in its memory."""


class Machine(Protocol):
    def step(self, subject: str) -> float | None:
        """The seconds until its next step, or None when it is done."""

    def give_up(self, subject: str, reason: str) -> None:
        """Its steps keep raising."""


class Loop:
    def __init__(self, broker: Broker, machines: Mapping[str, Machine]) -> None:
        self._broker = broker
        self._machines = machines
        self._agenda = Agenda(broker.database)
        self._id = os.urandom(8).hex()
        self._busy: set[Item] = set()
        self._faults: Counter[Item] = Counter()
        self._given_up: set[Item] = set()
        self._freed = threading.Event()

    def run(self, linger: float, stop: threading.Event | None = None) -> None:
        """Until the agenda has been empty for `linger` seconds."""
        stop, unshared = stop or threading.Event(), None
        with locked(self._proof(self._id)), ThreadPoolExecutor(THREADS) as threads:
            self._agenda.wake_all()  # no event reached them while there was no controller
            idle_since = next_check = time.monotonic()
            while not stop.is_set() and time.monotonic() < idle_since + linger:
                self._freed.clear()
                if time.monotonic() >= next_check:
                    next_check = time.monotonic() + 1
                    self._relieve_the_dead()
                    unshared = unshared or self._claim_unshared()
                room, but_for = THREADS - len(self._busy), "" if unshared else _UNSHARED
                for item in self._agenda.take(self._id, room, but_for):
                    self._busy.add(item)
                    threads.submit(self._step, item)
                if self._busy or not self._agenda.is_empty():
                    idle_since = time.monotonic()
                self._freed.wait(_TICK_SECONDS)
        if unshared:
            os.close(unshared)
        remove(self._proof(self._id))

    def _step(self, item: Item) -> None:
        seconds: float | None = min(2 ** min(self._faults[item], 10) / 4, 300)
        try:
            seconds = self._machines[item.kind].step(item.subject)
            del self._faults[item]
            self._given_up.discard(item)
        except Exception as error:  # noqa: BLE001 - one item's fault must not end the others
            self._broker.reporter.note(f"{item.kind} {item.subject}: {traceback.format_exc()}")
            self._faults[item] += 1
            if self._faults[item] >= _MOST_FAULTS and item not in self._given_up:
                self._give_up(item, f"The controller keeps failing on it: {error!r}")
        finally:
            try:
                self._agenda.release(item, self._id, seconds)
            except Exception:  # noqa: BLE001 - only its death lets another take the item
                traceback.print_exc()
                os._exit(1)
            self._busy.discard(item)
            self._freed.set()

    def _give_up(self, item: Item, reason: str) -> None:
        try:
            self._machines[item.kind].give_up(item.subject, reason)
            self._given_up.add(item)
        except Exception:  # noqa: BLE001 - it is tried again after the next fault
            self._broker.reporter.note(f"Can't give up {item.subject}: {traceback.format_exc()}")

    def _claim_unshared(self) -> int | None:
        """Balancers can be steered only from their own machine, so they are left to it."""
        claim = try_lock(self._proof(_UNSHARED))
        if claim and any_elsewhere(self._broker.home):
            os.close(claim)
            return None
        return claim

    def _relieve_the_dead(self) -> None:
        for holder in self._agenda.holders():
            if holder != self._id and not is_locked(self._proof(holder)):
                self._agenda.take_back(holder)
                remove(self._proof(holder))

    def _proof(self, holder: str) -> Path:
        return self._broker.home.folder("locks") / f"controller-{holder}"
