"""What a launch asks for: shapes, images, disks, labels, networks and ports."""

import json

import pytest

from tests.lab.oci.market import FLEX, SHAPES
from tests.lab.oci.scene import REGION
from tests.lab.oci.state import COMPARTMENT

pytestmark = pytest.mark.oci


def asked(cloud):
    return cloud.instances()[0].asked


@pytest.mark.parametrize(
    ("flags", "size", "price"),
    [
        (("--cpus", "6"), "6_24", 0.12),
        (("--cpus", "4", "--memory", "10"), "4_10", 0.068),
        (("--cpus", "3+", "--memory", "2x"), "4_8", 0.064),
        (("--memory", "20"), "6_20", 0.112),
        (("-t", f"{FLEX}$_10_11", "--use-spot"), "10_11", 0.071),
    ],
)
def test_a_flexible_shape_is_cut_to_the_request(cloud, sky, flags, size, price):
    shown = sky("plan", "--infra", "oci", *flags, "-o", "json")
    best = json.JSONDecoder().raw_decode(shown[shown.index("{") :])[0]["candidates"][0]
    assert best["instance_type"] == f"{FLEX}$_{size}"
    assert best["compute_per_hour"] == pytest.approx(price)


@pytest.mark.parametrize("size", ["3_8", "2_65", "8_3", "400_1600"])
def test_a_size_that_oci_would_refuse_is_not_offered(cloud, sky, size):
    sky.launch("-t", f"{FLEX}$_{size}", fails=True)
    assert "list_shapes" not in cloud.calls


def test_the_request_carries_size_zone_disk_and_labels(cloud, sky, user):
    cloud.configure(labels={"team": "vision", "cost": 7})
    user.write("task.yaml", "resources: {labels: {team: speech}, disk_size: 20, disk_tier: high}")
    sky.launch("task.yaml", "-t", f"{FLEX}$_6_20", infra=f"oci/{REGION}/Labx:us-ashburn-ad-2")
    body = asked(cloud)
    assert (body["shape"], body["shapeConfig"]) == (FLEX, {"ocpus": 3, "memoryInGBs": 20})
    assert (body["availabilityDomain"], body["compartmentId"]) == (
        "Labx:US-ASHBURN-AD-2",
        COMPARTMENT,
    )
    source = body["sourceDetails"]
    assert (source["bootVolumeSizeInGBs"], source["bootVolumeVpusPerGB"]) == (50, 20)
    assert body["freeformTags"].items() >= {("team", "speech"), ("cost", "7")}


@pytest.mark.parametrize(
    "labels", [{"a.b": "c"}, {"skyhop-order": "x"}, dict.fromkeys("abcdef", "x")]
)
def test_labels_that_cant_be_tags_are_refused_before_any_write(cloud, sky, labels):
    cloud.configure(labels=labels)
    assert "label" in sky.launch(fails=True) and cloud.writes() == []


@pytest.mark.parametrize(
    ("flags", "image", "login"),
    [
        ((), "Canonical-Ubuntu-22.04-2026.11.01-0", "ubuntu"),
        (
            ("--image-id", "skypilot:cpu-ubuntu-2404"),
            "Canonical-Ubuntu-24.04-2026.11.01-0",
            "ubuntu",
        ),
        (("--image-id", "skypilot:cpu-oraclelinux9"), "Oracle-Linux-9.6-2026.11.01-0", "opc"),
        (("--gpus", "A10"), "Oracle-Linux-9.6-Gen2-GPU-2026.10.01-0", "opc"),
    ],
)
def test_the_newest_platform_image_is_found(cloud, sky, flags, image, login):
    cloud.market.add_image(REGION, "mine", "Canonical Ubuntu", "22.04", COMPARTMENT)
    sky.launch(*flags)
    (instance,) = cloud.instances()
    assert (instance.image["displayName"], instance["metadata"]["skyhop_user"]) == (image, login)


def test_a_launch_says_when_the_cheapest_shape_is_arm(cloud, sky, user, monkeypatch):
    assert "Arm processors" not in sky.launch(name="x86")
    shape = "VM.Standard.A1.Flex"
    monkeypatch.setitem(SHAPES, shape, SHAPES[FLEX])
    cloud.market.add_image(REGION, "aarch64", "Canonical Ubuntu", "22.04", shapes=[shape])
    with (user.catalogs / "oci/vms.csv").open("a") as catalog:
        catalog.write(f"{shape}$_2_8,,,2,8,0.032,,{REGION},US-ASHBURN-AD-1\n")
    assert f"{shape} has Arm processors" in sky.launch()


