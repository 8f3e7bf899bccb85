import time

import pytest

from skyhop.base.errors import ResourcesUnavailableError, SkyhopError
from tests.lab.scp import account
from tests.lab.scp.desk import either_api, only_v1, only_v2

pytestmark = [pytest.mark.scp, either_api]


def ranks(desk, name="box"):
    return sorted(int(server.name.rpartition("-")[2]) for server in desk.servers(name))


def test_everything_is_made_in_order_and_removed_in_the_reverse(desk, cloud):
    desk.launch(nodes=3)
    assert ranks(desk) == [0, 1, 2] and desk.seen().status == "UP"
    for server in desk.servers():
        assert cloud.machines.passing(server) == [(22, 22)]
        assert cloud.machines.passing(server, inbound=False) == [(1, 65535)]
        assert (1, 65535) in cloud.machines.passing(server, peer=desk.servers()[0])
    assert len(cloud.all("rule", firewall=cloud.all("firewall")[0].id)) == 2
    desk.down("box")
    assert cloud.inventory() == []
    made = [kind for kind in desk.changes("make") if kind != "firewall"]
    assert made[:3] == ["vpc", "gateway", "subnet"]
    deleted = desk.changes("delete")
    assert sorted(set(deleted), key=deleted.index) == made[::-1]


def test_stop_and_start_keep_the_servers(desk, cloud):
    desk.launch(nodes=2)
    before = desk.servers()
    desk.stop("box", keep_head=True)
    assert [server.state for server in before] == [cloud.running, cloud.stopped]
    desk.stop("box")
    assert desk.seen().status == "STOPPED"
    desk.launch(nodes=2)
    assert desk.servers() == before and {server.state for server in before} == {cloud.running}


def test_resizing_changes_workers_and_their_rules_alone(desk, cloud):
    desk.launch(nodes=2, ports=[8080])
    head = desk.servers()[0]
    desk.launch(nodes=4, resize=True)
    assert desk.open_ports() == [[(22, 22), (8080, 8080)]] * 4
    assert (1, 65535) in cloud.machines.passing(head, peer=desk.servers()[3])
    desk.launch(nodes=1, resize=True)
    assert desk.servers() == [head] and len(cloud.all("address")) == (cloud.api == "v2")
    named = {ip for rule in cloud.all("rule") for ip in rule.fields.get("local", ())}
    assert named == {head.fields["ip"]}


def test_launching_again_replaces_only_a_lost_node(desk, cloud):
    desk.launch(nodes=3)
    head, lost, last = desk.servers()
    cloud.discard(lost)
    assert "1 of 3 nodes gone" in desk.seen().reason
    desk.launch(nodes=3)
    assert desk.servers()[:2] == [head, last] and ranks(desk) == [0, 1, 2]
    assert desk.open_ports() == [[(22, 22)]] * 3


def test_a_second_server_of_a_rank_is_reported_and_can_be_cleared(desk, cloud):
    desk.launch()
    (head,) = desk.servers()
    twin = account.add_server(cloud, head.name, cloud.all("subnet")[0])
    assert "likely a leak" in desk.seen().reason
    desk.launch(resize=True)
    assert twin not in cloud.inventory() and desk.servers() == [head]


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (("CREATING", "EDITING", "STARTING", "RESTARTING", "BUILD"), "INIT", "1 pending"),
        (("STOPPING",), "INIT", "1 stopping"),
        (("STOPPED", "SHUTOFF"), "STOPPED", ""),
        (("TERMINATING",), "INIT", "1 deleting"),
        (("TERMINATED",), "INIT", "1 of 1 node gone. Its security group remains"),
        (("ERROR",), "INIT", "A node has failed. SCP reports ERROR for the server skyhop-"),
        (("LEVITATING", ""), "UNKNOWN", "SCP reports"),
    ],
)
def test_every_state_has_its_meaning(desk, words, status, reason):
    desk.launch()
    for word in words:
        desk.servers()[0].state = word
        seen = desk.seen()
        assert seen.status == status and reason in seen.reason, word


def test_a_failed_server_cannot_be_stopped_but_goes_with_its_disk(desk, cloud):
    desk.launch(nodes=2)
    head, worker = desk.servers()
    head.state = "ERROR"
    with pytest.raises(SkyhopError, match=r"ERROR .* can't be stopped"):
        desk.stop("box")
    assert worker.next_state == cloud.stopped
    desk.down("box")
    assert cloud.inventory() == []


def test_lists_are_read_to_their_end(desk, cloud):
    (subnet,) = account.add_network(cloud, "shared")
    for number in range(22):
        account.add_server(cloud, f"other-{number}", subnet)
    before, cloud.page_cap = cloud.inventory(), 20
    desk.launch(nodes=2)
    cloud.page_cap = 3
    desk.lose_database()
    assert desk.findings(adopt=True) == [("box", "ADOPTED")] and desk.seen().num_nodes == 2
    desk.down("box")
    assert cloud.inventory() == before


def test_a_cluster_sees_only_itself(desk, cloud):
    desk.launch("train")
    desk.launch("train-2", nodes=2, ports=[80])
    desk.stop("train")
    assert desk.seen("train-2").status == "UP"
    desk.down("train")
    assert desk.open_ports("train-2") == [[(22, 22), (80, 80)]] * 2


