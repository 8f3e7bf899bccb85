"""Operations on what clusters have cost, and on what was left billing."""

import time
from typing import TYPE_CHECKING

from skyhop.client.clusters.standing import listed, refresh_all
from skyhop.client.paging import Page
from skyhop.client.served import served
from skyhop.client.spending import spender_name
from skyhop.client.views import CostView, cost_view
from skyhop.clusters.broker import Broker
from skyhop.clusters.tally import spender_of

if TYPE_CHECKING:
    from skyhop.clusters.sweep import Finding


def cost_report(broker: Broker, days: float | None = 30) -> list[CostView]:
    views, after = list[CostView](), ""
    while True:
        page = costs(broker, days, after)
        views += page.items
        if not (after := page.next or ""):
            break
    # A launch that never got a machine shows once, at no cost.
    charged = [view for view in views if view.duration or view.total_cost]
    names = {view.name for view in charged}
    refused = {view.name: view for view in views if view.name not in names}
    return sorted([*charged, *refused.values()], key=lambda view: -view.launched_at)


@served
def costs(broker: Broker, days: float | None = 30, after: str = "") -> Page[CostView]:
    """One for each order that was made of a cloud. `after` is the last page's `next`."""
    if not after:
        refresh_all(broker, listed(broker), ask_heads=False)  # a node may have ended itself
    clusters = {cluster.name: cluster for cluster in broker.clusters.all()}
    since = 0 if days is None else time.time() - days * 86400
    costs, last = broker.ledger.costs(since, after, *broker.listed())
    names = {each: spender_name(broker, each) for each in {spender_of(c.entry) for c in costs}}
    views = [
        cost_view(cost, clusters.get(cost.entry.order.cluster_name), names[spender_of(cost.entry)])
        for cost in costs
    ]
    return Page(views, last)


@served
def gc(broker: Broker, *, remove: bool = False, adopt: bool = False) -> "list[Finding]":
    """Compares each cloud with the ledger. It only reports, unless told to remove or adopt."""
    from skyhop.clusters import buckets
    from skyhop.clusters.sweep import sweep

    findings = sweep(broker, remove=remove, adopt=adopt)
    return findings + buckets.sweep(broker, remove=remove)


@served
def forget(broker: Broker, order_id: str) -> None:
    """Closes an order in the ledger, with no word from its cloud."""
    from skyhop.clusters.sweep import forget

    forget(broker, order_id)
