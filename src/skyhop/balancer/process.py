"""The life of a balancer: it obeys its control socket, and keeps time for all its parts."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import socket
import time
from pathlib import Path

import msgspec

from skyhop.balancer import channel
from skyhop.balancer.alarm import Alarm
from skyhop.balancer.clients import Client, Front
from skyhop.balancer.fleet import POLICIES
from skyhop.balancer.listener import Listener, connections_allowed
from skyhop.balancer.values import Settings
from skyhop.base.errors import SkyhopError, suggestion

_TICK_SECONDS = 0.25
_ORPHAN_SECONDS = 60
"""How long to wait for the first settings. Whoever started the process may have died."""
_SIGNAL_DRAIN_SECONDS = 10
_LONGEST_COMMAND = 16 << 20

_log = logging.getLogger(__name__)


class Process:
    def __init__(self, folder: Path, lock: int) -> None:
        self._folder, self._lock = folder, lock
        self._alarm = Alarm()
        self._front = Front(self._alarm.ring)
        self._listener = Listener(folder, lambda: Client(self._front))
        self._most_connections = connections_allowed()
        self._began = time.monotonic()
        self._ends_at = math.inf
        self._one_at_a_time = asyncio.Lock()

    async def run(self, control: socket.socket) -> None:
        self._recall_table()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop, _SIGNAL_DRAIN_SECONDS)
        server = await asyncio.start_unix_server(self._answer, sock=control, limit=_LONGEST_COMMAND)
        while not self._is_over(now := time.monotonic()):
            self._front.tick(now)
            self._alarm.tick(now, self._front.fleet.is_troubled())
            await asyncio.sleep(_TICK_SECONDS)
        server.close()
        for client in list(self._front.clients):
            client.abort()
        _log.info("Ended.")

    def _recall_table(self) -> None:
        try:
            data = (self._folder / channel.TABLE).read_bytes()
            self._front.fleet.route(msgspec.json.decode(data, type=channel.Route).replicas, ())
        except FileNotFoundError:
            pass
        except msgspec.DecodeError as error:
            _log.warning("The last table is damaged (%s), so requests wait for the next.", error)

    def _is_over(self, now: float) -> bool:
        if self._front.is_stopping:
            return now >= self._ends_at or not self._front.clients
        if not self._listener.endpoint and now > self._began + _ORPHAN_SECONDS:
            return True
        # With its home deleted, nothing could ever find or stop it.
        return os.fstat(self._lock).st_nlink == 0

    def _stop(self, drain_seconds: float) -> None:
        self._ends_at = min(self._ends_at, time.monotonic() + drain_seconds)
        self._listener.close()
        self._front.stop()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A caller that dies midway is owed nothing.
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, asyncio.TimeoutError):
            line = await asyncio.wait_for(reader.readline(), _ORPHAN_SECONDS)
            try:
                async with self._one_at_a_time:
                    reply = await self._obey(msgspec.json.decode(line, type=channel.Command))
            except SkyhopError as error:
                reply = channel.Reply(error=(error.message, error.remedy))
            except msgspec.DecodeError as error:
                reply = channel.Reply(error=(f"The balancer can't read its orders: {error}.", ""))
            if reply and not writer.is_closing():
                writer.write(msgspec.json.encode(reply) + b"\n")

    async def _obey(self, command: channel.Command) -> channel.Reply | None:
        """None tells the caller to take this process for dead."""
        match command:
            case channel.Stop(drain_seconds):
                self._stop(drain_seconds)
            case _ if self._front.is_stopping:
                return None
            case channel.Configure(settings):
                try:
                    await self._configure(settings)
                finally:
                    if not self._listener.endpoint:
                        self._stop(0)
            case channel.Route(replicas, lost):
                self._front.fleet.route(replicas, lost)
            case channel.TurnAway(text):
                self._front.fleet.turn_away(text)
            case channel.Report(window) if self._listener.endpoint:
                return channel.Reply(self._listener.endpoint, self._front.fleet.load(window))
        return channel.Reply(self._listener.endpoint)

    async def _configure(self, settings: Settings) -> None:
        if settings.policy not in POLICIES:
            raise SkyhopError(
                f"{settings.policy!r} is no load balancing policy.",
                suggestion(settings.policy, POLICIES),
            )
        token = settings.token
        if token is not None and not (token and all("!" <= letter <= "~" for letter in token)):
            raise SkyhopError(
                "The service's token is empty, or can't be sent in a header.",
                "Use ASCII letters, digits and punctuation, with no space.",
            )
        most = min(settings.most_connections, self._most_connections)
        settings = msgspec.structs.replace(settings, most_connections=most)
        before = self._front.fleet.settings
        self._front.configure(settings)  # first, so that a new port is never open without its token
        try:
            await self._listener.listen(settings)
        except SkyhopError:
            self._front.configure(before)
            raise
        if settings.certfile and not before.certfile:
            self._front.retire_clients()  # or they could go on in the clear
        self._alarm.command = settings.alarm
