import itertools
import random
import time

import pytest

from skyhop.base.errors import ResourcesUnavailableError, SkyhopError
from skyhop.providers.scp.building import Building
from skyhop.providers.values import Order
from tests.lab.emulator import Reply
from tests.lab.scp import account
from tests.lab.scp.desk import either_api, only_v2

pytestmark = [pytest.mark.scp, either_api]

GROUP_RULE = "POST /security-group/.*rules$"


class Interrupted(BaseException):
    pass


def test_the_users_network_is_reused_and_left_as_it_was(desk, cloud):
    account.add_network(cloud, "offline", gateway=False)
    account.add_network(cloud, "private", public=False)
    first, _ = account.add_network(cloud, "mine", subnets=2)
    account.add_network(cloud, "spare")
    before = cloud.inventory()
    desk.launch(nodes=2)
    assert [server.uses["subnet"] for server in cloud.all("server")] == [first.id] * 2
    assert len(cloud.all("group")) == 1 and desk.open_ports() == [[(22, 22)]] * 2
    desk.down("box")
    assert cloud.inventory() == before


def test_a_gateway_without_a_firewall_needs_no_rules(desk, cloud):
    account.add_network(cloud, "mine", firewall=False)
    desk.launch(ports=[80])
    assert desk.open_ports() == [[(22, 22), (80, 80)]]
    assert not any("firewall" in rule.uses for rule in cloud.all("rule"))


def test_the_next_subnet_and_then_the_next_vpc_are_tried_after_a_failure(desk, cloud):
    full = account.add_network(cloud, "first", subnets=2)
    (free,) = account.add_network(cloud, "second")
    cloud.full_subnets = {subnet.id for subnet in full}
    before = cloud.inventory()
    desk.launch()
    asked = [r.body.decode() for r in cloud.requests if r.method == "POST" and "servers" in r.path]
    assert [s.id in body for s, body in zip([*full, free], asked, strict=True)] == [True] * 3
    assert len(cloud.all("group")) == len(cloud.all("key")) == 1
    desk.down("box")
    assert cloud.inventory() == before


def test_with_no_subnet_left_each_reason_is_given(desk, cloud):
    cloud.full_subnets = {subnet.id for subnet in account.add_network(cloud, "mine", subnets=2)}
    before = cloud.inventory()
    desk.configure(vpc_name="mine")
    with pytest.raises(ResourcesUnavailableError, match=r"No subnet would take it.*No IP address"):
        desk.launch()
    assert cloud.inventory() == before


def test_a_cluster_that_has_been_up_is_never_undone_to_grow(desk, cloud):
    first, _ = account.add_network(cloud, "mine", subnets=2)
    desk.launch()
    before, cloud.full_subnets = desk.servers(), {first.id}
    with pytest.raises(ResourcesUnavailableError, match="No IP address"):
        desk.launch(nodes=2, resize=True)
    assert desk.servers() == before


@pytest.mark.parametrize(
    ("name", "words"), [("absent", "'absent' is not in"), ("offline", "lacks a public subnet")]
)
def test_a_named_vpc_is_the_only_one_tried(desk, cloud, name, words):
    account.add_network(cloud, "offline", gateway=False)
    account.add_network(cloud, "fine")
    before = cloud.inventory()
    desk.configure(vpc_name=name)
    with pytest.raises(ResourcesUnavailableError, match=words):
        desk.launch()
    assert cloud.inventory() == before


def test_clusters_share_one_network_and_the_last_to_leave_removes_it(desk, cloud):
    for name in "abc":
        desk.launch(name)
    assert len(cloud.all("vpc")) == 1
    desk.stop("c")
    desk.down("a")
    desk.down("b")
    assert desk.findings(remove=True) == []
    desk.start("c")
    assert desk.open_ports("c") == [[(22, 22)]]
    desk.down("c")
    assert cloud.inventory() == []


def test_a_network_that_a_launch_has_only_just_chosen_is_kept(desk, cloud, monkeypatch):
    def interrupt(*_):
        raise Interrupted

    desk.configure(settle_time=120)
    desk.launch("old")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Building, "_servers", interrupt)
        desk.launch("new")
    network = cloud.all("vpc") + cloud.all("gateway") + cloud.all("subnet")
    desk.down("old")
    assert set(network) <= set(cloud.inventory())
    desk.down("new")
    assert cloud.inventory() == []


def test_a_launch_mends_a_network_that_another_machine_takes_apart(desk, cloud):
    def while_it_is_taken_apart(request, answer):
        cloud.discard(cloud.all("subnet")[0])
        cloud.discard(cloud.all("gateway")[0])
        return answer(request)

    desk.script("POST .*security-groups$", while_it_is_taken_apart)
    desk.launch()
    assert desk.open_ports() == [[(22, 22)]]