def test_the_users_image_must_fit_the_region_and_the_shape(cloud, sky):
    image = cloud.market.add_image(REGION, "mine", "Custom", "1", COMPARTMENT, [FLEX])
    image["sizeInMBs"] = 300 * 1024
    assert "does not list VM.GPU.A10.1" in sky.launch(
        "--gpus", "A10", "--image-id", image["id"], fails=True
    )
    assert "not available to you" in sky.launch(
        "--image-id", image["id"], infra="oci/us-phoenix-1", fails=True
    )
    assert "names no image" in sky.launch("--image-id", "ami-123", fails=True)
    cloud.configure_region("default", image_tag_general=f"{image['id']}:oraclelinux")
    sky.launch()
    body = asked(cloud)
    assert (body["sourceDetails"]["bootVolumeSizeInGBs"], body["metadata"]["skyhop_user"]) == (
        300,
        "opc",
    )


def test_the_best_network_is_a_compute_cluster_where_there_is_rdma(cloud, sky):
    sky.launch("--gpus", "A100:8", "--network-tier", "best", nodes=2)
    (fabric,) = cloud.holdings(kind="computecluster")
    assert [each.asked["computeClusterId"] for each in cloud.instances()] == [fabric["id"]] * 2
    sky.down()
    assert cloud.holdings() == []
    assert "has no RDMA" in sky.launch("--network-tier", "best")


def test_clusters_share_one_network_even_while_lists_lag_and_it_is_remade_if_deleted(cloud, sky):
    cloud.state.list_lag = 0.25
    cloud.configure(settle_time="60s")
    sky.launch()
    sky.launch(name="other")
    kinds = ("vcn", "subnet", "internetgateway")
    assert [len(cloud.state.living(kind)) for kind in kinds] == [1, 1, 1]
    sky("down", "-y", "--all")
    for each in [each for kind in kinds for each in cloud.state.living(kind)]:
        del cloud.state.resources[each["id"]]
    sky.launch()
    assert [len(cloud.state.living(kind)) for kind in kinds] == [1, 1, 1]


def test_the_users_vcn_is_used_as_it_is_and_its_zone_is_found(cloud, sky):
    subnet = cloud.make_subnet(availabilityDomain="Labx:US-ASHBURN-AD-2")
    cloud.configure_region(vcn_ocid=subnet["vcnId"])
    sky.launch()
    assert asked(cloud)["createVnicDetails"]["subnetId"] == subnet["id"]
    sky.down()
    assert not {"create_vcn", "create_subnet", "update_route_table"} & set(cloud.calls)
    assert cloud.state.living("policy") == [] and subnet.state == "AVAILABLE"


def test_private_addresses_and_private_subnets_go_together(cloud, sky):
    cloud.configure(use_internal_ips=True)
    assert "needs a subnet of yours" in sky.launch(fails=True)
    cloud.configure(use_internal_ips=False)
    cloud.configure_region(vcn_subnet=cloud.make_subnet(prohibitPublicIpOnVnic=True)["id"])
    assert "allows no public addresses" in sky.launch(fails=True) and cloud.writes() == []


def test_ports_open_in_batches_and_close_without_touching_the_users_rules(cloud, sky):
    many = range(9000, 9060, 2)
    sky.launch(*(f"--ports={port}" for port in (*many, "100-110")))
    (group,) = cloud.holdings(kind="networksecuritygroup")
    theirs = {"destinationPortRange": {"min": 105, "max": 105}}
    group.rules.append({"id": "x", "direction": "INGRESS", "protocol": "6", "tcpOptions": theirs})
    assert len(cloud.open_ports()) == 33
    sky("ports", "box", "--close", "105", "--close", "9000-9100")
    assert cloud.open_ports() == [(22, 22), (100, 104), (105, 105), (106, 110)]
    too_many = (f"--open={port}" for port in range(1000, 1240, 2))
    assert "room for 116" in sky("ports", "box", *too_many, fails=True)
    assert len(cloud.open_ports()) == 4
