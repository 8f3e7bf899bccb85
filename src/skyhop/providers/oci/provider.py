"""The provider interface over OCI. All that needs the SDK is imported on first use."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from skyhop.base.errors import SkyhopError
from skyhop.providers.interface import (
    Allocation,
    CatalogMarket,
    Controls,
    Denied,
    Feature,
    Invalid,
    Node,
    Offer,
    OnNode,
    Order,
    Provider,
    Resources,
    Tariff,
    Transport,
    Wait,
)
from skyhop.providers.oci.failures import Busy, SpentToken
from skyhop.providers.oci.settings import Settings, read_settings
from skyhop.providers.oci.shapes import bills_when_stopped, cut_to_size, is_arm
from skyhop.providers.priced import FULL_CLOUD
from skyhop.providers.sections import proxied

if TYPE_CHECKING:
    from skyhop.providers.oci.api import Api
    from skyhop.providers.oci.login import Login
    from skyhop.providers.oci.regions import Regions
    from skyhop.providers.oci.site import Site

_NO_POLICY = "oci.node_policy is none, so nodes on OCI have no right to end themselves"


class OCI(CatalogMarket, Provider):
    name = "oci"
    features = FULL_CLOUD - {Feature.VOLUMES}
    spot_lacks = frozenset({Feature.STOP})
    bucket_schemes = ("oci",)
    config_keys = Settings.__struct_fields__
    account_setting = "OCI_CLI_PROFILE or oci_config_profile"
    settle_seconds = 30
    tariff = Tariff(
        disk_gb_month={"medium": 0.0425, "high": 0.0595, "ultra": 0.1955},
        free_egress_gb=10_240,
        egress_gb=((math.inf, 0.0085),),
    )

    def check(self) -> None:
        self._login  # noqa: B018 - raises Denied

    def describe(self) -> str:
        api = self._api
        from skyhop.providers.oci.access import describe

        return describe(api, self._regions, self._settings)

    def account(self) -> str:
        return self._login.tenancy

    def is_unusual(self, offer: Offer) -> bool:
        return is_arm(offer.instance_type)

    def credential_files(self) -> Mapping[str, Path]:
        from skyhop.providers.oci.login import credential_files

        return credential_files(self._settings)

    def pinned_settings(self) -> Mapping[str, Any]:
        regions = self._settings.region_configs
        default = {**(regions.get("default") or {}), "oci_config_profile": self._login.profile}
        return {"region_configs": regions | {"default": default}}

    def on_node(self, region: str | None, has_identity: bool) -> OnNode | None:
        return OnNode({"instance_principal": True}) if has_identity else None

    def node_access(self, settings: Mapping[str, Any]) -> str:
        if read_settings(settings).identity_tag:
            return f"do all that your policies allow an instance with {settings['remote_identity']}"
        return {
            "create": "read, stop and terminate those instances of its compartment whose OCID it "
            "knows, but list none",
            "existing": "do what your own policies allow its instance",
            "none": "",
        }[read_settings(settings).node_policy]

    def locate(self, region: str | None, zone: str | None) -> tuple[str | None, str | None]:
        """The console shows a zone behind a prefix of the tenancy's."""
        return region, zone and zone.rpartition(":")[2]

    def offers_for(self, wanted: Sequence[Resources]) -> Sequence[Offer]:
        """A region that is named stays, so that the launch can tell how to subscribe to it."""
        own = [each for each in wanted if each.cloud == self.name]
        offers = list(self.offers())
        offers += cut_to_size(offers, own)
        if (subscribed := self._subscribed()) is None:
            return offers
        regions = {*subscribed, *(each.region.lower() for each in own if each.region)}
        kept = (
            replace(o, places=tuple(p for p in o.places if p.region in regions)) for o in offers
        )
        return [offer for offer in kept if offer.places]

    def refresh_catalog(self) -> None:
        from skyhop.providers.oci.prices import repriced

        endpoint = self._settings.prices_endpoint
        self.reprice_catalog("Oracle", lambda offers: repriced(offers, endpoint))

    def create(self, order: Order) -> Wait | None:
        from skyhop.providers.oci.creation import create

        seconds = self.context.config.provision.dead_man_seconds
        return self._step(order, lambda site: create(site, self.public_key(), seconds))

    def finish(self, order: Order) -> Wait | None:
        from skyhop.providers.oci.creation import finish

        return self._step(order, finish)

    def observe(self, orders: Sequence[Order] | None) -> Sequence[Allocation]:
        api, regions, settings = self._api, self._regions, self._settings
        from skyhop.providers.oci import inventory
        from skyhop.providers.oci.site import Compartment

        if orders is not None:
            return inventory.observe_orders(list(map(self._site, orders)))
        places = [
            Compartment(
                api, regions, name, settings.of_region(name).compartment_ocid or self.account()
            )
            for name in regions.fetch().regions
        ]
        return inventory.observe_all(places)

    def delete(self, order: Order) -> None:
        from skyhop.providers.oci.lifecycle import delete

        delete(self._site(order))

    def shrink(self, order: Order) -> Wait | None:
        from skyhop.providers.oci.lifecycle import shrink

        return self._step(order, shrink)

    def stop(self, order: Order, keep_head: bool = False) -> None:
        from skyhop.providers.oci.lifecycle import stop

        stop(self._site(order), keep_head)

    def start(self, order: Order) -> None:
        from skyhop.providers.oci.lifecycle import start

        start(self._site(order))

    def set_ports(self, order: Order, ports: Sequence[str]) -> Wait | None:
        from skyhop.providers.oci.firewall import set_ports

        return self._step(order, lambda site: set_ports(site, ports))

    def connect(self, order: Order, node: Node) -> Transport:
        return super().connect(order, proxied(order, node, self._settings.ssh_proxy_command))

    def controls(self, order: Order, node: Node) -> Controls:
        from skyhop.providers.oci.boot import controls

        has_rights, can_stop = (
            not self.timer_obstacle(order),
            Feature.STOP in self.features_of(order),
        )
        return controls(self._site(order), node.rank, has_rights=has_rights, can_stop=can_stop)

    def timer_obstacle(self, order: Order | None = None) -> str | None:
        """Only a launch shows whether the user may write the nodes' policy."""
        if (order.settings if order else self.settings).get("node_policy") == "none":
            return _NO_POLICY
        return self.context.notes.read(order.id).get("obstacle") if order else None

    def features_of(self, order: Order) -> frozenset[Feature]:
        """To stop a shape that bills on would only hide its cost."""
        features = super().features_of(order)
        is_billed = bills_when_stopped(order.placement.instance_type)
        return features - {Feature.STOP} if is_billed else features

    def granted_gpus(self, order: Order, node: Node) -> list[str] | None:
        """Only NVIDIA's driver can be asked."""
        if any(name.startswith("MI") for name in order.placement.accelerators or ()):
            return order.placement.gpu_ids
        return None

    @functools.cached_property
    def _settings(self) -> Settings:
        return read_settings(self.settings)

    @functools.cached_property
    def _login(self) -> "Login":
        from skyhop.providers.oci.login import find_login

        return find_login(self._settings)

    @functools.cached_property
    def _api(self) -> "Api":
        login = self._login  # first, since it tells of a missing SDK
        from skyhop.providers.oci.api import Api

        return Api(login, self._settings.endpoint)

    @functools.cached_property
    def _regions(self) -> "Regions":
        from skyhop.providers.oci.regions import Regions

        return Regions(self.context.home, self._login, lambda: self._api)

    def _subscribed(self) -> list[str] | None:
        try:
            self.check()
        except (Denied, Invalid):  # it is only being priced
            return None
        try:
            return self._regions.known().regions
        except SkyhopError as error:
            self.context.reporter.warn(f"Your regions on OCI are unknown. {error.message}")
            return None

    def _site(self, order: Order) -> "Site":
        api = self._api
        from skyhop.providers.oci.site import Site

        return Site(api, self._regions, self.context, order, self.poll_seconds)

    def _step(self, order: Order, step: Callable[["Site"], Wait | None]) -> Wait | None:
        """A refusal that only asks for patience is no reason to fail over."""
        try:
            return step(self._site(order))
        except (Busy, SpentToken) as error:
            pause = self.poll_seconds if error.retry_after is None else error.retry_after
            return Wait(error.message.rstrip("."), pause)
