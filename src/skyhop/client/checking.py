"""`skyhop check`: asks every cloud at once whether it is ready, for compute and for storage."""

from collections.abc import Callable, Sequence

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.base.parallel import in_parallel, within
from skyhop.client.served import served
from skyhop.client.views import CheckView, Readiness
from skyhop.clusters import readiness
from skyhop.clusters.broker import Broker
from skyhop.clusters.offers import obstacle
from skyhop.providers.errors import Denied
from skyhop.providers.interface import Market
from skyhop.storage.interface import Store

TIMEOUT_SECONDS = 30.0


@served
def check(broker: Broker, clouds: Sequence[str]) -> list[CheckView]:
    """Whether each of those infrastructures is ready, and if not why. None stands for all."""
    stores = {store.cloud: store for store in broker.stores.of_clouds()}
    written = [cloud.partition("/")[0].lower() for cloud in clouds]
    only_stores = stores.keys() - {*broker.registry.clouds()}
    named = [name if name in only_stores else broker.registry.canonical(name) for name in written]
    names = list(dict.fromkeys(named)) or sorted(
        {market.name for market in broker.registry.markets()} | only_stores
    )
    refusals: dict[Market, str | None] = {}

    def examine(name: str) -> CheckView:
        compute = storage = None
        if name not in only_stores:
            compute = _answer(name, lambda: _compute(broker, name, refusals))
        if name in stores:
            storage = _answer(name, lambda: _storage(stores[name]))
        return _view(name, compute, storage)

    views = in_parallel(examine, names)
    readiness.remember(broker, dict(refusals))
    return views if named else sorted(views, key=lambda view: not view.enabled)


def _compute(broker: Broker, name: str, refusals: dict[Market, str | None]) -> Readiness:
    market = broker.registry.market(name)
    if problem := obstacle(broker, market):
        return Readiness(False, problem)
    refusals[market] = None
    try:
        return Readiness(True, market.describe())
    except Denied as error:
        refusals[market] = error.message
        raise


def _storage(store: Store) -> Readiness:
    store.check()
    return Readiness(True, f"Credentials for {store.name} are set up.")


def _answer(name: str, ask: Callable[[], Readiness]) -> Readiness:
    try:
        return within(TIMEOUT_SECONDS, ask)
    except TimeoutError:
        waited = wording.duration(TIMEOUT_SECONDS)
        return Readiness(False, f"{name} gave no answer in {waited}. Check your network or VPN.")
    except SkyhopError as error:
        return Readiness(False, f"{error.message} {error.remedy}".strip())
    except Exception as error:  # noqa: BLE001 - one broken SDK or plug-in must not hide the rest
        return Readiness(False, f"Checking it failed: {wording.one_line(repr(error), 300)}")


def _view(name: str, compute: Readiness | None, storage: Readiness | None) -> CheckView:
    first = compute or storage
    assert first
    return CheckView(name, first.enabled, first.reason, compute, storage)
