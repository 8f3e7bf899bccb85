"""What is looked up before an order's first write, so that a zone that can't work costs none."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from skyhop.base.parallel import in_parallel
from skyhop.providers.errors import Invalid, arm_warning
from skyhop.providers.gcp import (
    identity,
    images,
    network,
    os_login,
    quotas,
    reservations,
    tpu_quotas,
)
from skyhop.providers.gcp.marks import USER, labels_of
from skyhop.providers.gcp.refusals import Forbidden
from skyhop.providers.gcp.replies import Limited, MachineType
from skyhop.providers.gcp.site import Site

_AMPLE_GB_A_GPU = 12


class Blueprint(Struct, frozen=True, kw_only=True):
    subnet: str
    service_account: str | None
    os_login: bool
    image: str = ""
    lacks_driver: bool = False


def blueprint_of(site: Site) -> Blueprint | None:
    noted = site.recall("blueprint")
    return msgspec.convert(noted, Blueprint) if noted else None


def draw(site: Site, machines: int, public_key: str) -> Blueprint:
    """Also settles the network and user in the order's mark."""
    api = site.api
    _require_sense(site)
    reads: list[Callable[[], Any]] = [lambda: api.call("GET", api.own, Limited)]
    if site.mark.is_tpu:
        reads.append(lambda: tpu_quotas.require_room(site))
    else:
        reads += [
            lambda: api.call("GET", site.region, Limited),
            lambda: _machine_and_image(site),
            lambda: reservations.rooms_for(site),
        ]
    project, *rest = in_parallel(lambda read: read(), reads)
    image = images.Choice("", False)
    if not site.mark.is_tpu:
        region, (machine, image), rooms = rest
        reserved = min(machines, sum(room.free for room in rooms))
        listed = [*project.quotas, *region.quotas]
        quotas.require_room(site, listed, machine.guest_cpus, machines, reserved)
    by_profile = os_login.is_on(site.settings, project)
    steps: list[Callable[[], Any]] = [
        lambda: network.choose(site),
        lambda: _service_account(site),
        lambda: os_login.enrol(api, public_key) if by_profile else USER,
    ]
    chosen, account, user = in_parallel(lambda step: step(), steps)
    blueprint = Blueprint(
        subnet=chosen.subnet,
        service_account=account,
        os_login=by_profile,
        image=image.path,
        lacks_driver=image.lacks_driver,
    )
    site.mark = replace(site.mark, network=chosen.network, user=user)
    site.note("mark", site.mark)
    site.note("blueprint", blueprint)
    return blueprint


def _require_sense(site: Site) -> None:
    mark, resources, warn = site.mark, site.order.resources, site.reporter.warn
    labels_of(site.order, site.settings)
    if not mark.zone:
        raise Invalid(f"The catalog gives no zone for {mark.machine}.", "Refresh GCP's catalog.")
    if resources.autostop and not resources.autostop.down and not mark.can_stop:
        what = "What comes from a queue" if mark.queued else site.order.placement.machine
        raise Invalid(f"{what} can't be stopped.", "Add --down, to delete it when it is idle.")
    if not mark.is_tpu:
        if resources.accelerator_args:
            warn("accelerator_args has no effect without a TPU.")
        place, is_chosen = site.order.placement, resources.memory or resources.instance_type
        if not is_chosen and (place.memory_gb or 0) < _AMPLE_GB_A_GPU * place.accelerator_count:
            warn(
                f"{mark.machine} is the cheapest host for it, with only {place.memory_gb or 0:g} "
                "GB of memory. For more, set `memory`, as in --memory 32+."
            )
        return
    if resources.accelerator_args.get("tpu_vm") is False:
        raise Invalid("Google has retired TPU Nodes for TPU VMs.", "Remove `tpu_vm: false`.")
    if resources.machine_image(mark.region):
        raise Invalid("A TPU takes no image_id.", "Set accelerator_args.runtime_version instead.")
    ignored = {
        "tpu_name": resources.accelerator_args.get("tpu_name"),
        **{key: getattr(resources, key) for key in ("disk_size", "disk_tier", "network_tier")},
    }
    for key in filter(ignored.get, ignored):
        warn(f"{key} has no effect on a TPU.")


def _machine_and_image(site: Site) -> tuple[MachineType, images.Choice]:
    mark = site.mark
    machine = site.api.find(f"{site.zone}/machineTypes/{mark.machine}", MachineType)
    if machine is None:
        raise Invalid(f"{mark.zone} has no {mark.machine}.", scope="zone", every_type=False)
    if machine.architecture == "ARM64" and not site.order.resources.instance_type:
        site.reporter.warn(arm_warning(mark.machine))
    return machine, images.choose(site, machine.architecture)


def _service_account(site: Site) -> str | None:
    if site.settings.service_account:
        return site.settings.service_account
    kind = identity.FOR_TPUS if site.mark.is_tpu else identity.FOR_VMS
    try:
        return identity.ensure(site.api, kind, site.reporter)
    except Forbidden as error:
        why = f"{error.message} {error.remedy}"
    if site.mark.is_tpu:
        site.note("obstacle", why)
        site.reporter.warn(f"Its TPU can't end its own bill. {why}")
    else:
        site.note("roleless", why)
        site.reporter.warn(f"Its nodes can stop themselves, but not delete themselves. {why}")
    return None
