"""The crash sweep, in one process and with no hosts, so that it can afford every call.

Short of `--full`, it takes a seeded sample of the calls that change something.
"""

import contextlib
import itertools
import random

import httpx
import pytest

from skyhop.base.errors import ResourcesUnavailableError
from tests.lab.emulator import Refusal, Request
from tests.lab.scp import account
from tests.lab.scp.desk import either_api

pytestmark = [pytest.mark.scp, pytest.mark.timeout(4 * 3600), either_api]

SAMPLES = 2
FAULTS = ("before", "after", "lost")


class Killed(BaseException):
    pass


@pytest.fixture
def faulty(cloud, monkeypatch):
    """Runs a command with a fault at its nth call, and gives the methods of its calls."""

    def send(_, request):
        """Straight to the emulator, since the socket would take most of the time."""
        url = request.url
        parts = str(url), url.path, dict(url.params), request.headers, request.content, ""
        try:
            reply = cloud.answer(Request(request.method, *parts))
        except Refusal as refusal:
            reply = refusal.reply
        return httpx.Response(reply.status, json=reply.body)

    monkeypatch.setattr(httpx.Client, "send", send)

    def run(command, fault=None, target=0):
        methods = []

        def faulty_send(client, request):
            methods.append(request.method)
            is_target = len(methods) == target
            if is_target and fault == "before":
                raise Killed
            reply = send(client, request)
            if is_target:
                raise Killed if fault == "after" else httpx.ReadTimeout("The reply was lost.")
            return reply

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(httpx.Client, "send", faulty_send)
            command()
        return methods

    return run


@pytest.fixture
def sweep(faulty, request):
    def sweep(command, reset):
        for _ in range(2):  # the first run also learns the account's id
            reset()
            methods = faulty(command)
            yield "repeat"
        points = list(itertools.product(range(1, len(methods) + 1), FAULTS))
        print(f"{len(points)} crash points")
        chance = random.Random(request.node.name)
        if not request.config.getoption("--full"):
            points = chance.sample([p for p in points if methods[p[0] - 1] != "GET"], SAMPLES)
        for call, fault in points:
            # After a write, each way of recovering gets its turn.
            ways = ["repeat", "down", "gc"]
            is_whole = request.config.getoption("--full") and methods[call - 1] != "GET"
            for way in ways if is_whole else [chance.choice(ways)]:
                reset()
                assert len(faulty(command, fault, call)) >= call, (call, fault)
                yield way

    return sweep


@pytest.fixture(params=["alone", "beside another"])
def bystanders(request, desk, cloud):
    """What must be there whenever the cluster is not. Alone, it makes and removes the network."""
    # Calls then take no time to speak of, so that every run makes the same ones.
    cloud.latency, cloud.lag = 40, 20
    desk.configure(timeout=6000, poll_interval=50, settle_time=120)
    account.add_network(cloud, "offline", gateway=False)
    if request.param == "beside another":
        desk.launch("box-2")
    return cloud.inventory()


def assert_gone(desk, bystanders):
    assert desk.cloud.inventory() == bystanders
    assert [view.name for view in desk.status()] in ([], ["box-2"])


def assert_whole(desk, state):
    cloud, servers = desk.cloud, desk.servers()
    assert [server.state for server in servers] == [state] * 2
    assert desk.open_ports() == [[(22, 22), (80, 80)]] * 2
    names = [(t.kind, t.name, t.kind == "rule" and repr(t.fields)) for t in cloud.inventory()]
    assert len(names) == len(set(names))


def launch(desk):
    desk.launch(nodes=2, ports=[80])


def clear(desk, way):
    if way == "gc" and "UP" not in [v.status for v in desk.status() if v.name == "box"]:
        desk.gc(remove=True)
    elif desk.select(["box"]):
        desk.down("box")


def test_a_crashed_launch(desk, cloud, sweep, bystanders):
    for way in sweep(lambda: launch(desk), lambda: None):
        if way == "repeat":
            launch(desk)
            assert_whole(desk, cloud.running)
        clear(desk, way)
        assert_gone(desk, bystanders)


def test_a_crashed_down(desk, sweep, bystanders):
    for way in sweep(lambda: desk.down("box"), lambda: launch(desk)):
        clear(desk, way)
        assert_gone(desk, bystanders)


@pytest.mark.parametrize("bystanders", ["alone"], indirect=True)
@pytest.mark.parametrize(("command", "undo"), [("stop", "start"), ("start", "stop")])
def test_a_crashed_stop_or_start(desk, cloud, sweep, bystanders, command, undo):
    launch(desk)
    for _ in sweep(lambda: getattr(desk, command)("box"), lambda: getattr(desk, undo)("box")):
        getattr(desk, command)("box")
        assert_whole(desk, cloud.stopped if command == "stop" else cloud.running)


@pytest.mark.parametrize("bystanders", ["alone"], indirect=True)
def test_a_crashed_undo(desk, cloud, sweep, bystanders):
    """The second server is over the quota, so the launch fails half way."""
    cloud.quota["server"] = 1

    def failing_launch():
        with pytest.raises(ResourcesUnavailableError, match="exceeded"):
            launch(desk)

    for way in sweep(failing_launch, lambda: None):
        clear(desk, way)
        assert_gone(desk, bystanders)
