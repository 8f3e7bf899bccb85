"""What can be asked of infrastructures without a cluster: their GPUs and catalogs."""

import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from skyhop.base.errors import InputError, SkyhopError, suggestion
from skyhop.base.parallel import in_parallel
from skyhop.client.served import served
from skyhop.client.stock import stock_views
from skyhop.client.views import CatalogView, GpuView, StockView
from skyhop.clusters.broker import Broker
from skyhop.clusters.offers import obstacle, price_ages
from skyhop.providers.interface import Candidacy, CatalogMarket, Market, Offer, Place
from skyhop.spec.accelerators import Accelerator, completions, parse_accelerator
from skyhop.spec.alternatives import read_infra
from skyhop.spec.problems import Location, Problems


@served
def catalogs(broker: Broker, clouds: Sequence[str], refresh: bool) -> list[CatalogView]:
    """The age and source of each price list."""

    def examine(market: CatalogMarket) -> CatalogView:
        failure = ""
        try:
            if refresh:
                market.refresh_catalog()
        except SkyhopError as error:
            failure = error.message
        path = broker.catalogs.find(market.name)
        status = "FAILED" if failure else "READY" if path else "ABSENT"
        age = time.time() - path.stat().st_mtime if path else None
        return CatalogView(market.name, status, str(path) if path else None, age, failure)

    markets = [broker.registry.market(cloud) for cloud in clouds]
    if without := [market.name for market in markets if not isinstance(market, CatalogMarket)]:
        raise InputError(f"{without[0]} has no catalog.", "`skyhop catalog list` shows which do.")
    markets = markets or broker.registry.markets()
    return in_parallel(examine, [m for m in markets if isinstance(m, CatalogMarket)])


@served
def gpus(
    broker: Broker, request: str | None, infra: str | None, all_regions: bool
) -> list[GpuView]:
    """Each machine in its cheapest region, or in every region. Cheapest first for each GPU."""
    return _list_gpus(broker, request, infra, all_regions, live=False)[1]


@served
def gpus_and_stock(
    broker: Broker, request: str | None, infra: str | None, all_regions: bool
) -> tuple[list[StockView], list[GpuView]]:
    """Like `gpus`, but a shared cluster gives what it holds in place of its offers."""
    return _list_gpus(broker, request, infra, all_regions, live=True)


def _list_gpus(
    broker: Broker, request: str | None, infra: str | None, all_regions: bool, live: bool
) -> tuple[list[StockView], list[GpuView]]:
    problems = Problems()
    cloud, region, zone = read_infra(infra or "*", Location("--infra"), broker.registry, problems)
    problems.raise_errors()
    markets = [broker.registry.market(cloud)] if cloud else _general_markets(broker)

    def listing(market: Market) -> tuple[list[StockView], Sequence[Offer]]:
        place = market.locate(region, zone)
        regions = [name.lower() for name in market.regions()] if place[0] else []
        if not cloud and place[0] and regions and place[0].lower() not in regions:
            return [], ()
        try:
            stock = market.stock(place[0]) if live else None
        except SkyhopError as error:
            if cloud:
                raise
            broker.reporter.warn(f"{market.name} is left out. {error.message}")
            return [], ()
        if stock is None:
            return [], market.offers()
        return stock_views(market.name, (s for s in stock if place[1] in (None, s.zone))), ()

    listings = in_parallel(listing, markets)
    for note in [*price_ages(markets), *(market.caveat for market in markets if market.caveat)]:
        broker.reporter.note(note)
    held = [view for views, _ in listings for view in views]
    known = {o.accelerator for _, offers in listings for o in offers if o.accelerator}
    wanted = _wanted(request, sorted(known | {view.name for view in held})) if request else None
    views = []
    for market, (_, offers) in zip(markets, listings, strict=True):
        located = [name and name.lower() for name in market.locate(region, zone)]
        regions = market.regions() if located[0] and offers else ()
        if located[0] and regions and located[0] not in map(str.lower, regions):
            raise InputError(f"{cloud} has no region {region!r}. {suggestion(located[0], regions)}")
        for offer in _with_memory_per_device(offers):
            if not wanted or _is_wanted(offer, wanted):
                places = [
                    place
                    for place in offer.places
                    if located[0] in (None, place.region.lower())
                    and located[1] in (None, (place.zone or "").lower())
                ]
                by_region = _by_region(market, offer, places)
                views += by_region if all_regions else by_region[:1]
    return (
        [view for view in held if not wanted or _is_stocked(view, wanted)],
        sorted(views, key=lambda view: (view.name, view.count, _price(view))),
    )


