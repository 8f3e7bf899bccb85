"""Where typed values are stored, and the shape of each, as a line for each field."""

import hashlib
import json
import typing

import msgspec
from msgspec import inspect

from skyhop.agent import records as node
from skyhop.balancer.channel import Route
from skyhop.base.callers import Login, Role
from skyhop.client.services import Deployed
from skyhop.clusters.ledger import Entry
from skyhop.clusters.records import Cluster
from skyhop.clusters.timeline import Launch
from skyhop.jobs.records import Job, Run
from skyhop.planner.listing import Shortage
from skyhop.providers.azure import blueprint as azure
from skyhop.providers.folders.cloud import Records
from skyhop.providers.gcp import blueprint as gcp
from skyhop.providers.gcp.marks import Mark
from skyhop.providers.oci import blueprint as oci
from skyhop.providers.scp.holdings import Stage
from skyhop.providers.ssh.hosts import Seat
from skyhop.serve.records import Progress, Replica, Service
from skyhop.spec.config import Config
from skyhop.spec.service import Service as Section
from skyhop.state.migrations import MIGRATIONS
from skyhop.storage.records import Bucket
from skyhop.storage.volumes import VolumeRecord
from skyhop.team.requests import RequestStatus

COLUMNS = {
    "buckets.body": Bucket,
    "clusters.body": Cluster,
    "jobs.body": Job,
    "launches.body": Launch,
    "ledger.body": Entry,
    "notes.body": typing.Any,
    "replicas.body": Replica,
    "runs.body": Run,
    "services.body": Service,
    "services.progress": Progress,
    "shortages.body": Shortage,
    "volumes.body": VolumeRecord,
}
FILES = {
    "balancers/*/table.json": Route,
    "jobs/configs/*": Config,
    "login.json": Login,
    "sandbox/records.json": Records,
}
_ELSEWHERE = {
    "accounts.role": Role,
    "requests.status": RequestStatus,
    "services.sealed_section": Section,
    "notes/deployed": Deployed,
    "notes/azure/blueprint": azure.Blueprint,
    "notes/gcp/blueprint": gcp.Blueprint,
    "notes/gcp/mark": Mark,
    "notes/oci/blueprint": oci.Blueprint,
    "notes/scp/stage": Stage,
    "notes/ssh/seats": list[Seat],
    "node/container.json": node.Container,
    "node/job.json": node.Job,
    "node/node.json": node.Settings,
    "node/run.exit": node.Exit,
    "node/sealed": node.Work,
    "node/timers.json": node.Timers,
}
_SCALARS = {
    inspect.AnyType: "any",
    inspect.BoolType: "bool",
    inspect.FloatType: "int | float",
    inspect.IntType: "int",
    inspect.NoneType: "null",
    inspect.StrType: "str",
}


def migration_digests():
    """Spacing is no change."""
    steps = (" ".join(";".join(step).split()) for step in MIGRATIONS)
    return [hashlib.sha256(step.encode()).hexdigest() for step in steps]


def shapes():
    """As `PLACE: KIND | KIND = DEFAULT`. No class is named, since none is stored."""
    stored = COLUMNS | FILES | _ELSEWHERE
    return [line for place in stored for line in _lines(place, inspect.type_info(stored[place]))]


def breaches(released, current):
    """A field may take more kinds of value than it did, and a new one needs a default."""
    old, new = _parsed(released), _parsed(current)
    for place, (kinds, default) in old.items():
        if place not in new:
            yield f"{place} is gone"
        elif refused := kinds - new[place][0]:
            yield f"{place} no longer takes {' or '.join(sorted(refused))}"
        elif default and (not new[place][1] or _value(default) != _value(new[place][1])):
            yield f"{place} no longer defaults to {default}"
    for place, (_, default) in new.items():
        parent, _, field = place.rpartition(".")
        is_in_old_object = parent in old and "object" in old[parent][0] and field.isidentifier()
        if place not in old and is_in_old_object and not default:
            yield f"{place} is new, and has no default"


def _parsed(lines):
    found = {}
    for line in lines:
        place, _, rest = line.partition(": ")
        kinds, _, default = rest.partition(" = ")
        found[place] = set(kinds.split(" | ")), default
    return found


def _value(default):
    return default if default == "absent" else json.loads(default)


def _lines(place, shape, default=""):
    members = shape.types if isinstance(shape, inspect.UnionType) else [shape]
    kinds, parts = zip(*map(_described, members), strict=True)
    yield f"{place}: {' | '.join(kinds)}{default and f' = {default}'}"
    for suffix, *part in (part for each in parts for part in each):
        yield from _lines(place + suffix, *part)


def _described(shape):
    """Its kind in JSON, and its parts."""
    match shape:
        case inspect.StructType(array_like=False) | inspect.TypedDictType():
            tag = getattr(shape, "tag", None)
            fields = [(f".{f.encode_name}", f.type, _default(f)) for f in shape.fields]
            tagged = [(f".{shape.tag_field}", inspect.LiteralType((tag,)))] if tag else []
            return "object", tagged + fields
        case inspect.DictType():
            return f"map by {_described(shape.key_type)[0]}", [("{}", shape.value_type)]
        case inspect.CollectionType():
            return "list", [("[]", shape.item_type)]
        case inspect.TupleType():
            items = [(f"[{index}]", each) for index, each in enumerate(shape.item_types)]
            return f"list of {len(items)}", items
        case inspect.EnumType():
            return " | ".join(json.dumps(each.value) for each in shape.cls), []
        case inspect.LiteralType():
            return " | ".join(map(json.dumps, shape.values)), []
        case inspect.CustomType():
            return shape.cls.__mro__[-2].__name__, []
    return _SCALARS[type(shape)], []


def _default(field):
    if field.required:
        return ""
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    return "absent" if value is msgspec.NODEFAULT else json.dumps(_plain(value))


def _plain(value):
    """Of a struct, only what its own defaults don't tell, so that it may gain fields."""
    if isinstance(value, msgspec.Struct):
        given = ((f, getattr(value, f.name)) for f in msgspec.structs.fields(value))
        return {f.encode_name: _plain(v) for f, v in given if json.dumps(_plain(v)) != _default(f)}
    return list(map(_plain, value)) if isinstance(value, tuple) else msgspec.to_builtins(value)