@pytest.mark.parametrize("seed", range(2))
def test_launches_and_downs_in_any_order_share_one_network_and_leave_none(
    desk, cloud, broker, seed
):
    chance = random.Random(seed)
    provider, task = broker.registry.provider("scp"), desk.task()
    common = {"installation": "ours", "account": provider.account(), "num_nodes": 1}
    common |= {"placement": desk.plan(task).candidates[0], "resources": task.resources[0]}

    def life(name):
        order = Order(id=name, cluster_name=name, settings=provider.settings, **common)
        yield from range(chance.randrange(25))
        for _ in range(chance.choice([3, 100])):  # some are given up half way
            if not provider.create(order):
                assert desk.open_ports(name) == [[(22, 22)]]
                break
            yield
        while provider.delete(order) or provider.observe([order]):
            yield

    lives = list(map(life, "abcd"))
    for _ in range(400):
        if lives and next(turn := chance.choice(lives), "over") == "over":
            lives.remove(turn)
        time.sleep(chance.uniform(0, 4))
        assert len(cloud.all("vpc")) <= 1
    assert not lives and cloud.inventory() == []


def test_skyhops_network_stays_while_someone_elses_server_is_in_it(desk, cloud):
    desk.launch()
    guest = account.add_server(cloud, "guest", cloud.all("subnet")[0])
    desk.down("box")
    kept = {thing.id for thing in cloud.inventory()}
    assert kept == {guest.id, *guest.uses.values(), cloud.all("firewall")[0].id}
    for thing in (guest, cloud.all("group")[0]):
        cloud.discard(thing)
    assert desk.findings(remove=True) == [("box", "REMOVED")]
    assert cloud.inventory() == []


def test_a_vpc_that_is_only_named_like_skyhops_is_the_users(desk, cloud):
    account.add_network(cloud, "skyhopabcdefgh")
    before = cloud.inventory()
    desk.launch()
    desk.down("box")
    assert cloud.inventory() == before


def test_ports_open_and_close_in_both_layers(desk, cloud):
    desk.launch(nodes=2, ports=[80])
    desk.change_ports("box", ["9000-9010"], [])
    made = len(cloud.history)
    desk.change_ports("box", ["9000-9010", "80"], [])
    assert len(cloud.history) == made
    desk.change_ports("box", [], ["80", "9005"])
    expected = [(22, 22), (9000, 9004), (9006, 9010)]
    assert desk.open_ports() == [expected] * 2
    inbound = [rule.fields["spans"] for rule in cloud.all("rule") if rule.fields["inbound"]]
    assert {span for spans in inbound for span in spans} == {*expected, (1, 65535)}


@only_v2
def test_skyhops_firewall_grows_but_the_users_is_not_changed(desk, cloud):
    for name in "abc":
        desk.launch(name)
    assert cloud.all("firewall")[0].fields["size"] == "SMALL"
    account.add_network(cloud, "mine")
    desk.configure(vpc_name="mine")
    desk.launch("d")
    desk.launch("e")
    with pytest.raises(ResourcesUnavailableError, match="no room in the firewall"):
        desk.launch("f")
    assert cloud.all("firewall")[1].fields["size"] == "EXSMALL"


def test_a_group_that_is_updating_is_read_again_and_the_rule_confirmed(desk, cloud):
    desk.launch()
    (group,) = cloud.all("group")
    cloud.change(group, "UPDATING", "ACTIVE")
    group.due += 10

    def accepted_and_dropped(request, answer):
        reply = answer(request)
        cloud.discard(cloud.all("rule", group=group.id)[-1])
        return reply

    left = desk.script(GROUP_RULE, accepted_and_dropped)
    desk.change_ports("box", ["9100"], [])
    assert not left and desk.open_ports() == [[(22, 22), (9100, 9100)]]


def test_a_group_that_never_settles_times_out_clearly(desk, cloud):
    desk.launch()
    desk.configure(timeout=60)
    cloud.all("group")[0].state = "UPDATING"
    with pytest.raises(
        SkyhopError, match=r"Gave up after 1m.*security group .*, which is UPDATING"
    ):
        desk.change_ports("box", ["9100"], [])
    assert desk.endpoints("box") == {}


def test_a_rule_whose_reply_was_lost_cannot_turn_up_after_its_port_is_closed(desk, cloud):
    desk.launch()
    cloud.lag = 20
    desk.script(GROUP_RULE, lambda request, answer: answer(request) and Reply(504))
    desk.configure(timeout=8)
    with pytest.raises(SkyhopError):
        desk.change_ports("box", ["9100"], [])
    desk.configure()
    desk.change_ports("box", [], ["9100"])
    time.sleep(60)
    spans = itertools.chain(*(rule.fields["spans"] for rule in cloud.all("rule")))
    assert (9100, 9100) not in spans
