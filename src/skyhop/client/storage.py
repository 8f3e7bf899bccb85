"""Operations on named buckets and volumes."""

import enum
import fnmatch
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from skyhop.base import wording
from skyhop.base.errors import InputError, PermissionDeniedError, SkyhopError, suggestion
from skyhop.client import paging
from skyhop.client.paging import USUAL, Limit, Page
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.spec.resources import infra_name
from skyhop.state.locks import cluster_lock
from skyhop.storage.records import Bucket, Buckets, StorageStatus

if TYPE_CHECKING:
    from skyhop.spec.mounts import NamedVolume
    from skyhop.storage.volumes import VolumeRecord

_LOCK_SECONDS = 600
_HARMLESS_SETTINGS = {"storage_class_name", "access_mode", "cleanup_on_deletion"}


class BucketView(Struct, frozen=True):
    name: str
    store: str
    url: str
    status: StorageStatus
    made_by_skyhop: bool
    persistent: bool
    source: tuple[str, ...]
    used_by: tuple[str, ...]
    owner: str
    workspace: str
    launched_at: float
    used_at: float
    folder: str
    """Where its files lie, if that is on this machine."""


class VolumeStatus(str, enum.Enum):
    READY = "READY"
    IN_USE = "IN_USE"
    NOT_READY = "NOT_READY"


class VolumeView(Struct, frozen=True):
    name: str
    type: str
    infra: str
    size: str | None
    status: VolumeStatus
    reason: str
    made_by_skyhop: bool
    usedby_clusters: list[str]
    labels: Mapping[str, str]
    config: Mapping[str, Any]
    owner: str
    workspace: str
    launched_at: float


