"""One order's place on Azure, and the long operations that are under way there."""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from skyhop.base.parallel import in_parallel
from skyhop.providers.azure.arm import Arm, Reply
from skyhop.providers.azure.failures import Busy, Missing, translate
from skyhop.providers.azure.kinds import Ref, dig
from skyhop.providers.azure.layout import GROUP_PREFIX, Layout
from skyhop.providers.errors import ProviderError, Transient
from skyhop.providers.interface import Context, Order, Wait
from skyhop.providers.remembering import Remembering

_OPERATION = "operation "
_QUICK = ("/microsoft.network/", "/microsoft.managedidentity/")
_POLLS_AN_INTERVAL = 100
"""At the default five seconds, under the 25 reads a second that ARM allows a subscription."""


class _Operation(NamedTuple):
    purpose: str
    url: str
    due_at: float


class Site(Remembering):
    def __init__(self, arm: Arm, context: Context, order: Order, poll_seconds: float) -> None:
        super().__init__(context, order)
        self.arm, self.poll_seconds = arm, poll_seconds
        group = self.recall("group") or order.setting("resource_group_vm")
        self.layout = Layout(order.id, group or GROUP_PREFIX + order.id)

    def wait(self, reason: str, pending: Collection[str] = ()) -> Wait:
        """`pending` are the ids of what is being worked on."""
        share = max(map(_share_of_interval, pending), default=1)
        return Wait(reason, self.poll_seconds * max(share, len(pending) / _POLLS_AN_INTERVAL))

    def begin(self, purpose: str, refs: Sequence[Ref], call: Callable[[Ref], Reply]) -> None:
        """Calls for each at once, and keeps track of the operations that this starts."""

        def begin(ref: Ref) -> None:
            reply = call(ref)
            if reply.operation:
                self._track(self.arm.id(ref), purpose, reply.operation, reply)

        in_parallel(begin, refs)

    def under_way(self, purpose: str) -> set[str]:
        """The ids, in lower case, of what is still being worked on. Raises the first failure."""
        operations = {
            key: _Operation(*value)
            for key, value in self.recall_all(_OPERATION).items()
            if value[0] == purpose
        }
        running = in_parallel(lambda key: self._poll(key, operations[key]), list(operations))
        return {key for key, is_running in zip(operations, running, strict=True) if is_running}

    def patiently(self, step: Callable[[], Wait | None]) -> Wait | None:
        """Throttling and races are reasons to wait. They leave no doubt about what was made."""
        try:
            return step()
        except Busy as error:
            seconds = max(error.retry_after or 0, self.poll_seconds)
            return Wait(f"Azure is busy: {error.message.rstrip('.')}", seconds)

    def _track(self, key: str, purpose: str, url: str, reply: Reply) -> None:
        due_at = time.time() + max(
            reply.retry_after or 0, self.poll_seconds * _share_of_interval(key)
        )
        self.note(_OPERATION + key.lower(), _Operation(purpose, url, due_at))

    def _poll(self, key: str, operation: _Operation) -> bool:
        if time.time() < operation.due_at:
            return True
        try:
            reply = self.arm.send("GET", operation.url)
        except Missing:  # Azure has forgotten it, so the resource itself must tell
            self.note(_OPERATION + key, None)
            return False
        except ProviderError as error:
            if not isinstance(error, Transient):  # a `Location` reports failure by its status
                self.note(_OPERATION + key, None)
            raise
        status = str(dig(reply.body, "status") or ("" if reply.status == 202 else "succeeded"))
        if status.lower() not in ("succeeded", "failed", "canceled"):
            self._track(key, operation.purpose, operation.url, reply)
            return True
        self.note(_OPERATION + key, None)
        if status.lower() != "succeeded":
            with contextlib.suppress(Busy):  # it lost a race, and is asked for again
                raise translate(200, dig(reply.body, "error") or {"code": status})
        return False


def _share_of_interval(resource_id: str) -> float:
    """The network is quick, and has wide limits. An identity is made at once, beside it."""
    return 0.2 if any(space in resource_id.lower() for space in _QUICK) else 1