def test_a_users_copy_of_a_server_is_left_alone(desk, cloud):
    desk.launch()
    copy = account.add_server(cloud, f"{desk.servers()[0].name}-copy", cloud.all("subnet")[0])
    desk.down("box")
    assert cloud.all("server") == [copy] and desk.findings() == []


def test_a_refresh_costs_the_same_calls_whatever_the_nodes(desk, cloud):
    def calls(name, nodes):
        desk.launch(name, nodes)
        del cloud.requests[:]
        assert desk.seen(name).status == "UP"
        return len(cloud.requests)

    assert calls("one", 1) == calls("many", 16) <= 4


def test_a_lost_database_gives_back_a_long_name_that_can_still_be_worked(desk, cloud):
    name = "Fine.tune_" + "x" * 190
    desk.launch(name, nodes=2, ports=[80])
    desk.lose_database()
    assert desk.findings(remove=True) == [(name, "UNKNOWN")]
    assert desk.findings(adopt=True) == [(name, "ADOPTED")]
    desk.launch(name, nodes=3, resize=True)
    assert desk.open_ports(name) == [[(22, 22), (80, 80)]] * 3
    desk.down(name)
    assert cloud.inventory() == []


@pytest.mark.parametrize("kinds", [(), ("group", "key", "address", "rule")], ids=["all", "network"])
def test_what_outlives_both_the_servers_and_the_database_is_found(desk, cloud, kinds):
    desk.launch()
    for kind in ("server", *kinds):
        for thing in cloud.all(kind):
            cloud.discard(thing)
    desk.lose_database()
    assert desk.findings(adopt=True) == [("box", "ADOPTED")]
    desk.down("box")
    assert cloud.inventory() == []


def test_skypilots_machines_are_reported_and_never_touched(desk, cloud):
    (subnet,) = account.add_network(cloud, "skyvpc")
    for name in ("train-2e-1a2b3-head", "train-2e-1a2b3-worker-01", "database-head"):
        account.add_server(cloud, name, subnet)
    before = cloud.inventory()
    (finding,) = desk.gc(remove=True, adopt=True)
    assert (finding.name, finding.status) == ("train-2e-1a2b3", "FOREIGN")
    assert "SkyPilot made it" in finding.reason and finding.infra == f"scp/{cloud.regions[0]}"
    assert cloud.inventory() == before


@only_v2
def test_gc_says_when_a_v1_account_goes_unsearched(desk, user, capsys):
    (user.home / ".scp").mkdir()
    (user.home / ".scp/scp_credential").touch()
    assert desk.gc() == [] and "--config scp.api=v1" in capsys.readouterr().err


def test_another_installations_cluster_is_left_alone(desk, cloud, user):
    desk.launch()
    desk.lose_database()
    (user.state / "keys/installation").unlink()
    assert desk.findings(remove=True, adopt=True) == [("box", "FOREIGN")]
    assert len(desk.servers()) == 1


@pytest.mark.parametrize(
    ("resources", "image"),
    [
        ({}, "ubuntu-2204"),
        ({"accelerators": "A100-80GB"}, "gpu-ubuntu-2204"),
        ({"image_id": "skypilot:ubuntu-2004"}, "ubuntu-2004"),
    ],
)
def test_the_image_follows_the_task(desk, resources, image):
    desk.launch(**resources)
    assert desk.servers()[0].fields["image"].removeprefix("IMAGE-") == image


def test_an_image_id_labels_and_a_disk_size_are_honoured(desk, cloud, capsys):
    desk.configure(labels="{team: vision, cost: shared}")
    desk.launch(image_id=cloud.image, labels={"cost": "mine"}, disk_size=101)
    fields, size = desk.servers()[0].fields, {"v1": 110, "v2": 104}[cloud.api]
    assert (fields["image"], fields["disk"]) == (cloud.image, size)
    assert fields["tags"].items() >= {"team": "vision", "cost": "mine"}.items()
    assert f"no disk of 101 GB, so each node gets {size} GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("image", "words"),
    [("skypilot:ubuntu-1404", "of that kind are: Ubuntu 20.04"), ("a/b:c", "names no image")],
)
def test_a_bad_image_shows_the_valid_forms_and_makes_nothing(desk, cloud, image, words):
    with pytest.raises(ResourcesUnavailableError, match=rf"(?s){words}.*image_id takes"):
        desk.launch(image_id=image)
    assert cloud.history == []


@only_v2
def test_an_address_that_did_not_come_with_its_server_is_attached(desk, cloud):
    def ignoring_the_address(request, answer):
        return answer(request._replace(body=request.body.replace(b"public_ip_id", b"port_id")))

    desk.script("POST .*/servers$", ignoring_the_address)
    desk.launch()
    assert desk.servers()[0].fields["nat"] == cloud.all("address")[0].fields["ip"]


@only_v1
def test_the_private_key_that_scp_makes_is_kept_nowhere(desk, user):
    desk.launch()
    stored = b"".join(path.read_bytes() for path in user.state.rglob("*") if path.is_file())
    assert b"skyhop-" in stored
    assert b"NOT-TO-BE-KEPT" not in stored and b"example-secret-key" not in stored


def test_a_later_edit_of_the_endpoint_loses_no_cluster(desk, cloud):
    desk.launch()
    desk.configure(endpoint=f"{cloud.url}/elsewhere")
    time.sleep(60)
    assert desk.seen().status == "UP"
    desk.down("box")
    assert cloud.inventory() == []
