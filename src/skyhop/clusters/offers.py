"""Gathers what the planner needs from providers, config and the memory of shortages."""

import time
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skyhop.base import wording
from skyhop.base.errors import ResourcesUnavailableError
from skyhop.base.parallel import in_parallel
from skyhop.clusters import estimates, readiness, shortages
from skyhop.clusters.broker import Broker
from skyhop.planner.advice import complete_names, nearest_fits
from skyhop.planner.listing import Listing
from skyhop.planner.ranking import rank
from skyhop.providers.errors import Denied
from skyhop.providers.interface import Candidacy, CatalogMarket, Market
from skyhop.providers.values import Feature, Placement
from skyhop.spec.task import Task


class Plan(Struct, frozen=True):
    candidates: list[Placement]
    rejected: dict[str, int]
    nearest: list[str]
    """When nothing fits: changes to the request that would make something fit."""
    notes: list[str]
    clouds: list[str]
    """Those that have a candidate, the best first."""

    def require_fit(self, task: Task) -> None:
        if self.candidates:
            return
        lines = [f"No offer fits {' or '.join(str(each) for each in task.resources[:5])}."]
        lines += [f"  {count:,} x {reason}" for reason, count in self.rejected.items()]
        advice = ["Nearest:", *(f"  {line}" for line in self.nearest)] if self.nearest else []
        raise ResourcesUnavailableError("\n".join(lines), "\n".join([*advice, *self.notes]))


def obstacle(broker: Broker, market: Market) -> str | None:
    """Why nothing can be launched there, if that is so."""
    allowed = broker.config.allowed_clouds
    if allowed is not None:
        known = [name for name in allowed if name in broker.registry.clouds()]
        if market.name not in map(broker.registry.canonical, known):
            return f"{market.name} is not in allowed_clouds, in your config."
    if market.settings.get("disabled"):
        return f"{market.name} is disabled, in the workspace {broker.config.workspace}."
    if market.runs_here and not broker.config.trusts_with(market.name):
        return f"{market.name} runs on the server itself, which this workspace is not trusted with."
    try:
        market.check()
    except Denied as error:
        return f"{error.message} {error.remedy}".strip()
    return None


def make_plan(
    broker: Broker, task: Task, *, all_clouds: bool = False, to_launch: bool = False
) -> Plan:
    """Unless it is `to_launch`, a cloud that the task names is ranked even if it is not enabled."""
    markets, notes = _choose_markets(broker, task, all_clouds, to_launch)
    if task.storage_mounts:
        task = _with_buckets(broker, task, markets, notes)
    listings = gather(markets, task)
    task, completed = complete_names(task, listings)
    homes = (
        {s: (m.name, m.tariff) for m in broker.registry.markets() for s in m.bucket_schemes}
        if task.reads or task.writes
        else {}
    )
    ranking = rank(task, listings, shortages.current(broker.database), homes)
    notes += completed
    if ranking.postponed:
        notes.append(
            f"{wording.count(ranking.postponed, 'offer')} put last, after recent refusals."
        )
    notes += [market.caveat for market in markets if market.caveat]
    notes += price_ages(list(markets))
    if not ranking.candidates and not all_clouds:
        notes.append(
            "`skyhop check` shows what is enabled; `skyhop plan --all-clouds` ranks the rest."
        )
    if not ranking.candidates and (unpriced := _unpriced(broker, markets)):
        notes.append(
            f"No prices are at hand for {wording.some(unpriced)}. Without a network, set "
            "SKYHOP_CATALOG_DIR or catalog.url, or rehearse with --infra sandbox."
        )
    nearest = [] if ranking.candidates else nearest_fits(task, listings)
    candidates = ranking.candidates
    if not task.ordered and (measured := estimates.known(broker.database, task)):
        fresh = len(candidates) - ranking.postponed
        candidates = estimates.by_cost_of_a_run(candidates[:fresh], measured) + candidates[fresh:]
        times = ", ".join(f"{kind} {wording.duration(each)}" for kind, each in measured.items())
        notes.append(f"Ranked by the cost of a whole run, from `skyhop bench`: {times}.")
    for market in markets if to_launch else ():
        market.refresh_stock(candidates)
    if last := {id(each) for market in markets for each in market.sold_out(candidates)}:
        candidates = sorted(candidates, key=lambda each: id(each) in last)
        notes.append(f"{wording.count(len(last), 'offer')} put last, as sold out just now.")
    if task.storage_mounts and candidates:
        from skyhop.clusters import sources

        notes += sources.describe(broker, task, candidates[0])
    return Plan(candidates, ranking.rejected, nearest, notes, _in_order(ranking.clouds, candidates))


