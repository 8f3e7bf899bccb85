"""What passes between a balancer and those who steer it: its files, and one JSON line each way."""

from pathlib import Path

from msgspec import Struct

from skyhop.balancer.values import Endpoint, Load, Replica, Settings

SOCKET, LOCK, PID, PORT, TABLE, LOG = "socket", "lock", "pid", "port", "table.json", "log"


class Configure(Struct, tag=True):
    settings: Settings


class Route(Struct, tag=True):
    replicas: tuple[Replica, ...] = ()
    lost: tuple[int, ...] = ()


class TurnAway(Struct, tag=True):
    text: str


class Report(Struct, tag=True):
    window: float


class Stop(Struct, tag=True):
    drain_seconds: float


Command = Configure | Route | TurnAway | Report | Stop


class Reply(Struct):
    endpoint: Endpoint | None = None
    load: Load | None = None
    error: tuple[str, str] | None = None
    """A message and its remedy."""


def read_number(path: Path) -> int | None:
    try:
        return int(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