def select(kind: str, names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Those that the names or globs stand for. Each must stand for some."""
    chosen = []
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatch.fnmatchcase(name, pattern)]):
            raise InputError(
                f"There is no {kind} {pattern!r}. {suggestion(pattern, names)}".strip()
            )
        chosen += matches
    return list(dict.fromkeys(chosen))


def buckets(broker: Broker) -> list[BucketView]:
    return paging.whole(functools.partial(_buckets, broker))


@served
def _buckets(broker: Broker, limit: Limit = USUAL, after: str = "") -> Page[BucketView]:
    """By name."""
    page = paging.cut(_visible_buckets(broker), lambda b: f"{b.name} {b.url}", limit, after)
    return page.shown_as(functools.partial(_bucket_view, broker))


def _visible_buckets(broker: Broker) -> list[Bucket]:
    everyones = Buckets(broker.database).all()
    return [each for each in everyones if broker.may_see(each.owner, each.workspace)]


def _bucket_view(broker: Broker, bucket: Bucket) -> BucketView:
    return BucketView(
        bucket.name,
        bucket.store,
        bucket.url,
        bucket.status,
        bool(bucket.token),
        bucket.persistent or not bucket.token,
        bucket.source,
        _users(broker, bucket.holders),
        bucket.owner,
        bucket.workspace,
        bucket.launched_at,
        bucket.used_at,
        _folder_of(broker, bucket),
    )


def _folder_of(broker: Broker, bucket: Bucket) -> str:
    from skyhop.storage.stores.folder import Folders

    store = None if broker.caller else broker.stores.named(Folders.name)
    if isinstance(store, Folders) and store.claims(bucket.url):
        return str(store.path(store.parse(bucket.url)))
    return ""


@served
def delete_bucket(broker: Broker, name: str, *, purge: bool = False) -> None:
    """In every store that has one of that name, or by its URL. `purge` only drops the record."""
    from skyhop.clusters.buckets import store_of
    from skyhop.storage import keeping

    records, visible = Buckets(broker.database), _visible_buckets(broker)
    found = [each for each in visible if name in (each.name, each.url)]
    if not found:
        names = [each.name for each in visible]
        raise InputError(f"There is no bucket {name!r}. {suggestion(name, names)}".strip())
    for url, store in ((each.url, store_of(broker, each)) for each in found):
        with keeping.locked(store, url):
            if not (bucket := records.find(url)):
                continue
            broker.require_own(url, bucket.owner)
            if purge:
                records.remove(url)
                broker.reporter.note(f"Forgot {url}, which may still exist.")
            elif bucket.token and (users := _users(broker, bucket.holders)):
                raise InputError(
                    f"{url} is in use by {wording.some(list(users))}.", "End that first."
                )
            else:
                broker.reporter.note(keeping.delete(records, store, bucket))


def volumes(broker: Broker, *, refresh: bool = False) -> list[VolumeView]:
    return paging.whole(functools.partial(_volumes, broker, refresh=refresh))


@served
def _volumes(
    broker: Broker, limit: Limit = USUAL, after: str = "", *, refresh: bool = False
) -> Page[VolumeView]:
    """By name."""
    from skyhop.storage import volumes as kept

    records = kept.Volumes(broker.database)

    def read() -> "Page[VolumeRecord]":
        visible = (each for each in records.all() if broker.may_see(each.owner, each.workspace))
        return paging.cut(visible, lambda each: each.order.volume.name, limit, after)

    if refresh:
        from skyhop.base.parallel import in_parallel

        due = read().items
        spaces = {name: broker.in_workspace(name).registry for name in {r.workspace for r in due}}
        in_parallel(lambda each: kept.refresh(records, spaces[each.workspace], each), due)
    return read().shown_as(functools.partial(_volume_view, broker))


@served
def apply_volume(broker: Broker, wanted: "NamedVolume") -> VolumeView:
    """Makes a volume, or records one that exists."""
    from skyhop.storage import volumes as kept

    records = kept.Volumes(broker.database)
    with cluster_lock(broker.home, f"volume {wanted.name}", _LOCK_SECONDS):
        if known := records.find(wanted.name):
            broker.require_own(f"The volume {wanted.name}", known.owner)
        if broker.config.is_guest:
            _check_a_guests(broker, wanted)
        record = kept.apply(records, broker.registry, wanted, broker.user)
    return _volume_view(broker, record)


@served
def delete_volume(broker: Broker, name: str, *, purge: bool = False) -> None:
    """With `purge`, its record goes even if the deletion fails."""
    from skyhop.clusters.observation import refresh
    from skyhop.clusters.steps import drive
    from skyhop.storage import volumes as kept

    records = kept.Volumes(broker.database)
    with cluster_lock(broker.home, f"volume {name}", _LOCK_SECONDS):
        if not (record := records.find(name)):
            names = [each.name for each in volumes(broker)]
            raise InputError(f"There is no volume {name!r}. {suggestion(name, names)}".strip())
        broker.require_own(f"The volume {name}", record.owner)
        refresh(broker, list(map(broker.cluster, _mounters(broker, name))), ask_heads=False)
        if users := _mounters(broker, name):
            raise InputError(f"{name} is in use by {wording.some(users)}.", "Take that down first.")
        outcome = f"Deleted the volume {name}."
        if not _volume_view(broker, record).made_by_skyhop:
            outcome = f"Forgot the volume {name}, which stays as it is: Skyhop did not make it."
        try:
            seconds = broker.config.provision.unreachable_timeout
            registry = broker.in_workspace(record.workspace).registry
            drive(lambda: kept.delete_step(registry, record), broker.reporter, seconds)
        except SkyhopError as error:
            if not purge:
                raise
            outcome = f"Forgot the volume {name}, which may still be billing: {error.message}"
        records.remove(name)
    broker.reporter.note(outcome)


def _check_a_guests(broker: Broker, wanted: "NamedVolume") -> None:
    """It may be what a task of theirs could ask for, where that could run."""
    from skyhop.clusters.offers import obstacle
    from skyhop.storage.volumes import keeper_for

    for key in sorted(wanted.config.keys() - _HARMLESS_SETTINGS):
        broker.config.require_trust(key)
    if problem := obstacle(broker, broker.registry.market(keeper_for(broker.registry, wanted)[0])):
        raise PermissionDeniedError(problem)


def _users(broker: Broker, holders: Sequence[str]) -> tuple[str, ...]:
    """The clusters and managed jobs among them that are still there."""
    names = [holder.partition(" ")[::2] for holder in holders]
    found = [name for kind, name in names if kind == "cluster" and broker.clusters.find(name)]
    if folders := {name for kind, name in names if kind == "job"}:
        from skyhop.jobs.records import Jobs

        rows = broker.database.run("SELECT id FROM jobs WHERE ended_at IS NULL")
        jobs = (Jobs(broker.database).job(job_id) for (job_id,) in rows)
        found += [f"job {job.id} ({job.name})" for job in jobs if job.folder in folders]
    return tuple(found)


def _mounters(broker: Broker, name: str) -> list[str]:
    return [
        cluster.name
        for cluster in broker.clusters.all()
        if cluster.order
        and any(each.name == name and each.handle for each in cluster.order.volumes.values())
    ]


def _volume_view(broker: Broker, record: "VolumeRecord") -> VolumeView:
    volume, seen = record.order.volume, record.seen
    reason, users = seen.problem if seen else record.reason, _mounters(broker, volume.name)
    status = VolumeStatus.IN_USE if users else VolumeStatus.READY
    return VolumeView(
        volume.name,
        volume.type,
        infra_name(volume.cloud or "", volume.region, volume.zone),
        (seen and seen.size) or volume.size,
        VolumeStatus.NOT_READY if reason else status,
        reason,
        not volume.use_existing and (seen is None or seen.is_stored),
        users,
        volume.labels,
        volume.config,
        record.owner,
        record.workspace,
        record.launched_at,
    )
