"""Whenever the broker dies, or loses a reply, nothing leaks and nothing is made twice."""

import itertools
import random
import re
import signal
import time

import pytest

from tests.lab import worlds
from tests.lab.crashing import crash, list_calls, prepare

pytestmark = [pytest.mark.timeout(4 * 3600), pytest.mark.usefixtures("bystander")]

A_FEW = pytest.mark.sampled(8)
"""The sandbox meets every test, and every world the launch. The other pairs are sampled."""


def swept(wanted=lambda world: True, always=False):
    cases = worlds.every(lambda world: world.calls and wanted(world))
    cases = cases if always else worlds.sampled(cases, A_FEW)
    return pytest.mark.parametrize("world", cases, indirect=True)


FAULTS = ("before", "after", "lost")
DOWN = ("down", "-y", "box")


@pytest.fixture
def bystander(world, user):
    # No emulator needs the public authorities, and each command would load them all.
    user.environment["SSL_CERT_DIR"] = str(user.home)
    user(*world.launch("touch mine", name="box-2"))
    before = world.remains("box-2")
    yield
    user.run("test -e mine", name="box-2")
    assert world.remains("box-2") == before
    user("down", "-y", "--all")
    assert world.remains("box") == world.remains("box-2") == []


def pytest_generate_tests(metafunc):
    """A whole sweep is a test for each fault, so that workers can share it."""
    if "faults" in metafunc.fixturenames and metafunc.config.getoption("--full"):
        metafunc.parametrize("faults", [[fault] for fault in FAULTS], ids=FAULTS)


@pytest.fixture
def faults():
    return FAULTS


@pytest.fixture
def sweep(world, faults, request):
    """Crashes a command at each call in each way, and yields how to recover from that."""

    def sweep(command, reset, recoveries):
        reset()
        points = list(itertools.product(list_calls(world, *command), faults))
        seed = f"{request.config.getoption('--seed')} {request.node.name}"
        wanted = len(points)
        if not request.config.getoption("--full"):
            points.sort(key=lambda point: lot(seed, *point))
            wanted = min(wanted, world.samples)
        reached = 0
        recoveries = itertools.cycle(random.Random(seed).sample(recoveries, len(recoveries)))
        for (call, fault), recovery in zip(points, recoveries, strict=False):
            reset()
            print(f"Fault {fault}, at call {call}. Recovery: {recovery}.")
            # A run that waits less makes fewer polls.
            if crash(world, fault, call, *command):
                reached += 1
            else:
                print("It made no such call.")
            yield recovery
            if reached == wanted:
                break
        request.node.user_properties.append(
            ("crash points", (type(world).__name__, command[0], reached))
        )
        assert reached

    return sweep


def lot(seed, call, fault):
    """Neither one more poll nor a line that has moved draws another sample."""
    return random.Random(f"{seed} {re.sub(':[0-9]+', '', call)} {fault}").random()


def launch(world, *job):
    """A job makes no cloud call, so only the launch that follows a crash has one."""
    return world.launch("--num-nodes", str(world.size), *job)


def assert_gone(world):
    assert world.remains("box") == [] and list(world.user.statuses()) == ["box-2"]


@swept(always=True)
def test_a_crashed_launch(world, user, sweep):
    for recovery in sweep(launch(world), lambda: user(*DOWN), ["launch", "down", "gc"]):
        if recovery == "launch":
            user(*launch(world, "true"))
            assert world.nodes("box") == ["RUNNING"] * world.size
        if recovery == "gc" and user.statuses().get("box") != "UP":
            user("gc", "-y")
        else:
            user(*DOWN)
        assert_gone(world)


@swept()
def test_a_crashed_down(world, user, sweep):
    for recovery in sweep(DOWN, lambda: prepare(world, *launch(world)), [DOWN, ("gc", "-y")]):
        user(*recovery)
        assert_gone(world)


@swept(lambda world: world.can_stop)
@pytest.mark.parametrize(
    ("command", "undo", "state"), [("stop", "start", "STOPPED"), ("start", "stop", "RUNNING")]
)
def test_a_crashed_stop_or_start(world, user, sweep, command, undo, state):
    user(*launch(world))
    for _ in sweep((command, "-y", "box"), lambda: prepare(world, undo, "-y", "box"), [command]):
        user(command, "-y", "box")
        assert world.nodes("box") == [state] * world.size


@swept()
@pytest.mark.slow
def test_a_signal_at_any_moment(world, user, pytestconfig):
    began = time.monotonic()
    user(*launch(world, "true"))
    span = time.monotonic() - began
    user(*DOWN)
    chance = random.Random(pytestconfig.getoption("--seed"))
    rounds = 30 if pytestconfig.getoption("--full") else max(1, world.samples // 2)
    for number in [signal.SIGKILL, signal.SIGINT] * rounds:
        victim = user.start(*launch(world, "true"))
        time.sleep(chance.uniform(0.1, 1) * span)
        victim.send_signal(number)
        victim.communicate()
        if chance.random() < 0.5:
            user(*launch(world, "true"))
            assert world.nodes("box") == ["RUNNING"] * world.size
        user(*DOWN)
        assert_gone(world)


@swept()
def test_a_lost_database_loses_no_cluster(world, user):
    for path in user.state.glob("state.db*"):
        path.unlink()

    def findings(*flags):
        return [each["status"] for each in user.json("gc", *flags) if each["status"] != "FOREIGN"]

    assert findings("-y") == ["UNKNOWN"]
    assert findings("--adopt") == ["ADOPTED"]
    assert user.statuses() == {"box-2": "UP"}
    assert findings() == []
