"""An operation as the API offers it: its rule, and the types of what it takes and gives."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from skyhop.base.errors import InputError
from skyhop.base.version import VERSION
from skyhop.client.remote.values import STREAMED, type_of
from skyhop.client.served import SERVED
from skyhop.clusters.broker import Broker
from skyhop.server.rules import RULES
from skyhop.team.protocol import RESUME, Resume
from skyhop.team.uploads import MOST_FILES, Item

TASK = "A task, with the keys of a task file."
_Document = Annotated[dict[str, Any], Meta(description=TASK)]
_AS_SENT: dict[str, Any] = {
    "task": _Document,
    "tasks": Annotated[list[_Document], Meta(min_length=1, max_length=10_000)],
}
_OWN = (STREAMED, "planned")
"""The server supplies these."""
_LARGEST_NUMBER = 2**31 - 1
_LONGEST_LIST = 10_000
_DEEPEST = 100


class Operation:
    def __init__(self, route: str) -> None:
        _load(route.partition("/")[0])
        self.route, self.rule, self._function = route, RULES[route], SERVED[route]
        self.doc = inspect.getdoc(self._function) or ""
        _, *parameters = inspect.signature(self._function).parameters.values()
        self._as_sent = _AS_SENT if self.rule.request else {}
        self.names = [each.name for each in parameters]
        self.writes = STREAMED in self.names
        fields = [self._field(each) for each in parameters if each.name not in _OWN]
        fields += [(RESUME, Resume, Resume())] * self.writes
        title = route.title().replace("/", "").replace("_", "")
        self.arguments = msgspec.defstruct(title, fields, kw_only=True, forbid_unknown_fields=True)
        self.result = type_of(self._function, "return")

    def decode(self, body: bytes) -> dict[str, Any]:
        try:
            given = msgspec.json.decode(body or b"{}", type=self.arguments)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(
                f"The server can't read that request: {error}.",
                f"It runs Skyhop {VERSION}, and /openapi.json shows what it takes.",
            ) from None
        arguments = msgspec.structs.asdict(given)
        most = MOST_FILES if self.route.startswith("uploads/") else _LONGEST_LIST
        if any(isinstance(each, list | tuple) and len(each) > most for each in arguments.values()):
            raise InputError(f"The limit is {most:,} items in a list.")
        _check_plain({k: v for k, v in arguments.items() if k not in self._as_sent})
        return arguments

    def run(self, broker: Broker, given: Mapping[str, Any]) -> object:
        return self._function(broker, **given)

    def _field(self, parameter: inspect.Parameter) -> Any:
        kind = self._as_sent.get(parameter.name) or type_of(self._function, parameter.name)
        if parameter.default is parameter.empty:
            return parameter.name, kind
        return parameter.name, kind, parameter.default


@functools.cache
def operation(route: str) -> Operation:
    return Operation(route)


def _load(group: str) -> None:
    module = importlib.import_module(f"skyhop.client.{group}")
    for part in pkgutil.iter_modules(getattr(module, "__path__", [])):
        importlib.import_module(f"{module.__name__}.{part.name}")


def _check_plain(value: object, depth: int = 0) -> None:
    """Refuses what no database or command line could take."""
    if isinstance(value, Item | Resume):  # which hold sizes and times, within bounds of their own
        return
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, str) and "\0" in value:
        raise InputError("The request holds a NUL character.", "Remove it.")
    if isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
        raise InputError(f"The request holds a whole number beyond {_LARGEST_NUMBER:,}.")
    if depth > _DEEPEST:
        raise InputError(f"The request is nested deeper than the limit of {_DEEPEST}.")
    if isinstance(value, dict):
        value = [*value, *value.values()]
    for each in value if isinstance(value, list | tuple) else ():
        _check_plain(each, depth + 1)
