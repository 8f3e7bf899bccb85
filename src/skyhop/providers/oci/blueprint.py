"""All that can be checked or chosen before anything is made, so that a refusal costs no write."""

import contextlib
import math
import re

from msgspec import Struct

from skyhop.base.parallel import in_parallel
from skyhop.providers.errors import (
    Denied,
    Invalid,
    NoCapacity,
    QuotaExceeded,
    Transient,
    arm_warning,
)
from skyhop.providers.oci import images, network
from skyhop.providers.oci.failures import ASK_FOR_MORE
from skyhop.providers.oci.kinds import CORE, IDENTITY, LIMITS, Json
from skyhop.providers.oci.shapes import Size, bills_when_stopped, is_arm
from skyhop.providers.oci.site import Site

_DISK_GB = range(50, 32_769)
_MOST_LABELS = 5
"""Of the ten tags that a resource may have."""


class Blueprint(Struct, frozen=True, kw_only=True):
    """It is noted, since a retry token holds only for the very same request."""

    domain: str
    image: str
    user: str
    disk_gb: int
    subnet: network.Subnet | None
    """None for Skyhop's own."""
    has_fabric: bool
    dead_man_seconds: float


def draw(site: Site, nodes: int, dead_man_seconds: float) -> Blueprint:
    order = site.order
    _require_labels(site)
    autostop, kind = order.resources.autostop, order.placement.instance_type
    if autostop and not autostop.down and bills_when_stopped(kind):
        message = f"OCI bills for {kind} in full while it is stopped, so autostop saves nothing."
        raise Invalid(message, "Add --down.", every_type=False)
    if order.resources.disk_gb > _DISK_GB[-1]:
        raise Invalid(
            f"A boot volume on OCI holds at most {_DISK_GB[-1]:,} GB.", "Lower disk_size."
        )
    if not site.regions.has(site.region):
        raise Denied(
            f"Your tenancy does not subscribe to {site.region}.",
            "Subscribe in OCI's console, under Manage regions.",
            scope="region",
        )
    size, domain = Size.named(kind), _domain(site)
    shapes = site.api.pages(
        CORE, site.region, "shapes", compartmentId=site.ocid, availabilityDomain=domain
    )
    shape = next((each for each in shapes if each["shape"] == size.shape), None)
    if not shape:
        raise NoCapacity(f"{size.shape} is not offered to your tenancy there.")
    _require_quota(site, shape, size, domain, nodes)
    image = images.choose(site, shape)
    if is_arm(kind):
        site.reporter.warn(arm_warning(size.shape))
    wants_fabric = order.resources.network_tier == "best"
    if wants_fabric and not shape.get("rdmaPorts"):
        site.reporter.warn(f"{size.shape} has no RDMA, so its usual network is its best.")
    return Blueprint(
        domain=domain,
        image=image.ocid,
        user=image.user,
        disk_gb=max(order.resources.disk_gb, _DISK_GB[0], math.ceil(image.size_gb)),
        subnet=network.users_subnet(site, domain),
        has_fabric=wants_fabric and bool(shape.get("rdmaPorts")),
        dead_man_seconds=dead_man_seconds,
    )


def _require_labels(site: Site) -> None:
    labels = {**site.settings.labels, **site.order.resources.labels}
    if len(labels) > _MOST_LABELS:
        raise Invalid(f"On OCI a cluster can have {_MOST_LABELS} labels, not {len(labels)}.")
    for key, value in labels.items():
        is_valid = re.fullmatch(r"[!-\-/-~]{1,100}", key) and len(str(value)) <= 256
        if not is_valid or key.lower().startswith("skyhop-"):
            raise Invalid(
                f"The label {key[:80]!r} can't be a tag on OCI.",
                "A key has up to 100 ASCII characters, with no period or space, and does not "
                "begin with skyhop-. A value has up to 256 characters.",
            )


def _domain(site: Site) -> str:
    """Its name has a prefix of the compartment's tenancy, which may not be the user's."""
    rows = site.api.pages(IDENTITY, site.region, "availabilityDomains", compartmentId=site.ocid)
    zone = site.order.placement.zone
    ending = f"-AD-{(zone or '1').rpartition('-')[2]}"
    for name in (str(row["name"]) for row in rows):
        if name.upper().endswith(ending):
            return name
    raise NoCapacity(f"Your tenancy has no availability domain {zone}.", every_type=True)


def _require_quota(site: Site, shape: Json, size: Size, domain: str, nodes: int) -> None:
    """Only the shape's own limits are read, side by side. One that can't be is left to OCI."""
    amounts = {
        r".*-core(-ad)?-count": size.ocpus or shape.get("ocpus"),
        r".*-memory(-ad)?-count": size.memory_gb or shape.get("memoryInGBs"),
        r"gpu[-\w]*-count": shape.get("gpus"),
    }

    def check(name: str) -> None:
        each = next((n for pattern, n in amounts.items() if re.fullmatch(pattern, name)), None)
        if not each or re.search("reserv|dvh", name):
            return
        path = f"services/compute/limits/{name}/resourceAvailability"
        with contextlib.suppress(Invalid, Transient):
            found = site.api.find(
                LIMITS, site.region, path, compartmentId=site.ocid, availabilityDomain=domain
            )
            left = (found or {}).get("available")
            if left is not None and left < each * nodes:
                message = f"It needs {each * nodes:g} of the limit {name}, and {left} are left."
                raise QuotaExceeded(message, ASK_FOR_MORE, scope="zone")

    in_parallel(check, shape.get("quotaNames") or [])
