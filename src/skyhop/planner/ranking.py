"""Ranks every feasible offer by its all-in price, and counts why the others lost."""

import operator
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from skyhop.catalog.offers import Offer, Place
from skyhop.planner import needs
from skyhop.planner.costs import DataHomes, extras
from skyhop.planner.fit import misfit
from skyhop.planner.listing import Listing, Shortage
from skyhop.providers.values import Feature, Placement
from skyhop.spec.task import Task

MOST_MARKUP = 1.5
"""Failover tries a dearer machine in a zone only up to this multiple of the zone's cheapest."""

Reason = tuple[int, str]


class Ranking(Struct, frozen=True):
    candidates: list[Placement]
    rejected: dict[str, int]
    """Each machine in each place counts once, under the furthest that any alternative took it."""
    postponed: int
    """How many candidates stand last because their place lately refused a launch."""
    clouds: set[str]
    """Those that have a candidate."""


def rank(
    task: Task,
    listings: Sequence[Listing],
    shortages: Sequence[Shortage] = (),
    homes: DataHomes | None = None,
) -> Ranking:
    candidates: list[Placement] = []
    rejected: Counter[str] = Counter()
    clouds: set[str] = set()
    for listing in listings:
        bids = [_Bid(task, index, listing, homes or {}) for index in range(len(task.resources))]
        # Of two at one price, as one's own hosts are, the one with fewer GPUs comes first.
        for offer in sorted(listing.offers, key=operator.attrgetter("accelerator_count")):
            _consider(offer, bids, candidates, rejected)
        clouds.update(each.cloud for each in candidates[-1:])
    candidates.sort(key=operator.attrgetter("total_per_hour"))
    if task.ordered:
        candidates.sort(key=operator.attrgetter("alternative"))
    if len(task.resources) > 1:
        candidates = _distinct(candidates)
    short = (
        [each for each in candidates if any(s.covers(each) for s in shortages)] if shortages else []
    )
    if short:
        last = set(map(id, short))
        candidates = [each for each in candidates if id(each) not in last] + short
    return Ranking(candidates, dict(rejected.most_common()), len(short), clouds)


def fallbacks(task: Task, candidates: Sequence[Placement]) -> list[Placement]:
    """The candidates worth trying. A shortage of small machines is no reason to rent a huge one."""
    anywhere: dict[int, float] = {}
    in_zone: dict[tuple[int, str, str, str | None], float] = {}
    for each in sorted(candidates, key=operator.attrgetter("total_per_hour"), reverse=True):
        anywhere[each.alternative] = each.total_per_hour
        in_zone[each.alternative, each.cloud, each.region, each.zone] = each.total_per_hour

    def cheapest_peer(each: Placement) -> float:
        if each.accelerators and not task.resources[each.alternative].accelerator:
            return anywhere[each.alternative]  # GPUs that the task would leave idle
        return in_zone[each.alternative, each.cloud, each.region, each.zone]

    return [each for each in candidates if each.total_per_hour <= cheapest_peer(each) * MOST_MARKUP]


def _consider(
    offer: Offer, bids: list["_Bid"], candidates: list[Placement], rejected: Counter[str]
) -> None:
    reasons = [bid.misfit(offer) for bid in bids]
    fitting = [bid for bid, reason in zip(bids, reasons, strict=True) if reason is None]
    if not fitting:
        rejected[max(filter(None, reasons))[1]] += len(offer.places)
        return
    sieves = [bid.sift(offer.places) for bid in fitting]
    for bid, sieve in zip(fitting, sieves, strict=True):
        candidates += bid.price(offer, sieve[-1])
    left = len(offer.places)
    for reason, kept in zip(fitting[0].place_reasons, zip(*sieves, strict=True), strict=True):
        now = len(kept[0]) if len(kept) == 1 else len({id(p) for places in kept for p in places})
        if now < left:
            rejected[reason] += left - now
        left = now


def _distinct(candidates: list[Placement]) -> list[Placement]:
    """Where two alternatives accept one offer, it appears once, in its better position."""
    first: dict[object, Placement] = {}
    for each in candidates:
        first.setdefault(
            (each.cloud, each.region, each.zone, each.machine, each.vcpus, each.memory_gb), each
        )
    return list(first.values())


