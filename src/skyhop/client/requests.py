"""Operations on the requests that a team server has taken."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from skyhop.base.errors import InputError
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.team.requests import Request, Requests, RequestStatus

_TICK_SECONDS = 0.2


class RequestView(Struct, frozen=True):
    name: str
    operation: str
    subject: str
    owner: str
    created_at: float
    status: RequestStatus


@served
def listing(
    broker: Broker,
    finished: bool = False,
    subject: str | None = None,
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50,
    before: float | None = None,
) -> list[RequestView]:
    """Newest first. `before` is the time of the last page's last entry."""
    everyone = not broker.caller or (broker.all_users and broker.caller.may_touch(""))
    given: dict[str, object] = {
        "owner = ?": None if everyone else broker.user,
        "subject = ?": subject,
    }
    given["created_at < ?"] = before
    given["status = ?"] = None if finished else RequestStatus.RUNNING.value
    given = {sql: value for sql, value in given.items() if value is not None}
    where = " AND ".join(given) or "1 = 1"
    return list(map(_view, _requests(broker).select(where, *given.values(), limit=limit)))


@served
def describe(broker: Broker, names: Sequence[str]) -> list[RequestView]:
    """Each by its id, or the start of that."""
    return [_view(_named(broker, name)) for name in names]


@served
def logs(
    broker: Broker, name: str, write: Callable[[bytes], object], follow: bool = True
) -> RequestView:
    """What it has said, as text."""
    told = 0
    while True:
        request = _named(broker, name)
        for event in map(json.loads, _requests(broker).lines(request.id, told)):
            told += 1
            match event:
                case {"note": text} | {"warn": text} | {"working": [text, _]}:
                    write(f"{text}\n".encode())
                case {"error": error}:
                    write(f"{error['message']} {error['remedy']}".strip().encode() + b"\n")
        if not follow or request.status is not RequestStatus.RUNNING:
            return _view(request)
        broker.reporter.heed()
        time.sleep(_TICK_SECONDS)


@served
def cancel(broker: Broker, names: Sequence[str]) -> list[str]:
    """Each ends at its next wait, as Ctrl-C would end it. Returns those that were running."""
    found = [_named(broker, name) for name in names]
    running = [each.id for each in found if each.status is RequestStatus.RUNNING]
    for each in running:
        _requests(broker).cancel(each)
    return running


def _requests(broker: Broker) -> Requests:
    return Requests(broker.home, broker.database)


def _named(broker: Broker, name: str) -> Request:
    """By its id, or the start of that."""
    found = _requests(broker).select("id >= ? AND id < ?", name, f"{name}g", limit=2)
    if len(found) != 1 or not found[0].id.startswith(name):
        raise InputError(f"No one request is called {name[:40]!r}.", "See `skyhop api status -a`.")
    broker.require_own("That request", found[0].owner)
    return found[0]


def _view(each: Request) -> RequestView:
    return RequestView(
        each.id, each.operation, each.subject, each.owner, each.created_at, each.status
    )
