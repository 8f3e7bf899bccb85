"""What the core relies on of every provider. `--infra NAME` aims it at a real account."""

import contextlib

import pytest
from msgspec.structs import replace

from skyhop.base.errors import UnreachableError
from skyhop.cli import entry
from skyhop.cli.tasks import plan
from skyhop.client.tasks import single
from skyhop.clusters.names import new_order_id
from skyhop.clusters.offers import make_plan
from skyhop.clusters.steps import drive
from skyhop.providers.interface import Feature, NodeState, Order, Resizable, Stoppable, Wait
from tests.lab import worlds

A_FEW = pytest.mark.sampled(2, per="world")
"""The sandbox meets every test, as does a real account."""


def pytest_generate_tests(metafunc):
    if real := metafunc.config.getoption("--infra"):
        own = [type("Real", (worlds.World,), {"infra": real})]
    else:
        own = worlds.sampled(worlds.every(), A_FEW)
    metafunc.parametrize("world", own, indirect=True)


class Subject:
    def __init__(self, broker, world):
        self.broker = broker
        given = plan.make_context("plan", ["--infra", world.infra, *world.flags]).params
        task = single(entry.load(broker, (), given))
        self.provider = broker.registry.provider(task.resources[0].cloud)
        self.size = 2 if Feature.MULTI_NODE in self.provider.features else 1
        self.task = replace(task, num_nodes=self.size)
        self.placement = make_plan(broker, self.task, to_launch=True).candidates[0]
        self.orders = []

    def order(self, order_id=None):
        order = Order(
            id=order_id or new_order_id("contract"),
            installation=self.broker.home.installation(),
            cluster_name="contract",
            account=self.provider.account(),
            num_nodes=self.size,
            placement=self.placement,
            resources=self.task.resources[0],
            settings=self.provider.settings,
        )
        self.orders.append(order)
        return order

    def seen(self, order):
        return next(
            (a for a in self.provider.observe([order]) if a.id == order.id and not a.ended), None
        )

    def until(self, condition):
        wait = Wait("Waiting", self.provider.poll_seconds)
        drive(lambda: None if condition() else wait, self.broker.reporter, 900)

    def until_all(self, order, state, ask=lambda order: None):
        def states():
            ask(order)
            return [node.state for node in getattr(self.seen(order), "nodes", ())]

        self.until(lambda: states() == [state] * order.num_nodes)

    def create(self, order):
        drive(lambda: self.provider.create(order), self.broker.reporter, 900)
        self.until_all(order, NodeState.RUNNING)
        return self.seen(order)

    def delete(self, order):
        self.until(lambda: self.provider.delete(order) or not self.seen(order))

    def shell(self, order, rank):
        run = self.provider.connect(order, self.seen(order).nodes[rank]).run

        def answers():
            with contextlib.suppress(UnreachableError):  # it is still booting
                return run("echo up")

        self.until(answers)
        return run


@pytest.fixture
def subject(world, broker, request):
    is_real, infra = request.config.getoption("--infra"), world.infra
    subject = Subject(broker, world)
    if is_real and not request.config.stash.get(_AGREED, False):
        price = subject.placement.total_per_hour * 2
        with request.config.pluginmanager.get_plugin(
            "capturemanager"
        ).global_and_fixture_disabled():
            if input(f"\nThis rents up to ${price:.2f} an hour on {infra}. Go on? [y/N] ") != "y":
                pytest.exit("Nothing was rented.")
        request.config.stash[_AGREED] = True
    yield subject
    for order in subject.orders:
        subject.delete(order)


_AGREED = pytest.StashKey()


def test_what_is_created_is_seen_with_its_tags(subject):
    order = subject.order()
    assert subject.seen(order) is None
    seen = subject.create(order)
    assert (seen.installation, seen.cluster_name) == (order.installation, "contract")
    assert (seen.region, seen.instance_type) == (
        order.placement.region,
        order.placement.instance_type,
    )
    assert [node.rank for node in seen.nodes] == list(range(subject.size))
    assert seen in subject.provider.observe(None)


def test_creating_again_makes_nothing_new(subject):
    order = subject.order()
    first = subject.create(order)
    subject.shell(order, 0)("echo kept >mark")
    assert subject.create(order).nodes == first.nodes
    assert subject.shell(order, 0)("cat mark; rm mark") == "kept\n"


def test_each_node_has_a_byte_pipe_and_a_home_of_its_own(subject):
    order = subject.order()
    subject.create(order)
    for rank in range(subject.size):
        assert (
            subject.shell(order, rank)(
                "[ ! -e blob ] && cat >blob && wc -c <blob", stdin=bytes(range(256))
            ).strip()
            == "256"
        )
    for rank in range(subject.size):
        subject.shell(order, rank)("rm blob")


def test_deleting_is_repeatable_and_spares_an_id_that_only_begins_alike(subject):
    order = subject.order()
    neighbour = subject.order(f"{order.id}-2")
    subject.provider.delete(order)
    subject.create(order)
    before = subject.create(neighbour)
    subject.delete(order)
    subject.provider.delete(order)
    assert subject.seen(neighbour).nodes == before.nodes
    assert subject.shell(neighbour, 0)("echo alive") == "alive\n"
    assert order.id not in [each.id for each in subject.provider.observe(None) if not each.ended]


def test_its_features_are_true(subject):
    provider, order = subject.provider, subject.order()
    controls = provider.controls(order, subject.create(order).nodes[0])
    assert bool(controls.down) == (Feature.AUTODOWN in provider.features_of(order))
    can_stop = Feature.STOP in provider.features
    assert isinstance(provider, Stoppable) == (can_stop or Feature.STOP in provider.unlocked_by)
    if can_stop:
        subject.shell(order, 0)("echo kept >mark")
        for call, state in (
            (provider.stop, NodeState.STOPPED),
            (provider.start, NodeState.RUNNING),
        ):
            call(order)
            subject.until_all(order, state, call)
        assert subject.shell(order, 0)("cat mark") == "kept\n"
    if isinstance(provider, Resizable) and not provider.fixed_size:
        head, smaller = subject.seen(order).nodes[0], replace(order, num_nodes=1)
        drive(lambda: provider.shrink(smaller), subject.broker.reporter, 900)
        assert subject.seen(order).nodes == (head,)
        assert subject.create(order).nodes[0] == head