def with_reach(broker: Broker, task: Task, plan: Plan) -> Plan:
    """For a plan that the user will read."""
    from skyhop.clusters.credentials import reach

    lines = reach(broker, task, plan.clouds) if plan.clouds else []
    return replace(plan, notes=[*plan.notes, *lines])


def _unpriced(broker: Broker, markets: Collection[Market]) -> list[str]:
    names = (market.name for market in markets if isinstance(market, CatalogMarket))
    return [name for name in names if not broker.catalogs.find(name)]


def _in_order(clouds: Collection[str], candidates: Sequence[Placement]) -> list[str]:
    """It stops at the last cloud's best, since a broad plan has 100,000 candidates."""
    found: dict[str, None] = {}
    for each in candidates:
        found[each.cloud] = None
        if len(found) == len(clouds):
            break
    return list(found)


def _with_buckets(
    broker: Broker, task: Task, markets: Collection[Market], notes: list[str]
) -> Task:
    """With the data that it copies, where that can sway the choice or the price."""
    from skyhop.clusters import egress

    if any(each.mode != "COPY" for each in task.storage_mounts.values()):
        notes += filter(None, (_fuse_obstacle(market, task) for market in markets))
    if not all(market.buckets_are_folders for market in markets):
        task, said = egress.with_copies(broker, task)
        notes += said
    return task


def _fuse_obstacle(market: Market, task: Task) -> str | None:
    if not task.storage_mounts:
        return None
    return market.fuse_obstacle(task.config.get(market.name, {}), None)


def has_a_cloud(broker: Broker) -> bool:
    """Without one, a task that names no place runs on this machine."""
    markets = broker.registry.markets()
    return any(m.candidacy is Candidacy.WHEN_ENABLED and not obstacle(broker, m) for m in markets)


def gather(markets: dict[Market, bool], task: Task) -> list[Listing]:
    """`markets` says of each whether it counts only for alternatives that name it."""

    def listing(market: Market) -> Listing:
        own = [each for each in task.resources if each.cloud in (None, market.name)]
        return Listing(
            cloud=market.name,
            offers=market.offers_for(own),
            features=market.features
            - ({Feature.BUCKETS} if _fuse_obstacle(market, task) else set()),
            spot_lacks=market.spot_lacks,
            unlocked_by=market.unlocked_by,
            timer_obstacle=market.timer_obstacle(),
            autodown_obstacle=market.autodown_obstacle(),
            tariff=market.tariff,
            discount=market.settings.get("discount", 0),
            spot_discount=market.settings.get("spot_discount", 0),
            fixed_hosts=market.fixed_hosts,
            default_size=market.default_size,
            is_unusual=market.is_unusual,
            only_when_named=markets[market],
            places={
                (each.region, each.zone): market.locate(each.region, each.zone) for each in own
            },
        )

    return in_parallel(listing, list(markets))


def price_ages(markets: Sequence[Market]) -> list[str]:
    by_age: dict[str, list[str]] = {}
    for market in markets:
        if at := market.priced_at():
            by_age.setdefault(wording.duration(time.time() - at).split()[0], []).append(market.name)
    ages = "; ".join(f"{age} ({', '.join(names)})" for age, names in by_age.items())
    return [f"Age of the catalogs: {ages}."] if ages else []


def _choose_markets(
    broker: Broker, task: Task, all_clouds: bool, to_launch: bool
) -> tuple[dict[Market, bool], list[str]]:
    chosen: dict[Market, bool] = {}
    notes = []
    for name in dict.fromkeys(each.cloud for each in task.resources if each.cloud):
        market = broker.registry.market(name)
        problem = obstacle(broker, market)
        if problem:
            notes.append(problem)
        if not problem or (not to_launch and isinstance(market, CatalogMarket)):
            chosen[market] = True
    if all(each.cloud for each in task.resources):
        return chosen, notes

    def wanted(market: Market) -> bool:
        return (all_clouds and isinstance(market, CatalogMarket)) or not obstacle(broker, market)

    everything = broker.registry.markets()
    open_to_all = [m for m in everything if m.candidacy is Candidacy.WHEN_ENABLED and wanted(m)]
    if open_to_all and not all_clouds:
        refusals = readiness.recent_refusals(broker, open_to_all)
        open_to_all = [market for market in open_to_all if market not in refusals]
        notes += refusals.values()
    elif not open_to_all:
        open_to_all = [
            m for m in everything if m.candidacy is Candidacy.AS_LAST_RESORT and wanted(m)
        ]
        notes += [
            f"Nothing else is enabled, so only {m.name} is considered: this machine."
            for m in open_to_all
        ]
    return chosen | dict.fromkeys(open_to_all, False), notes
