"""`python -m skyhop.controller [DESCRIPTOR]`, where the descriptor holds the controller's post."""

import os
import sys
import threading
import time

from skyhop.base.home import Home
from skyhop.base.reporter import Reporter
from skyhop.clusters.broker import Broker
from skyhop.clusters.renewing import RENEWAL, Renewals
from skyhop.controller.loop import Loop
from skyhop.controller.process import ensure_running, post_name
from skyhop.controller.succession import Succession
from skyhop.jobs.machines import machines
from skyhop.serve.machine import ServiceMachine

_LINGER_SECONDS = 5


class _Logger(Reporter):
    def working(self, activity: str, detail: str = "") -> None:
        """Each run shows its own wait as its reason."""

    def _write(self, line: str) -> None:
        super()._write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}")


def _await_successor() -> None:
    while not succession.successor():
        time.sleep(1)
    broker.reporter.note(f"Giving way to the newer Skyhop of {succession.successor()}.")
    stop.set()


broker, stop = Broker(Home(), _Logger()), threading.Event()
succession = Succession(broker.home, post_name())
if sys.argv[1:]:
    succession.take_office()
    threading.Thread(target=_await_successor, daemon=True).start()
kinds = {**machines(broker), "service": ServiceMachine(broker), RENEWAL: Renewals(broker)}
Loop(broker, kinds).run(_LINGER_SECONDS, stop)
if sys.argv[1:]:
    python = succession.successor()
    (broker.home.root / f"{post_name()}.pid").unlink(missing_ok=True)
    os.close(int(sys.argv[1]))
    # Work may have come while it still held its post.
    ensure_running(broker.home, broker.database, python)
