"""Launches through the command line, on lab hosts behind each emulator."""

import pytest

from tests.lab.rental import account
from tests.lab.rental.renter import every
from tests.lab.user import eventually

pytestmark = pytest.mark.slow

ENDING = every(lambda world: world.ends_itself, "world")
ONE_EACH = pytest.mark.sampled(1, per="world")


def share_key_if_needed(world, **settings):
    if not world.nodes_have_keys:
        settings["remote_identity"] = "LOCAL_CREDENTIALS"
    account.configure(world.user, world.cloud, **settings)


@ENDING
@pytest.mark.sampled(2)
def test_a_launch_fails_over_runs_and_ends_its_own_bill(world, user):
    cloud = world.cloud
    share_key_if_needed(world)
    cloud.full.add(cloud.regions[0])
    user.write("data.txt", "payload")
    script = "echo $(cat data.txt) $SKYPILOT_NODE_RANK/$SKYPILOT_NUM_NODES"
    done = user(*world.launch("--num-nodes", str(world.size), "--workdir", ".", script))
    assert f"payload {world.size - 1}/{world.size}" in done.out
    assert f"{cloud.regions[0]}" in done.err and "refused" in done.err
    for machine in cloud.all("machine"):
        assert machine.host.as_root("ls /var/lib/skyhop/timer") == ""
    user("autostop", "-y", "--down", "-i", "0", "box")
    eventually(lambda: world.nodes("box") == [], 120)
    user("gc", "-y")
    assert world.remains("box") == [] and user.statuses() == {}


@ENDING
@ONE_EACH
def test_a_node_that_no_broker_reaches_ends_itself(world, user):
    share_key_if_needed(world)
    world.cloud.change_seconds = 3600
    broker = user.start(*world.launch("true"))
    (machine,) = eventually(lambda: world.cloud.all("machine"))
    broker.kill()
    broker.communicate()
    world.cloud.change_seconds = machine.due = 0
    eventually(lambda: machine.boots)
    eventually(lambda: "armed" in machine.host.as_root("ls /var/lib/skyhop/timer || true"))
    machine.host.as_root("touch -c -d '1 day ago' /var/lib/skyhop/timer/armed")
    eventually(lambda: world.nodes("box") == [])


@every(lambda world: world.ends_itself and world.can_stop, "world")
@ONE_EACH
def test_an_idle_cluster_stops_itself_and_keeps_its_disk(world, user):
    share_key_if_needed(world)
    user(*world.launch("echo kept >~/mark"))
    user("autostop", "-y", "-i", "0", "box")
    eventually(lambda: world.nodes("box") == ["STOPPED"], 120)
    assert user.statuses("--refresh") == {"box": "STOPPED"}
    user("start", "-y", "-i", "30", "box")
    assert "kept" in user.run("cat ~/mark").out
    assert world.cloud.all("machine")[0].host.as_root("ls /var/lib/skyhop/timer") == ""
