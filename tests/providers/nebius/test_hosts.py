"""The commands as a user runs them, on VMs that are real hosts."""

import shlex
import socket

import pytest

from skyhop.clusters.names import new_order_id
from tests.lab import stories
from tests.lab.nebius.cloud import IDLER, ROBOT
from tests.lab.user import eventually

pytestmark = pytest.mark.nebius

SMALL = ("--cpus", "2")


def guest_of(hosted, rank=0):
    return hosted.compute.guests[hosted.vms()[rank]["metadata"]["id"]]


def is_open(address, port):
    try:
        socket.create_connection((address, port), 1).close()
    except ConnectionRefusedError:
        return True
    except TimeoutError:
        return False
    return True


def test_two_nodes_run_a_task_and_delete_themselves(hosted, user):
    shared = {"eu-north1": {"filesystems": [{"filesystem_id": "computefilesystem-1"}]}}
    hosted.configure(remote_identity=ROBOT, region_configs=shared)
    script = "echo rank $SKYPILOT_NODE_RANK has $SKYPILOT_NUM_GPUS_PER_NODE; cat /tmp/mounts"
    flags = "--gpus", "H100", "--num-nodes", "2", "--ports", "8080"
    done = user.launch(*flags, script, infra="nebius")
    assert "rank 1 has 1" in done.out and "virtiofs -o rw filesystem-skypilot-1" in done.out
    head = guest_of(hosted).host
    assert is_open(head.address, 8080) and not is_open(head.address, 8081)
    assert not (head.home / ".nebius").exists()
    stories.end_by_itself(user, machines=hosted.vms, holdings=hosted.owned)


@stories.PRIVATE_NODES
def test_a_private_node_stops_itself_with_no_identity(hosted, user, lab):
    bastion = lab.add_host()
    hosted.compute.bastions.append(bastion.address)
    proxy = stories.proxy_through(lab, bastion)
    hosted.configure(use_internal_ips=True, ssh_proxy_command={"eu-north1": proxy})
    user.launch(*SMALL, "touch ~/kept", infra="nebius")
    assert not is_open(guest_of(hosted).host.address, 22)
    user("autostop", "-y", "box", "-i", "0")
    eventually(lambda: hosted.states() == ["STOPPED"])  # a refresh would wait for its dying head
    eventually(lambda: user.statuses("--refresh") == {"box": "STOPPED"})
    assert hosted.states() == ["STOPPED"] and (guest_of(hosted).host.home / "kept").exists()


@pytest.fixture
def abandon(hosted):
    """Creates nodes as a broker that then dies. Gives their provider and order."""
    from skyhop.client.opening import open_broker
    from skyhop.clusters.steps import drive
    from skyhop.providers.values import Order, Placement
    from skyhop.spec.resources import Resources

    def abandon(nodes=1, timeout="10m", **settings):
        hosted.configure({"provision": {"timeout": timeout}}, **settings)
        provider = open_broker().registry.provider("nebius")
        machine = ("nebius", "eu-north1", None, "cpu-e2_2vcpu-8gb", None, 2, 8, False)
        order = Order(
            id=new_order_id("box"),
            installation="lab",
            cluster_name="box",
            account=provider.account(),
            num_nodes=nodes,
            placement=Placement(*machine, 0, 0, 0, 0, 0, 0),
            resources=Resources(),
            settings=provider.settings,
        )
        drive(lambda: provider.create(order), provider.context.reporter, 60)
        return provider, order

    return abandon


@pytest.mark.parametrize(("identity", "left"), [(ROBOT, []), (None, ["STOPPED"])])
def test_a_node_that_no_broker_reaches_ends_its_own_bill(hosted, abandon, identity, left):
    abandon(timeout="2s", remote_identity=identity)
    eventually(lambda: hosted.states() == left)


def test_a_worker_takes_only_not_found_for_the_loss_of_its_head(hosted, abandon):
    provider, order = abandon(nodes=2, remote_identity=ROBOT)
    worker = provider.observe([order])[0].nodes[1]
    question = shlex.join(provider.controls(order, worker).head_gone)

    def is_gone():
        return "yes" in guest_of(hosted, -1).host.as_root(f"! {question} 2>/dev/null || echo yes")

    assert not is_gone()
    with hosted.lock:
        hosted.compute.delete(hosted.vms()[0])
    eventually(lambda: len(hosted.vms()) == 1)
    assert is_gone()
    hosted.vms()[0]["spec"]["service_account_id"] = IDLER
    assert not is_gone()
