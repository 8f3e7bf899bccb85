"""The rehearsal cloud's own view, and its faults."""

from skyhop.client.served import served
from skyhop.clusters import shortages
from skyhop.clusters.broker import Broker
from skyhop.providers.sandbox import Sandbox, SandboxNode


@served
def nodes(broker: Broker) -> list[SandboxNode]:
    """Those that exist, whatever the ledger says."""
    return _cloud(broker).nodes()


@served
def preempt(broker: Broker, node: str | None, notice: float) -> list[str]:
    """With no name, every node. Returns those that it took."""
    return _cloud(broker).preempt(node, notice)


@served
def set_outage(broker: Broker, region: str, is_out: bool) -> None:
    """Has a region or zone refuse new nodes, or take them again."""
    cloud = _cloud(broker)
    cloud.set_outage(region, is_out)
    if not is_out:
        shortages.forget(broker.database, cloud.name, region)


def _cloud(broker: Broker) -> Sandbox:
    cloud = broker.registry.market(Sandbox.name)
    assert isinstance(cloud, Sandbox)
    return cloud
