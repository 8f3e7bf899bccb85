"""What the client's listings return. These are the objects of `-o json`."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from skyhop.clusters.ledger import Cost, Phase
from skyhop.clusters.records import Cluster, ClusterStatus
from skyhop.providers.values import Order
from skyhop.spec.resources import Autostop


class _Machines(Struct, frozen=True, kw_only=True):
    name: str
    cloud: str | None = None
    region: str | None = None
    zone: str | None = None
    instance_type: str | None = None
    accelerators: Mapping[str, float] | None = None
    use_spot: bool = False
    num_nodes: int = 0
    infra: str = ""
    resources: str = ""
    price_per_hour: float = 0
    owner: str
    workspace: str
    launched_at: float


class ClusterView(_Machines, frozen=True, kw_only=True):
    status: ClusterStatus
    reason: str
    billed_per_hour: float
    """Less than its price while it is stopped."""
    autostop: Autostop | None
    node_ips: list[str]
    ports: tuple[str, ...]
    command: str
    manager: str = ""
    """The managed job, pool or service that it belongs to."""


class ClusterPage(Struct, frozen=True):
    items: list[ClusterView]
    next: tuple[float, str] | None
    total: int
    """On all pages, whatever was searched for."""


class CostView(_Machines, frozen=True, kw_only=True):
    status: str
    duration: float
    compute_cost: float
    other_cost: float
    total_cost: float
    work: str = ""
    """The managed job, pool, service or cluster that it was for."""


class Readiness(Struct, frozen=True):
    enabled: bool
    reason: str


class CheckView(Struct, frozen=True):
    name: str
    enabled: bool
    """For compute, or for storage where that is all it has."""
    reason: str
    compute: Readiness | None
    storage: Readiness | None


class GpuView(Struct, frozen=True):
    name: str
    count: float
    cloud: str
    region: str
    instance_type: str
    vcpus: float | None
    memory_gb: float | None
    device_memory_gb: float | None
    price: float | None
    spot_price: float | None


class NodeStockView(Struct, frozen=True):
    name: str
    total: int
    free: int | None


class StockView(Struct, frozen=True, kw_only=True):
    """One kind of GPU in a shared cluster, just now."""

    name: str
    status: str
    """FREE, FULL, or UNKNOWN where the user may not see what others hold."""
    cloud: str
    region: str
    zone: str | None
    quantities: list[int]
    total: int
    free: int | None
    nodes: list[NodeStockView]


class CatalogView(Struct, frozen=True):
    name: str
    status: str
    path: str | None
    age_seconds: float | None
    reason: str = ""


class Validation(Struct, frozen=True):
    file: str
    ok: bool
    error: str | None
    warnings: list[str]
    missing: list[str]
    tasks: list[dict[str, Any]]


def cluster_view(cluster: Cluster, reason: str) -> ClusterView:
    return ClusterView(
        name=cluster.name,
        owner=cluster.owner,
        workspace=cluster.workspace,
        launched_at=cluster.launched_at,
        status=cluster.status,
        reason=reason,
        billed_per_hour=_billed(cluster),
        autostop=cluster.autostop,
        node_ips=[node.address for node in cluster.nodes if node.address],
        ports=cluster.ports,
        command=cluster.command,
        manager=cluster.manager,
        **_machines(cluster.order),
    )


def cost_view(cost: Cost, cluster: Cluster | None, work: str) -> CostView:
    entry = cost.entry
    status = "TERMINATED" if entry.phase is Phase.CLOSED else "TERMINATING"
    if cluster and cluster.order and cluster.order.id == entry.order.id:
        status = cluster.status.value
    return CostView(
        name=entry.order.cluster_name,
        owner=entry.owner,
        workspace=entry.workspace,
        launched_at=entry.created_at,
        status=status,
        duration=cost.running_seconds,
        compute_cost=round(cost.compute, 6),
        other_cost=round(cost.other, 6),
        total_cost=round(cost.compute + cost.other, 6),
        work=work,
        **_machines(entry.order),
    )


def _billed(cluster: Cluster) -> float:
    if cluster.order and cluster.status is ClusterStatus.STOPPED:
        return cluster.order.placement.disk_per_hour
    return float(_machines(cluster.order).get("price_per_hour", 0))


def _machines(order: Order | None) -> dict[str, Any]:
    if order is None:
        return {}
    placement = order.placement
    copied = ("cloud", "region", "zone", "instance_type", "accelerators", "use_spot", "infra")
    return {
        **{field: getattr(placement, field) for field in copied},
        "num_nodes": order.num_nodes,
        "resources": f"{order.machines} x {placement.machine}",
        "price_per_hour": round(placement.total_per_hour - placement.egress_per_hour, 6),
    }
