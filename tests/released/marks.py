"""Hands what a cloud lists to the code that tells whose it is, with a stub for the cloud."""

from types import SimpleNamespace as Stub

import msgspec

from skyhop.providers import cudo, lambda_cloud, vast
from skyhop.providers.aws import inventory as aws
from skyhop.providers.azure import inventory as azure
from skyhop.providers.gcp import inventory as gcp
from skyhop.providers.interface import NodeState, VolumeOrder
from skyhop.providers.kubernetes import claims as kubernetes_volumes
from skyhop.providers.kubernetes import listing as kubernetes
from skyhop.providers.oci import inventory as oci
from skyhop.providers.rental import things
from skyhop.providers.rest import Fields
from skyhop.providers.runpod import pods as runpod
from skyhop.providers.runpod import volumes as runpod_volumes
from skyhop.providers.scp import observing as scp
from skyhop.providers.slurm import listing as slurm
from skyhop.providers.ssh import claims
from skyhop.providers.vsphere import machines as vsphere
from skyhop.spec.mounts import NamedVolume


def _aws(listed):
    def matching(call, key, name, values):
        rows = [r for r in listed.get(key, ()) if any(tag["Key"] in values for tag in r["Tags"])]
        return [{"Instances": rows}] if key == "Reservations" else rows

    ec2 = Stub(region="here", matching=matching)
    return aws.observe_all(Stub(regions=lambda: ["here"], service=lambda *_: ec2))


def _azure(listed):
    arm = Stub(every=lambda kind, *_, **__: listed.get(kind.type, []), get=lambda *_, **__: None)
    return azure.observe_all(arm)[0]


def _gcp(instance):
    api = Stub(project="", own="", tpu="", compute="", login=Stub(settings=Stub(vpc_name=None)))
    api.each = lambda *_: []
    api.everywhere = lambda kind, *_: [gcp.Instance(**instance)] * (kind == "instances")
    return [
        {
            "id": mark.order,
            "installation": mark.installation,
            "cluster_name": mark.cluster,
            "instance_type": mark.machine,
            "nodes": [{"rank": rank} for rank in held.numbers],
        }
        for mark, held in gcp.survey(api).ours.values()
    ]


def _kubernetes(pod):
    def listed(path, shape, label):
        is_asked_for = path == "pods" and label in pod["metadata"]["labels"]
        return [msgspec.convert(pod, shape)] * is_asked_for

    api = Stub(list=listed, now=lambda: 0, context=Stub(name="here"))
    return kubernetes.everything(Stub(path=str, api=api))


def _nebius(metadata):
    # Its SDK takes a second to import, which no other test should pay.
    from nebius.api.nebius.common.v1 import ResourceMetadata

    from skyhop.providers.nebius.inventory import allocation, compute, survey

    spec = compute.InstanceSpec(network_interfaces=[compute.NetworkInterfaceSpec()])
    instance = compute.Instance(metadata=ResourceMetadata(**metadata), spec=spec)
    api = Stub(instances=Stub(list=[instance]), groups=Stub(list=[]), gpu_clusters=Stub(list=[]))
    api.every = lambda rows, *_: rows
    return [allocation(held, "here") for order, held in survey(api, "").items() if order]


def _oci(instance):
    place = Stub(region="here", all=lambda kind: [instance] * (kind is oci.INSTANCE))
    return oci.observe_all([place])


def _scp(server):
    thing = scp.Thing(kind=scp.Kind.SERVER, **server)
    api = Stub(listed=lambda kind: [thing] * (kind is thing.kind), described=lambda same: same)
    return scp.census(Stub(api=api, of=api.listed), "")


def _ssh(printed):
    claim = claims.parse(printed)
    return [claim._asdict() | {"id": claim.allocation, "nodes": [{"rank": claim.rank}]}]


def _vsphere(listed):
    extra = [Stub(key=key, value=value) for key, value in listed["extraConfig"].items()]
    row = {"self": Stub(_moId="1"), "name": listed["name"], "config.extraConfig": extra}
    row |= {"runtime.powerState": "poweredOff", "runtime.connectionState": "connected"}
    session = Stub(login=Stub(name="here"), read=lambda refs, *_: [row] * len(refs))
    return things.allocations([vm.machine for vm in vsphere.ours(session, [row], bool)], "")


def _by_row(machine_of):
    return lambda row: things.allocations([machine_of(Fields("The sample", row))], "")


def _by_name(name):
    machine = things.Machine(id="1", name=name, state=NodeState.STOPPED, instance_type="")
    return things.allocations([things.Extra(id="1", name=name, kind=""), machine], "")


READERS = {
    "aws": _aws,
    "azure": _azure,
    "cudo": _by_row(cudo._machine),
    "fluidstack": _by_name,
    "gcp": _gcp,
    "ibm": _by_name,
    "kubernetes": _kubernetes,
    "lambda": _by_row(lambda_cloud._machine),
    "nebius": _nebius,
    "oci": _oci,
    "paperspace": _by_name,
    "runpod": _by_row(runpod.machine),
    "scp": _scp,
    "slurm": lambda printed: slurm.allocations("here", printed, {}, str),
    "ssh": _ssh,
    "vast": _by_row(vast._machine),
    "vsphere": _vsphere,
}


def sight_volume(cloud, order_id, name, listed):
    volume = NamedVolume(name=name, type="", cloud=cloud, zone="here")
    handle = {"server": "", "namespace": "default"}
    order = VolumeOrder(id=order_id, installation="", volume=volume, handle=handle)
    if cloud == "runpod":
        api = Stub(get=lambda _: Fields("The sample", {"networkVolumes": [listed]}))
        return runpod_volumes.observe(api, order)
    api = Stub(context=Stub(server=Stub(server="")), find=lambda _, to: msgspec.convert(listed, to))
    return kubernetes_volumes.observe(Stub(api=lambda _: api), order)
