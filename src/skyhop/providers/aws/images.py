"""Finds the AMI: the vendors' own through their public parameters, or the one that is named."""

import re

from skyhop.providers.aws.api import Json, Service, filters, unless
from skyhop.providers.aws.site import Site
from skyhop.providers.errors import Invalid, arm_warning

_UBUNTU = "/aws/service/canonical/ubuntu/server/{release}/stable/current/{arch}/hvm/{disk}/ami-id"
_NVIDIA = (
    "/aws/service/deeplearning/ami/{arch}/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id"
)
"""It has the EFA driver too."""
_NEURON = "/aws/service/neuron/dlami/base/ubuntu-22.04/latest/image_id"
_CLOSED_NVIDIA = "Deep Learning Base Proprietary Nvidia Driver GPU AMI (Ubuntu 20.04) *"
"""For GPUs older than Turing, which the open driver does not run. It is found by name."""

_WITHOUT_IMAGE = ("Gaudi", "Radeon", "Qualcomm", "Virtex")


def is_neuron(accelerator: str) -> bool:
    return accelerator.startswith(("Inferentia", "Trainium"))


def is_nvidia(accelerator: str) -> bool:
    return not is_neuron(accelerator) and not accelerator.startswith(_WITHOUT_IMAGE)


def find_image(site: Site, machine: Json, has_efa: bool) -> Json:
    order = site.order
    architectures = machine["ProcessorInfo"]["SupportedArchitectures"]
    named = order.resources.machine_image(site.region)
    if not named or named.startswith("skypilot:"):
        source = _default(site, "arm64" in architectures, has_efa, named or "")
    else:
        source = _parameter_or_id(named)
    image = site.api.remembered(("image", site.region, source), lambda: _look_up(site.ec2, source))
    if not image or image["State"] != "available":
        raise Invalid(
            f"{site.region} has no image {source} that you may use.",
            "An AMI belongs to one region. `image_id` can give one for each.",
            scope="region",
            every_type=bool(named),
        )
    if image["Architecture"] not in architectures:
        raise Invalid(
            f"{source} is for {image['Architecture']}, which {machine['InstanceType']} is not.",
            every_type=False,
        )
    if image.get("Platform") == "windows" or not (disk := root_disk(image)):
        raise Invalid(f"{source} is not Linux on an EBS disk.", "Choose another image.")
    if disk["VolumeSize"] > order.resources.disk_gb:
        raise Invalid(
            f"{image.get('Name') or source} does not fit on {order.resources.disk_gb} GB.",
            f"Set disk_size to {disk['VolumeSize']} or more.",
        )
    return image


def root_disk(image: Json) -> Json | None:
    disks = {each["DeviceName"]: each.get("Ebs") for each in image["BlockDeviceMappings"]}
    return disks.get(image.get("RootDeviceName"))


def ubuntu(is_arm: bool, release: str = "22.04") -> str:
    disk = "ebs-gp3" if release >= "24" else "ebs-gp2"
    return _UBUNTU.format(release=release, arch="arm64" if is_arm else "amd64", disk=disk)


def _parameter_or_id(named: str) -> str:
    found = re.fullmatch(r"(ami-[0-9a-f]+)|(?:resolve:)?ssm:([-\w./:]+)", named)
    if not found:
        raise Invalid(
            f"{named[:100]!r} is not an image on AWS.",
            "Write ami-ID, ssm:PARAMETER, skypilot:TAG or docker:IMAGE.",
        )
    return found[1] or found[2]


def _default(site: Site, is_arm: bool, has_efa: bool, tag: str) -> str:
    """SkyPilot's tags name its own images, for which the nearest of the vendors' stands in."""
    kind = site.order.placement.instance_type
    accelerator = next(iter(site.order.placement.accelerators or ()), "")
    if is_arm:
        site.reporter.warn(arm_warning(kind))
    if accelerator == "K80":
        raise Invalid(
            "AWS no longer has an image with a driver for the K80.",
            "Name one of your own as image_id, or choose another GPU.",
            every_type=False,
        )
    if accelerator.startswith(("V100", "M60")):
        return _CLOSED_NVIDIA
    if is_neuron(accelerator):
        return _NEURON
    if not is_nvidia(accelerator):
        site.reporter.warn(f"The default image has no driver for {accelerator}. Set image_id.")
    elif accelerator or has_efa or "gpu" in tag:
        return _NVIDIA.format(arch="arm64" if is_arm else "x86_64")
    release = re.search(r"-(2[02468])04$", tag)
    return ubuntu(is_arm, f"{release[1]}.04") if release else ubuntu(is_arm)


def _look_up(ec2: Service, source: str) -> Json | None:
    if source == _CLOSED_NVIDIA:
        images = ec2.listing(
            "describe_images",
            "Images",
            Owners=["amazon"],
            Filters=filters({"name": source}),
            IncludeDeprecated=True,
        )
        return max(images, key=lambda each: each["CreationDate"], default=None)
    absent = ("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidAMIID.Malformed")
    with unless("ParameterNotFound", *absent):
        image_id = source if source.startswith("ami-") else read_parameter(ec2, source)
        return next(iter(ec2.call("describe_images", ImageIds=[image_id])["Images"]), None)
    return None


def read_parameter(ec2: Service, name: str) -> str:
    found = ec2.api.service("ssm", ec2.region).call("get_parameter", Name=name)
    return str(found["Parameter"]["Value"])
