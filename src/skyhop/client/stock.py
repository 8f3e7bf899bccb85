"""The live side of `gpus`: what shared clusters hold just now, and naming their GPUs."""

from collections.abc import Iterable, Sequence

from skyhop.base import wording
from skyhop.base.errors import NotSupportedError
from skyhop.client.served import served
from skyhop.client.views import NodeStockView, StockView
from skyhop.clusters.broker import Broker
from skyhop.clusters.steps import drive
from skyhop.providers.interface import Labelled, Labeller, Stock, Wait
from skyhop.providers.values import quantities


def stock_views(cloud: str, stock: Iterable[Stock]) -> list[StockView]:
    """One for each GPU in each place."""
    groups: dict[tuple[str, str | None, str], list[Stock]] = {}
    for each in stock:
        groups.setdefault((each.region, each.zone, each.accelerator), []).append(each)
    views = []
    for (region, zone, name), nodes in groups.items():
        frees = [node.free for node in nodes if node.free is not None]
        free = sum(frees) if len(frees) == len(nodes) else None
        views.append(
            StockView(
                name=name,
                status="UNKNOWN" if free is None else "FREE" if free else "FULL",
                cloud=cloud,
                region=region,
                zone=zone,
                quantities=sorted({count for node in nodes for count in quantities(node.total)}),
                total=sum(node.total for node in nodes),
                free=free,
                nodes=[NodeStockView(node.node, node.total, node.free) for node in nodes],
            )
        )
    return sorted(views, key=lambda view: (view.region, view.zone or "", view.name))


@served
def label_gpus(broker: Broker, region: str | None, *, wait: bool) -> list[Labelled]:
    """Finds out which GPUs the nodes of a Kubernetes context have, and labels them."""
    labeller = _labeller(broker)
    outcomes: dict[str, Labelled] = {}

    def step() -> Wait | None:
        settled = {name for name, each in outcomes.items() if each.status != "PENDING"}
        latest: Sequence[Labelled] = labeller.label_gpus(region, settled)
        outcomes.update({each.name: each for each in latest})
        pending = [each.name for each in latest if each.status == "PENDING"]
        return Wait(f"Asking {wording.some(pending)}", 0.5) if pending and wait else None

    try:
        drive(step, broker.reporter, broker.config.provision.timeout)
    finally:
        if wait and outcomes:
            labeller.stop_labelling(region)
    return sorted(outcomes.values(), key=lambda each: each.name)


@served
def stop_labelling(broker: Broker, region: str | None) -> None:
    """Removes what `stock/label_gpus` started."""
    _labeller(broker).stop_labelling(region)


def _labeller(broker: Broker) -> Labeller:
    for market in broker.registry.markets():
        if isinstance(market, Labeller):
            market.check()
            return market
    raise NotSupportedError("No installed infrastructure has nodes to label.")
