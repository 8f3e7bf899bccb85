"""Reads all that a launch depends on, and refuses what can't work, before anything is made."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from skyhop.base.parallel import in_parallel
from skyhop.providers.azure import images, sizes
from skyhop.providers.azure.boot import require_room
from skyhop.providers.azure.failures import Forbidden
from skyhop.providers.azure.kinds import GROUP, IDENTITY, NETWORK, Json, dig, progress, ref_of
from skyhop.providers.azure.layout import labels
from skyhop.providers.azure.settings import NOT_IDENTITIES, Settings
from skyhop.providers.azure.site import Site
from skyhop.providers.errors import Invalid, arm_warning

_PERFORMANCE = {"high": ("P30", 512), "ultra": ("P40", 1024), "best": ("P40", 1024)}
"""The tier, and the largest disk that does not have it anyway."""
_LARGEST_DISK_GB = 4095
_RESERVED_SUBNETS = ("gatewaysubnet", "azurebastion", "azurefirewall", "routeserversubnet")


class Blueprint(Struct, frozen=True, kw_only=True):
    """Kept in the order's notes, so that a later node is like the first."""

    size: sizes.Size
    image: images.Image
    lacks_driver: bool
    disk_type: str
    performance_tier: str | None
    subnet: str | None
    """The user's, or else the cluster has a network of its own."""
    identity: str | None
    """Likewise."""


def draw(
    site: Site, settings: Settings, nodes: int, list_sizes: Callable[[str], dict[str, Json]]
) -> Blueprint:
    """`nodes` is how many must be added to what the quota counts."""
    order, place, resources = site.order, site.order.placement, site.order.resources
    labels(order, settings)
    require_room(settings)
    named = resources.machine_image(place.region)
    for image_id in filter(None, (named, settings.default_image)):
        images.require_form(image_id)
    if resources.disk_gb > _LARGEST_DISK_GB:
        raise Invalid(
            f"A boot disk on Azure holds at most {_LARGEST_DISK_GB} GB.", "Lower disk_size."
        )
    readings: list[Callable[[], Any]] = [
        lambda: _unless_forbidden(site, lambda: list_sizes(place.region)),
        lambda: _unless_forbidden(site, lambda: sizes.list_usages(site.arm, place.region)),
        lambda: _subnet(site, settings),
        lambda: named_identity(site, settings),
        lambda: _require_group(site),
    ]
    skus, usages, subnet, identity, _ = in_parallel(lambda read: read(), readings)
    size = sizes.guess_size(place.instance_type) if skus is None else sizes.read_size(skus, place)
    sizes.require_quota(usages or {}, size, place, nodes, 0 if settings.use_internal_ips else nodes)
    disk_type, performance_tier = _disk(size, resources.disk_tier, resources.disk_gb)
    image, lacks_driver = images.choose_image(site, settings, size, named)
    if image.plan:
        images.require_terms(site.arm, image.plan, settings.accept_image_terms)
    if size.architecture == "arm64" and not resources.instance_type:
        site.reporter.warn(arm_warning(size.name))
    return Blueprint(
        size=size,
        image=image,
        lacks_driver=lacks_driver,
        disk_type=disk_type,
        performance_tier=performance_tier,
        subnet=subnet,
        identity=identity,
    )


def named_identity(site: Site, settings: Settings) -> str | None:
    name = settings.remote_identity
    if name is None or name in NOT_IDENTITIES:
        return None
    if name.startswith("/"):
        return name
    return str(_only(site, site.arm.every(IDENTITY, None), name, "remote_identity", "")["id"])


def _unless_forbidden(site: Site, read: Callable[[], dict[str, Json]]) -> dict[str, Json] | None:
    try:
        return read()
    except Forbidden:
        if site.layout.owns_group:  # making a group needs the subscription's rights anyway
            raise
        site.reporter.warn("You may not read Azure's sizes and quotas, so they are not checked.")
        return None


def _require_group(site: Site) -> None:
    if site.layout.owns_group:
        return
    group = site.arm.get(site.layout.ref(GROUP))
    if group is None or progress(group) == "deleting":
        state = "is being deleted" if group else "does not exist"
        raise Invalid(
            f"The resource group {site.layout.group} {state}.",
            "Create it, or unset azure.resource_group_vm.",
        )


def _disk(size: sizes.Size, tier: str | None, gigabytes: int) -> tuple[str, str | None]:
    if tier == "low":
        return "Standard_LRS", None
    if not size.has_premium_disks:
        if tier in ("high", "ultra"):
            raise Invalid(
                f"{size.name} takes no premium disk, which disk_tier {tier} is.",
                "Choose a size with an s in its name, or a lower disk_tier.",
                every_type=False,
            )
        return "StandardSSD_LRS", None
    performance, largest = _PERFORMANCE.get(tier or "", ("", 0))
    return "Premium_LRS", performance if gigabytes <= largest else None


def _subnet(site: Site, settings: Settings) -> str | None:
    region = site.order.placement.region
    if not settings.vpc_name:
        if settings.use_internal_ips:
            site.reporter.warn(
                "With use_internal_ips and no azure.vpc_name, the nodes are on a new network, "
                "which you can reach only once you have peered it."
            )
        return None
    networks = site.arm.every(NETWORK, None)
    network = _only(site, networks, settings.vpc_name, "vpc_name", region)
    subnets = dig(network, "properties", "subnets") or []

    def is_wanted(subnet: Json) -> bool:
        name = subnet["name"].lower()
        if settings.subnet_name:
            return bool(name == settings.subnet_name.lower())
        return not (name.startswith(_RESERVED_SUBNETS) or dig(subnet, "properties", "delegations"))

    if (subnet := next(filter(is_wanted, subnets), None)) is None:
        raise Invalid(
            f"{network['name']} has no subnet {settings.subnet_name or 'that takes VMs'}.",
            f"It has: {', '.join(each['name'] for each in subnets) or 'none'}.",
            scope="region",
        )
    traits = subnet.get("properties") or {}
    is_routed = traits.get("natGateway") or traits.get("routeTable")
    if settings.use_internal_ips and traits.get("defaultOutboundAccess") is False and not is_routed:
        raise Invalid(
            f"The subnet {subnet['name']} has no way out, which setup and autostop need.",
            "Give it a NAT gateway, a route to a firewall, or default outbound access.",
            scope="region",
        )
    if traits.get("networkSecurityGroup"):
        site.reporter.warn(
            f"The subnet {subnet['name']} has a security group, which Skyhop does not change. "
            "It must admit SSH, and any port that you open."
        )
    return str(subnet["id"])


def _only(site: Site, resources: list[Json], wanted: str, key: str, region: str) -> Json:
    """Of several with that name, the one in the cluster's own group is meant."""
    group, _, name = wanted.lower().rpartition("/")

    def group_of(resource: Json) -> str:
        return ref_of(GROUP, resource["id"]).group.lower()

    named = [e for e in resources if e["name"].lower() == name and group in ("", group_of(e))]
    if not named:
        raise Invalid(f"The subscription has no {wanted}.", f"Check azure.{key}.")
    near = [each for each in named if region in ("", each["location"].lower())]
    if not near:
        places = ", ".join(sorted({each["location"] for each in named}))
        raise Invalid(f"{wanted} is in {places}, not in {region}.", scope="region")
    near = [each for each in near if group_of(each) == site.layout.group.lower()] or near
    if len(near) > 1:
        raise Invalid(
            f"There is a {wanted} in each of {', '.join(map(group_of, near))}.",
            f"Say which in azure.{key}, with its group or id.",
        )
    return near[0]