class _Bid:
    """One of a task's alternatives, against one infrastructure."""

    def __init__(self, task: Task, index: int, listing: Listing, homes: DataHomes) -> None:
        resources = self._resources = task.resources[index]
        self._index = index
        self._listing = listing
        self._num_nodes = task.num_nodes
        self._extras = extras(task, resources, listing, homes)
        self.place_reasons = (
            "another region",
            "another zone",
            "no image for the region",
            "not sold as spot" if resources.use_spot else "not sold on demand",
            "above max_hourly_cost",
        )
        self._share = 1 - (listing.spot_discount if resources.use_spot else listing.discount)
        asked = resources.region, resources.zone
        self._region, self._zone = (
            name and name.lower() for name in listing.places.get(asked, asked)
        )
        self._image_regions = None if "" in resources.images else resources.images.keys()
        self._refusal: Reason | None = None
        required = needs.required(task, resources)
        lacking = [need for need in required if need not in listing.features]
        lacking_as_spot = [need for need in required if need in listing.spot_lacks]
        if resources.cloud != listing.cloud and (resources.cloud or listing.only_when_named):
            self._refusal = 0, "another cloud"
        elif resources.autostop and listing.timer_obstacle and Feature.STOP not in lacking:
            self._refusal = 1, listing.timer_obstacle
        elif resources.autostop and resources.autostop.down and listing.autodown_obstacle:
            self._refusal = 1, listing.autodown_obstacle
        elif lacking:
            setting = listing.unlocked_by.get(lacking[0])
            unless = f" unless you set {listing.cloud}.{setting}" if setting else ""
            self._refusal = 1, f"{listing.cloud} lacks {lacking[0].value}{unless}"
        elif resources.use_spot and lacking_as_spot:
            self._refusal = 1, f"spot on {listing.cloud} lacks {lacking_as_spot[0].value}"

    def misfit(self, offer: Offer) -> Reason | None:
        return self._refusal or misfit(
            offer,
            self._resources,
            self._num_nodes,
            or_larger=self._listing.fixed_hosts,
            default_size=self._listing.default_size,
            is_unusual=self._listing.is_unusual,
        )

    def sift(self, places: Sequence[Place]) -> list[Sequence[Place]]:
        """What is left after each of `place_reasons`. Whole lists at a time, for speed."""
        region, zone, images = self._region, self._zone, self._image_regions
        spot, ceiling = self._resources.use_spot, self._resources.max_hourly_cost
        in_region = [p for p in places if p.region.lower() == region] if region else places
        in_zone = [p for p in in_region if (p.zone or "").lower() == zone] if zone else in_region
        imaged = [p for p in in_zone if p.region in images] if images else in_zone
        sold = affordable = [p for p in imaged if (p.spot_price if spot else p.price) is not None]
        if ceiling is not None:
            price_of = operator.attrgetter("spot_price" if spot else "price")
            affordable = [p for p in sold if round(price_of(p) * self._share, 6) <= ceiling]
        return [in_region, in_zone, imaged, sold, affordable]

    def price(self, offer: Offer, places: Sequence[Place]) -> list[Placement]:
        count = offer.accelerator_count
        gpus = (
            {offer.accelerator: count if count % 1 else int(count)} if offer.accelerator else None
        )
        cloud, spot, index = self._listing.cloud, self._resources.use_spot, self._index
        kind, vcpus, memory = offer.instance_type, offer.vcpus, offer.memory_gb
        disk, address, egress = self._extras
        # Sums are made in whole millionths of a dollar, which is far quicker than round().
        scale, fixed = self._share * self._num_nodes * 1e6, round(sum(self._extras) * 1e6)
        return [
            Placement(
                cloud, p.region, p.zone, kind, gpus, vcpus, memory, spot,
                (compute := (((p.spot_price if spot else p.price) or 0) * scale + 0.5) // 1) / 1e6,
                disk, address, egress, (compute + fixed) / 1e6, index,
            )
            for p in places
        ]  # fmt: skip
