"""What a balancer is told, and what it reports."""

from collections.abc import Mapping

from msgspec import Struct

FIRST_PORT = 30001
LONGEST_WINDOW = 600
"""Seconds of history that a balancer keeps."""


class Settings(Struct, frozen=True, kw_only=True):
    """All of these can change while it runs, and no request is lost when they do."""

    host: str = "127.0.0.1"
    port: int | None = None
    """None takes the port that this service had before, or else the first free one."""
    certfile: str | None = None
    keyfile: str | None = None
    """Absolute paths. The files are read again when they have changed."""
    token: str | None = None
    """Asked of every request, as a bearer token. It reaches neither the disk nor a replica."""
    policy: str = "least_load"
    stream_timeout_seconds: float = 120
    """A request ends when nothing has moved in either direction for this long."""
    hold_seconds: float = 600
    """How long a request waits for a replica, when none is ready."""
    most_held: int = 1024
    most_connections: int = 10_000
    head_seconds: float = 30
    """For a client to send a request's line and headers."""
    alarm: tuple[str, ...] = ()
    """A command, run as soon as a request is held or a replica begins to fail, and every 10 s
    while that lasts. It runs once a second at most, in the environment of the first `start`."""

    def __repr__(self) -> str:
        return f"Settings(host={self.host!r}, port={self.port}, policy={self.policy!r}, ...)"


class Replica(Struct, frozen=True):
    id: int
    host: str
    """A name or an address; or, with no port, the path of a Unix socket, such as a tunnel's."""
    port: int | None = None
    capacity: float = 1
    """The requests a second that it can take. Only `instance_aware_least_load` reads it."""

    def __post_init__(self) -> None:
        if not self.capacity > 0:
            raise ValueError(f"Replica {self.id} needs a capacity above 0, not {self.capacity}.")


class Endpoint(Struct, frozen=True):
    host: str
    port: int
    is_tls: bool
    pid: int

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.is_tls else 'http'}://{host}:{self.port}"


class Load(Struct, frozen=True, kw_only=True):
    """Requests that lack the token, or are malformed, count nowhere: they must not buy replicas."""

    requests_per_second: float
    """Arrivals over the window, those that were held or found the queue full included."""
    mean_in_flight: float
    """Over the window, held requests included."""
    in_flight: Mapping[int, int]
    """By replica. One that has left the table stays here until it has drained."""
    held: int
    failing: Mapping[int, str]
    """The replicas whose latest connection or request failed, and how."""
    requests: int
    """Since the process began."""
