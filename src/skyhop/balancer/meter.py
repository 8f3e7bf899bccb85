"""Counts requests, and keeps the recent history that scaling needs."""

import bisect
from collections import Counter, deque

from skyhop.balancer.values import LONGEST_WINDOW

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Meter:
    def __init__(self, now: float) -> None:
        self.requests = self.retries = self.broken = 0
        self.statuses: Counter[int] = Counter()
        self.waits = [0] * (len(BUCKETS) + 1)
        self.waited = 0.0
        self._history = deque([(now, 0, 0.0)])
        """A time, the requests until then, and the seconds that they spent in flight."""

    def answered(self, status: int, seconds: float) -> None:
        self.statuses[status] += 1
        self.waits[bisect.bisect_left(BUCKETS, seconds)] += 1
        self.waited += seconds

    def sample(self, now: float, in_flight: int) -> None:
        then, _, busy = self._history[-1]
        self._history.append((now, self.requests, busy + in_flight * (now - then)))
        while self._history[1][0] < now - LONGEST_WINDOW:
            self._history.popleft()

    def means(self, now: float, window: float) -> tuple[float, float]:
        """Requests a second, and requests in flight."""
        first = max(0, bisect.bisect_left(self._history, (now - window,)) - 1)
        then, requests, busy = self._history[first]
        last, _, busy_at_last = self._history[-1]
        in_flight = (busy_at_last - busy) / (last - then) if last > then else 0
        return (self.requests - requests) / max(now - then, 1), in_flight
