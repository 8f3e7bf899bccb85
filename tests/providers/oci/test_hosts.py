"""Through the installed command, on instances that are real hosts."""

import pytest

from tests.lab import stories
from tests.lab.oci.iam import pem, private_key
from tests.lab.user import eventually

pytestmark = pytest.mark.oci


def launch(user, *arguments, **options):
    return user.launch("--cpus", "2", *arguments, infra="oci/us-ashburn-1", **options)


def test_a_clusters_whole_life(hosted, user):
    done = launch(user, "--num-nodes", "2", f"echo rank $SKYPILOT_NODE_RANK; {stories.MARK}")
    assert "rank 0" in done.out and "rank 1" in done.out
    stories.live(
        user,
        *(each.host for each in hosted.instances()),
        is_stopped=lambda: hosted.states() == ["STOPPED"] * 2,
        secret=pem(private_key("user")).splitlines()[3],
    )
    stories.end_by_itself(user, machines=hosted.instances, holdings=hosted.holdings)


@stories.PRIVATE_NODES
def test_private_nodes_in_the_users_subnet_are_reached_by_proxy_and_stop_themselves(
    hosted, user, lab
):
    hosted.configure_region(vcn_subnet=hosted.make_subnet(prohibitPublicIpOnVnic=True)["id"])
    bastion = lab.add_host()
    hosted.guests.neighbours.append(bastion.address)
    proxy = stories.proxy_through(lab, bastion)
    hosted.configure(use_internal_ips=True, ssh_proxy_command={"us-ashburn-1": proxy})
    done = user.launch("--gpus", "A10", "echo $USER has $CUDA_VISIBLE_DEVICES", infra="oci")
    assert "opc has 0" in done.out
    assert not stories.answers(hosted.instances()[0].host.address, 22)
    user("autostop", "-y", "box", "-i", "0")
    eventually(lambda: hosted.states() == ["STOPPED"])


def test_a_node_whose_broker_died_terminates_itself(hosted, user):
    hosted.faults["create_policy"] = [lambda reply: broker.kill()]
    broker = user.start("launch", "-y", "-c", "box", "--infra", "oci/us-ashburn-1", "--cpus", "2")
    broker.communicate()
    eventually(lambda: hosted.states() == ["RUNNING"])
    (instance,) = hosted.instances()
    instance.host.as_root("touch -d '41 minutes ago' /var/lib/skyhop/timer/armed")
    eventually(lambda: instance.state == "TERMINATED")


@stories.SPOT_NOTICE
def test_a_preemptible_node_hears_its_own_notice(hosted, user):
    hook = "config:\n  hooks: [{run: touch ~/warned, events: [preemption]}]\n"
    user.write("task.yaml", f"num_nodes: 2\nresources: {{use_spot: true}}\n{hook}")
    launch(user, "task.yaml")
    head, worker = hosted.instances()
    hosted.events.give_notice(worker)
    eventually((worker.host.home / "warned").exists)
    assert not (head.host.home / "warned").exists()