def _with_memory_per_device(offers: Sequence[Offer]) -> list[Offer]:
    """Those with accelerators. A catalog may give the memory of one device, or of them all.

    A machine with just one of the device settles which. Without one, the catalog's habit does.
    """
    offers = [offer for offer in offers if offer.accelerator]
    single = {
        offer.accelerator: offer.accelerator_memory_gb
        for offer in sorted(offers, key=lambda offer: -(offer.accelerator_memory_gb or 0))
        if offer.accelerator_count == 1 and offer.accelerator_memory_gb
    }

    def is_sum(offer: Offer) -> bool | None:
        memory, one = offer.accelerator_memory_gb, single.get(offer.accelerator)
        if not (memory and one and offer.accelerator_count > 1):
            return None
        return memory / one > math.sqrt(offer.accelerator_count)

    verdicts = list(map(is_sum, offers))
    habit = verdicts.count(True) > verdicts.count(False)
    return [
        replace(offer, accelerator_memory_gb=offer.accelerator_memory_gb / offer.accelerator_count)
        if offer.accelerator_memory_gb
        and offer.accelerator_count > 1
        and (habit if verdict is None else verdict)
        else offer
        for offer, verdict in zip(offers, verdicts, strict=True)
    ]


def _general_markets(broker: Broker) -> list[Market]:
    return [
        market
        for market in broker.registry.markets()
        if market.candidacy is not Candidacy.NEVER
        and (isinstance(market, CatalogMarket) or not obstacle(broker, market))
    ]


def _wanted(request: str, known: list[str]) -> list[tuple[Accelerator, bool]]:
    """Each with whether its count matters."""
    try:
        wanted = parse_accelerator(request)
    except ValueError as error:
        raise InputError(f"The accelerator can't be {request!r}: {error}") from None
    counted = request.strip().lower() != wanted.name.lower()
    if wanted.memory_gb is not None or any(map(wanted.is_device, known)):
        return [(wanted, counted)]
    if not (names := completions(wanted.name, known)):
        raise InputError(
            f"No accelerator there is called {wanted.name!r}.", suggestion(wanted.name, known)
        )
    return [(Accelerator(name, wanted.count), counted) for name in names]


def _is_wanted(offer: Offer, wanted: list[tuple[Accelerator, bool]]) -> bool:
    return any(
        each.is_device(offer.accelerator or "", offer.accelerator_memory_gb)
        and (not counted or each.count == offer.accelerator_count)
        for each, counted in wanted
    )


def _is_stocked(view: StockView, wanted: list[tuple[Accelerator, bool]]) -> bool:
    return any(
        each.is_device(view.name) and each.count <= view.quantities[-1] for each, _ in wanted
    )


def _by_region(market: Market, offer: Offer, places: list[Place]) -> list[GpuView]:
    regions: dict[str, list[Place]] = {}
    for place in places:
        regions.setdefault(place.region, []).append(place)
    views = [
        GpuView(
            offer.accelerator or "",
            offer.accelerator_count,
            market.name,
            region,
            offer.instance_type,
            offer.vcpus,
            offer.memory_gb,
            offer.accelerator_memory_gb,
            min((zone.price for zone in zones if zone.price is not None), default=None),
            min((zone.spot_price for zone in zones if zone.spot_price), default=None),
        )
        for region, zones in regions.items()
    ]
    return sorted(views, key=_price)


def _price(view: GpuView) -> float:
    return math.inf if view.price is None else view.price
