"""What programs can call: commands, Python names, routes and the keys of files.

`python -m tests.released.surface` records it for this version. A line is a subject and its facts.
"""

import enum
import importlib
import inspect
from collections import defaultdict
from pathlib import Path

import click

from skyhop.base.version import VERSION

FILE = "surface.txt"
NEEDS = "needs:"
"""Begins a fact that is a demand on the caller. Those may go, but not come."""
_MODULES = "", ".clouds", ".exceptions", ".jobs", ".serve", ".providers.interface"


def current():
    facts = defaultdict(set)
    for subject, fact in (*_commands(), *_python(), *_http()):
        facts[subject].add(fact.replace(" ", ""))
    return facts


def read(path):
    lines = (line.partition("\t") for line in path.read_text().splitlines())
    return {subject: set(facts.split()) for subject, _, facts in lines}


def breaks(released, now):
    for subject, facts in released.items():
        demands = {fact for fact in now.get(subject, set()) | facts if fact.startswith(NEEDS)}
        yield from (f"{subject} lost {fact}" for fact in facts - demands - now.get(subject, set()))
        yield from (f"{subject} now {fact}" for fact in demands - facts)


def _commands():
    from skyhop.cli.main import _MODULE_OF, cli

    for name in _MODULE_OF:
        cli.get_command(None, name)
    waiting = [("skyhop", cli)]
    for subject, command in waiting:
        for name, inner in getattr(command, "commands", {}).items():
            waiting.append((f"{subject} {name}", inner))
            yield subject, name
        for position, each in enumerate(p for p in command.params if isinstance(p, click.Argument)):
            yield subject, f"<{position}>" + "..." * (each.nargs == -1)
            yield from [(subject, f"{NEEDS}<{position}>")] * each.required
        for each in (p for p in command.params if isinstance(p, click.Option)):
            for flag in each.opts + each.secondary_opts:
                yield subject, flag + "=" * (not each.is_flag)
            for choice in getattr(each.type, "choices", ()):
                yield subject, f"{each.opts[-1]}={choice}"
            yield from [(subject, NEEDS + each.opts[-1])] * each.required


def _python():
    import skyhop

    modules = {f"skyhop{each}": importlib.import_module(f"skyhop{each}") for each in _MODULES}
    for title, module in (modules | {"skyhop.volumes": skyhop.volumes}).items():
        for name in getattr(module, "__all__", None) or _public(module):
            yield title, name
            yield from _member(f"{title}.{name}", getattr(module, name))


def _public(holder):
    return [name for name in dir(holder) if not name.startswith("_")]


def _is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("skyhop")


def _member(subject, thing):
    if isinstance(thing, enum.EnumMeta):
        yield from ((subject, f"{name}={each.value}") for name, each in thing.__members__.items())
    elif inspect.isclass(thing):
        own = [base for base in thing.__mro__ if _is_ours(base)]
        if issubclass(thing, Exception):
            yield from ((subject, f"is:{base.__name__}") for base in thing.__mro__[:-3])
        yield from ((subject, NEEDS + name) for name in getattr(thing, "__abstractmethods__", ()))
        for name in {name for base in own for name in vars(base)} & {"__init__", *_public(thing)}:
            yield subject, name
            if name in vars(thing):
                yield from _member(f"{subject}.{name}", getattr(thing, name, None))
    elif inspect.isroutine(thing) and _is_ours(thing):
        parameters = inspect.signature(thing).parameters.values()
        for position, each in enumerate(each for each in parameters if each.name != "self"):
            is_rest = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            yield subject, each.kind.name if is_rest else each.name
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield subject, f"{position}:{each.name}"
            if isinstance(each.default, bool | int | float | str | None):
                yield subject, f"{each.name}={getattr(each.default, 'value', each.default)!r}"
            yield from [(subject, NEEDS + each.name)] * (each.default is each.empty and not is_rest)


def _http():
    from skyhop.server.openapi import describe

    api = describe()
    for path, methods in api["paths"].items():
        operation = methods["post"]
        for each in operation.get("parameters", ()):
            yield path, f"{each['in']}:{each['name']}"
        bodies = {"takes": operation["requestBody"], "gives": operation["responses"]["200"]}
        for side, body in bodies.items():
            for kind, content in body["content"].items():
                yield path, f"{side}:{kind}"
                yield from _schema(path, side, content.get("schema", {}))
    for name, schema in api["components"]["schemas"].items():
        yield from _schema(f"schema {name}", "", schema)
        yield from ((f"schema {name}", NEEDS + key) for key in schema.get("required", ()))


def _schema(subject, place, schema):
    if not isinstance(schema, dict):
        return
    kinds = schema.get("type", [])
    kinds = [kinds] if isinstance(kinds, str) else kinds
    for each in (*schema.get("enum", kinds), schema.get("$ref", "").rpartition("/")[2]):
        yield from [(subject, f"{place}:{each}")] * (each != "")
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _schema(subject, place, each)
    for key, each in schema.get("properties", {}).items():
        yield subject, f"{place}.{key}"
        yield from _schema(subject, f"{place}.{key}", each)
    yield from _schema(subject, f"{place}[]", schema.get("items"))
    yield from _schema(subject, f"{place}.*", schema.get("additionalProperties"))


if __name__ == "__main__":
    lines = (f"{subject}\t{' '.join(sorted(facts))}\n" for subject, facts in current().items())
    (folder := Path(__file__).with_name(VERSION)).mkdir(exist_ok=True)
    (folder / FILE).write_text("".join(sorted(lines)))
