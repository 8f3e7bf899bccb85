"""Shapes as the catalog names them: a flexible one is `SHAPE$_VCPUS_GB`."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from skyhop.catalog.offers import Offer, Place
from skyhop.providers.oci.kinds import Json
from skyhop.spec.resources import Resources

_SIZED = re.compile(r"(.+)\$_(\d{1,6})_(\d{1,6})")
_FREE_WHEN_STOPPED = re.compile(r"(VM|BM)\.Standard|VM\.GPU\.A10\.|VM\.Optimized")
_DEFAULT_GB_PER_VCPU = 4
_MOST_GB_PER_OCPU = 64


class Size(NamedTuple):
    shape: str
    ocpus: float | None = None
    memory_gb: float | None = None

    @classmethod
    def named(cls, instance_type: str) -> "Size":
        if not (parts := _SIZED.fullmatch(instance_type)):
            return cls(instance_type)
        return cls(parts[1], int(parts[2]) / _threads(parts[1]), int(parts[3]))

    @classmethod
    def of(cls, instance: Json) -> "Size":
        shape, config = instance["shape"], instance.get("shapeConfig") or {}
        if not shape.endswith(".Flex"):
            return cls(shape)
        return cls(shape, config.get("ocpus"), config.get("memoryInGBs"))

    @property
    def instance_type(self) -> str:
        if not (self.ocpus and self.memory_gb):
            return self.shape
        return f"{self.shape}$_{self.ocpus * _threads(self.shape):g}_{self.memory_gb:g}"


def bills_when_stopped(instance_type: str) -> bool:
    return not _FREE_WHEN_STOPPED.match(instance_type)


def is_arm(instance_type: str) -> bool:
    return bool(re.search(r"\.A\d\.", instance_type))


def cut_to_size(offers: Sequence[Offer], wanted: Sequence[Resources]) -> list[Offer]:
    """The sizes of flexible shapes that were asked for, and that the catalog does not list."""
    families: dict[str, list[Offer]] = {}
    for offer in offers:
        if (size := Size.named(offer.instance_type)).ocpus:
            families.setdefault(size.shape, []).append(offer)
    listed = {offer.instance_type for offer in offers}
    cuts = (
        cut
        for shape, family in families.items()
        for resources in wanted
        for cut in _cut(shape, family, resources)
    )
    return list({c.instance_type: c for c in cuts if c.instance_type not in listed}.values())


def _threads(shape: str) -> int:
    return 1 if ".A1." in shape else 2


def _cut(shape: str, family: list[Offer], resources: Resources) -> Iterator[Offer]:
    size = _asked(shape, resources)
    sizes = [Size.named(offer.instance_type) for offer in family]
    points = [(s.ocpus or 0, s.memory_gb or 0, o) for s, o in zip(sizes, family, strict=True)]
    if not (size and size.ocpus and size.memory_gb):
        return
    ocpus, memory = size.ocpus, size.memory_gb
    if ocpus % 1 or not ocpus <= memory <= ocpus * _MOST_GB_PER_OCPU:
        return
    if ocpus > max(point[0] for point in points) or memory > max(point[1] for point in points):
        return
    # A price is so much an OCPU and so much a GB, so any two unlike sizes give every other.
    for (cores, gb, one), (other_cores, other_gb, other) in itertools.combinations(points, 2):
        if determinant := cores * other_gb - other_cores * gb:
            share = (ocpus * other_gb - other_cores * memory) / determinant
            other_share = (cores * memory - ocpus * gb) / determinant
            yield Offer(
                instance_type=size.instance_type,
                vcpus=ocpus * _threads(shape),
                memory_gb=memory,
                places=tuple(_blend(one.places, share, other.places, other_share)),
            )
            return


def _asked(shape: str, resources: Resources) -> Size | None:
    if resources.instance_type:
        size = Size.named(resources.instance_type)
        return size._replace(shape=shape) if size.shape.lower() == shape.lower() else None
    cpus, memory, threads = resources.cpus, resources.memory, _threads(shape)
    if resources.accelerator or not (cpus or memory):
        return None
    least_gb = memory.amount if memory and memory.suffix != "x" else 0
    vcpus = cpus.amount if cpus else least_gb / _DEFAULT_GB_PER_VCPU
    ocpus = max(1, math.ceil(vcpus / threads), math.ceil(least_gb / _MOST_GB_PER_OCPU))
    gb = least_gb or ocpus * threads * (memory.amount if memory else _DEFAULT_GB_PER_VCPU)
    return Size(shape, ocpus, max(ocpus, math.ceil(gb)))


def _blend(
    places: Sequence[Place], share: float, others: Sequence[Place], other_share: float
) -> Iterator[Place]:
    def mixed(price: float | None, other: float | None) -> float | None:
        total = round(price * share + other * other_share, 6) if price and other else 0
        return total if total > 0 else None

    by_zone = {(place.region, place.zone): place for place in others}
    for place in places:
        if other := by_zone.get((place.region, place.zone)):
            price, spot = mixed(place.price, other.price), mixed(place.spot_price, other.spot_price)
            yield replace(place, price=price, spot_price=spot)
