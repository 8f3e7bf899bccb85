"""Turns a call of an operation into a request to the team server, and its answer into a result."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from skyhop.base.errors import InputError, SkyhopError
from skyhop.client.http import fetching
from skyhop.client.http.connection import Exchange
from skyhop.client.http.context import query_of
from skyhop.client.remote.values import STREAMED, plain, type_of
from skyhop.client.served import route_of
from skyhop.clusters.broker import Broker
from skyhop.team import protocol

_UNSENT = ("planned",)
"""The server makes its own plan."""
_TASKS = ("task", "tasks")
_ONLY_PLANS = ("plan", "preview")
_FOREVER = 1e15


def call(
    broker: Broker,
    operation: Callable[..., Any],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Any:
    assert broker.login
    _, *named = inspect.signature(operation).bind(broker, *args, **kwargs).arguments.items()
    given = {key: value for key, value in named if key not in _UNSENT}
    write, route = given.pop(STREAMED, None), route_of(operation)
    exchange = Exchange(broker.login, broker.reporter, route)
    for key in (key for key in _TASKS if isinstance(given.get(key), msgspec.Struct)):
        from skyhop.client.http.shipping import Shipper

        shipper = Shipper(broker, route, protocol.request_id(exchange.key))
        given[key] = shipper.ship(given[key], with_files=not route.endswith(_ONLY_PLANS))
    try:
        for data in exchange.run(lambda: _encode(given | exchange.resumption), query_of(broker)):
            assert write
            write(data)
    except KeyboardInterrupt:
        if exchange.is_kept:
            name = protocol.request_id(exchange.key)[:8]
            broker.reporter.note(
                f"\nThe server goes on with it. `skyhop api cancel {name}` ends it."
            )
        raise
    finally:
        broker.reporter.rest()
    _follow_up(broker, route, given)
    return _decode(exchange.result, type_of(operation, "return"))


def _follow_up(broker: Broker, route: str, given: Mapping[str, Any]) -> None:
    """What the operation would have done on this machine, had it run here."""
    if route in ("clusters/launch", "clusters/start", "clusters/down"):
        from skyhop.client.http import aliases

        (aliases.remove if route == "clusters/down" else aliases.write)(broker, given["name"])
    if route in fetching.AFTER and (failures := "\n".join(fetching.collect(broker))):
        remedy = "It waits at the server. Mend that, and `skyhop jobs queue` fetches it."
        if route not in fetching.LISTINGS:
            raise SkyhopError(failures, remedy)
        broker.reporter.warn(f"{failures} {remedy}")


def _encode(given: Mapping[str, object]) -> bytes:
    finite = {key: _FOREVER if value == math.inf else value for key, value in given.items()}
    try:
        return json.dumps(plain(finite), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InputError(
            "The server takes only text that is UTF-8.", "Check your locale."
        ) from None


def _decode(result: object, kind: Any) -> Any:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError as error:
        raise SkyhopError(
            f"The server did that, but this Skyhop can't read its answer: {error}.",
            "Install the server's version, which `skyhop api info` shows.",
        ) from None
