"""Starts, finds, steers and stops a service's balancer. Any process of the user's may do so."""

import contextlib
import errno
import hashlib
import os
import signal
import socket
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from skyhop.agent import disk
from skyhop.balancer import channel
from skyhop.balancer.values import Endpoint, Load, Replica, Settings
from skyhop.base.errors import SkyhopError
from skyhop.base.home import Home

_ANSWER_SECONDS = 20
"""A balancer that is silent for so long serves no one either, and counts as dead."""
_START_SECONDS, _STOP_SECONDS = 60, 5
_LONGEST_SOCKET_PATH = 100


class BalancerError(SkyhopError):
    """The balancer can't do as it was told, or can't be reached."""


class Balancer:
    """A handle that holds no state. Every call can be repeated, from any thread."""

    def __init__(self, home: Home, service: str) -> None:
        self._home, self._service = home, service
        # Hashed, since names may be long, or differ only in case on a disk that ignores it.
        self._key = hashlib.sha256(service.encode()).hexdigest()[:16]
        self._folder = home.root / "balancers" / self._key
        self.log = self._folder / channel.LOG

    def start(self, settings: Settings) -> Endpoint:
        """Starts one unless it runs, and gives it these settings. Cheap when nothing changes.

        A new process takes up the last table. One that runs keeps its old settings on an error.
        """
        with self._turn():
            reply = self._ask(channel.Configure(settings))
            if reply is None:
                self._kill()
                self._spawn()
                reply = self._ask(channel.Configure(settings), _START_SECONDS)
        if reply is None or reply.endpoint is None:
            raise BalancerError(
                f"The balancer of {self._service} ended as it began.", f"See {self.log}."
            )
        return reply.endpoint

    def find(self) -> Endpoint | None:
        reply = self._ask(channel.Report(1))
        return reply.endpoint if reply else None

    def route(self, replicas: Iterable[Replica], lost: Iterable[int] = ()) -> None:
        """Replaces the table of ready replicas. It holds once this returns, and after a restart.

        A replica that is left out gets no new request, and finishes those that it has. Name it in
        `lost` if its machine is gone: its requests are then retried or failed at once.
        """
        table = channel.Route(tuple(replicas), tuple(lost))
        path, data = self._folder / channel.TABLE, msgspec.json.encode(table)
        with self._turn():
            if not path.exists() or path.read_bytes() != data:
                self._home.folder("balancers", self._key)
                disk.write_atomically(path, data)
            self._ask(table)

    def turn_away(self, text: str) -> None:
        """Answers the requests that now wait for a replica, with a 503."""
        self._ask(channel.TurnAway(text))

    def load(self, window: float = 60) -> Load | None:
        """Takes about a millisecond, so it can be polled. None when no balancer runs."""
        reply = self._ask(channel.Report(window))
        return reply.load if reply else None

    def stop(self, drain_seconds: float = 0) -> None:
        """Lets requests in flight finish for that long. Forgets the table, port and log."""
        with self._turn():
            patience = _ANSWER_SECONDS if drain_seconds else _STOP_SECONDS  # a kill cuts streams
            if self._ask(channel.Stop(drain_seconds), patience):
                disk.wait_until(self._has_ended, drain_seconds + _STOP_SECONDS)
            self._kill()
            disk.erase_tree(str(self._folder))

    def _turn(self) -> contextlib.AbstractContextManager[int]:
        return disk.locked(self._home.folder("locks") / f"balancer-{self._key}")

    def _has_ended(self) -> bool:
        return not disk.is_locked(self._folder / channel.LOCK)

    def _kill(self) -> None:
        def is_dead() -> bool:
            if self._has_ended():
                return True
            pid = channel.read_number(self._folder / channel.PID)  # the lock's holder wrote it
            if pid and not _is_elsewhere(self._folder):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return False

        if disk.wait_until(is_dead, _START_SECONDS):
            return
        if _is_elsewhere(self._folder):
            raise BalancerError(
                f"The balancer of {self._service} runs on another machine that shares this state.",
                "It can be steered only from there.",
            )
        raise BalancerError(f"The balancer of {self._service} won't end.", f"See {self.log}.")

    def _spawn(self) -> None:
        """The child inherits its lock and its socket, so it can be found from its first instant."""
        import subprocess

        folder = self._home.folder("balancers", self._key)
        disk.remove(folder / channel.SOCKET)
        disk.remove(folder / channel.PID)
        with (
            disk.locked(folder / channel.LOCK) as lock,
            socket.socket(socket.AF_UNIX) as control,
            self.log.open("ab") as log,
        ):
            with _short_path(folder / channel.SOCKET) as path:
                control.bind(path)
            control.listen(128)
            subprocess.Popen(
                [sys.executable, "-m", __package__, str(lock), str(control.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env={**os.environ, "SKYHOP_HOME": str(self._home.root)},
                pass_fds=[lock, control.fileno()],
                start_new_session=True,
            )

    def _ask(self, command: channel.Command, seconds: float | None = None) -> channel.Reply | None:
        try:
            with socket.socket(socket.AF_UNIX) as control:
                control.settimeout(seconds or _ANSWER_SECONDS)
                with _short_path(self._folder / channel.SOCKET) as path:
                    control.connect(path)
                control.sendall(msgspec.json.encode(command) + b"\n")
                with control.makefile("rb") as answers:
                    line = answers.readline()
        except (FileNotFoundError, ConnectionError, TimeoutError, BlockingIOError):
            return None
        except OSError as error:
            raise BalancerError(
                f"Can't reach the balancer of {self._service}: {error.strerror}.",
                f"Check that {self._folder} is yours, and on a disk that can hold sockets.",
            ) from error
        if not line.endswith(b"\n"):
            return None
        reply = msgspec.json.decode(line, type=channel.Reply)
        if reply.error:
            raise BalancerError(*reply.error)
        return reply


def any_elsewhere(home: Home) -> bool:
    """Whether one runs on another machine that shares the home."""
    return any(map(_is_elsewhere, home.root.glob("balancers/*")))


def _is_elsewhere(folder: Path) -> bool:
    """It holds its lock and its socket together, and of those only a lock crosses machines."""
    if not disk.is_locked(folder / channel.LOCK):
        return False
    with socket.socket(socket.AF_UNIX) as control, _short_path(folder / channel.SOCKET) as path:
        control.setblocking(False)
        return control.connect_ex(path) == errno.ECONNREFUSED


@contextlib.contextmanager
def _short_path(path: Path) -> Iterator[str]:
    """A socket's path has about 100 bytes. A deep home is reached through a passing link."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="skyhop-", dir="/tmp") as private:
        os.symlink(path.parent, f"{private}/home")
        yield f"{private}/home/{path.name}"
