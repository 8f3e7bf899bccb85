"""`python -m skyhop.controller.alarm SERVICE`, by which a balancer calls for its controller."""

import sys

from skyhop.base.home import Home
from skyhop.base.reporter import Reporter
from skyhop.clusters.broker import Broker
from skyhop.controller.process import ensure_running
from skyhop.serve.records import Services

if __name__ == "__main__":
    broker = Broker(Home(), Reporter())
    Services(broker.database).wake(sys.argv[1])
    ensure_running(broker.home, broker.database)
