"""Through the command line, on real hosts whose rules nftables enforces."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from tests.lab.emulator import Reply
from tests.lab.scp import account
from tests.lab.scp.cloud import SECRET_KEY
from tests.lab.user import eventually
from tests.lab.worlds.scp import ScpV1, ScpV2

pytestmark = [pytest.mark.scp, pytest.mark.timeout(600)]

BOTH = pytest.mark.parametrize("world", [ScpV1, ScpV2], indirect=True)
SERVE = "exec python3 -m http.server 9100"


def answers(address):
    try:
        socket.create_connection((address, 9100), timeout=0.5).close()
    except TimeoutError:
        return False
    return True


def holds_secret(cloud):
    homes = (
        each.root / name for each in cloud.machines.hosts.values() for name in ("root", "home")
    )
    paths = (Path(at, name) for home in homes for at, _, names in os.walk(home) for name in names)
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):  # an agent is still clearing up after its job
            if not path.is_symlink() and path.is_file():
                found += [path] * (SECRET_KEY.encode() in path.read_bytes())
    return found


@BOTH
def test_a_cluster_from_launch_to_down(world, user):
    cloud = world.cloud
    (check,) = user.json("check", "scp")
    assert check["enabled"] and f"The {cloud.api} API accepts the key" in check["reason"]
    done = user(*world.launch("--num-nodes", "2", "echo kept >~/mark; echo $SKYPILOT_NODE_IPS"))
    head, worker = (server.fields for server in account.servers_of(cloud, "box"))
    assert done.out.count(f"{head['ip']} {worker['ip']}") == 2
    assert holds_secret(cloud) == []
    assert "remote_identity" in user("autostop", "-y", "box", "-i", "5", code=1).err
    granted_late = ("--config", "scp.remote_identity=LOCAL_CREDENTIALS")
    assert "no way to end" in user("autostop", "-y", "box", "-i", "5", *granted_late, code=1).err

    user.run(SERVE, "-d")
    listening = "until (: </dev/tcp/127.0.0.1/9100) 2>/dev/null; do sleep 0.1; done"
    user("ssh", "box", listening)
    assert not answers(head["nat"])
    user("ports", "box", "--open", "9100")
    assert answers(head["nat"])
    assert user("status", "box", "--endpoint", "9100").out.strip() == f"{head['nat']}:9100"
    user("ports", "box", "--close", "9100")
    cloud.advance()
    assert not answers(head["nat"])

    user("stop", "-y", "box")
    assert world.nodes("box") == ["STOPPED"] * 2
    user("start", "-y", "box")
    assert user.run("cat ~/mark", "--num-nodes", "2").out.count("kept") == 2
    user("down", "-y", "box")
    assert cloud.inventory() == []


@pytest.mark.parametrize("world", [ScpV2], indirect=True)
@pytest.mark.parametrize("flags", [("-i", "5"), ("--down",)])
def test_an_idle_timer_without_the_key_is_refused_before_any_call(world, user, flags):
    done = user(*world.launch(*flags, "true"), code=None)
    assert done.code and "set scp.remote_identity to LOCAL_CREDENTIALS" in done.err
    assert world.cloud.requests == []


@BOTH
@pytest.mark.slow
@pytest.mark.sampled(1)
def test_with_the_key_nodes_stop_and_delete_themselves(world, user):
    cloud = world.cloud
    account.configure(user, cloud, remote_identity="LOCAL_CREDENTIALS")
    user(*world.launch("--num-nodes", "2", "true"))
    own_file = "scp_credential" if cloud.api == "v1" else "credentials.json"
    held = sorted((path.name, path.stat().st_mode & 0o777) for path in holds_secret(cloud))
    assert held == sorted([("scp.json", 0o600), (own_file, 0o600)] * 2)
    assert not any(SECRET_KEY.encode() in request.body for request in cloud.requests)
    user("autostop", "-y", "box", "-i", "0")
    eventually(lambda: world.nodes("box") == ["STOPPED"] * 2)
    user("down", "-y", "box")
    user(*world.launch("--num-nodes", "2"))
    user("autostop", "-y", "box", "-i", "0", "--down")
    eventually(lambda: world.nodes("box") == [])
    user("gc", "-y")
    assert cloud.inventory() == [] and user.statuses() == {}


@BOTH
@pytest.mark.sampled(1)
def test_a_worker_takes_only_scps_word_that_its_head_is_gone(world, user):
    cloud = world.cloud
    account.configure(user, cloud, remote_identity="LOCAL_CREDENTIALS")
    user(*world.launch("--num-nodes", "2"))
    head, worker = account.servers_of(cloud, "box")

    def head_gone():
        host = cloud.machines.hosts[worker.id]
        (script,) = host.root.glob("**/nodes/*/on_node.py")
        return (
            host.as_root(f"python3 /{script.relative_to(host.root)} head_gone && echo yes || :")
            == "yes\n"
        )

    assert not head_gone()
    cloud.intercept = lambda *_: Reply(404)
    assert not head_gone()
    cloud.forbidden = "DELETE"  # or its own watcher might end it first
    cloud.intercept = lambda request, answer: answer(request)
    cloud.discard(head)
    assert head_gone()
    successor = cloud.add("server", head.name, head.region, [cloud.running], **head.fields)
    successor.uses, successor.listed_at = head.uses, 0
    assert not head_gone()
