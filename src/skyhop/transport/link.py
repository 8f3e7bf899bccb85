"""The broker's link to one node's agent. It installs the agent, and reconnects when cut off."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from skyhop.agent.channel import Channel, NotStarted
from skyhop.agent.wire import AgentError, Disconnected, Frame
from skyhop.base.errors import ClusterNotUpError, JobNotFoundError, SkyhopError, UnreachableError
from skyhop.transport import bundle
from skyhop.transport.interface import Transport

Upload = Callable[[], Iterable[tuple[Frame, bytes]]]


class NodeGoneError(ClusterNotUpError):
    """The machine answered that it no longer belongs to the cluster."""


class RemoteFileMissingError(SkyhopError):
    """The node has no such path."""


class Link:
    def __init__(
        self,
        node_id: str,
        transport: Transport,
        python_for: Callable[[str], Path],
        *,
        stays_open: bool = True,
    ) -> None:
        self.node_id = node_id
        self.transport = transport
        self._python_for = python_for
        self._stays_open = stays_open
        self._channel: Channel | None = None

    def call(self, op: str, upload: Upload = tuple, **args: Any) -> Any:
        """Every operation is safe to repeat, so one that was cut off is tried again."""
        for _ in range(2):
            channel = self._connected()
            try:
                return channel.call(op, upload(), **args)
            except Disconnected:
                self.close()
                time.sleep(0.2)
            except AgentError as error:
                raise self._translated(error) from None
            except BaseException:
                self.close()  # it stopped in mid-request
                raise
            finally:
                if not self._stays_open:
                    self.close()
        raise UnreachableError(f"The connection to {self.transport.name} keeps dropping.")

    def stream(self, op: str, **args: Any) -> Iterator[tuple[Any, bytes]]:
        """Only the caller knows where to resume, so this raises UnreachableError when cut off."""
        try:
            yield from self._connected().stream(op, **args)
        except Disconnected as error:
            self.close()
            raise self.transport.diagnose(str(error)) from None
        except AgentError as error:
            raise self._translated(error) from None
        except BaseException:
            self.close()
            raise

    def through(self, transport: Transport) -> "Link":
        return Link(self.node_id, transport, self._python_for)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def _connected(self) -> Channel:
        if self._channel is None:
            self._channel = self._start() or self._install_and_start()
        return self._channel

    def _start(self) -> Channel | None:
        is_here = self.transport.own_machine
        script = bundle.install_and_start_script(self.node_id, is_here)
        try:
            return Channel(self.transport.open(script), agent=lambda: bundle.archive(is_here))
        except NotStarted as answer:
            if answer.words == ["gone"]:
                raise NodeGoneError(f"The node {self.transport.name} is stopped or gone.") from None
            return None
        except Disconnected as error:
            raise self.transport.diagnose(str(error)) from None
        except AgentError as error:
            raise self._translated(error) from None

    def _install_and_start(self) -> Channel:
        script = bundle.install_script(self.transport.own_machine)
        if platform := self.transport.run(script, stdin=bundle.archive()):
            self.transport.run(bundle.UNPACK_PYTHON, stdin=self._python_for(platform), seconds=900)
            self.transport.run(script, stdin=bundle.archive())
        if channel := self._start():
            return channel
        raise SkyhopError(
            f"No Python will run on {self.transport.name}, not even the one that was sent.",
            "Install Python 3.8 or later there, or set provision.python_archive.",
        )

    def _translated(self, error: AgentError) -> SkyhopError:
        match error.kind:
            case "gone":
                return NodeGoneError(f"The node {self.transport.name} has left the cluster.")
            case "ending":
                return ClusterNotUpError(str(error), "Launch again once it has.")
            case "no_job":
                return JobNotFoundError(str(error), "`skyhop queue` lists its jobs.")
            case "no_image":
                return SkyhopError(
                    str(error),
                    "Check its name. A private image needs SKYPILOT_DOCKER_USERNAME, _PASSWORD and "
                    "_SERVER under secrets.",
                )
            case "no_file":
                return RemoteFileMissingError(str(error))
        return SkyhopError(f"On {self.transport.name}: {error}")
