"""Through the installed command, on VMs that are real hosts."""

import zipfile

import pytest

from skyhop.agent import node
from tests.lab import stories
from tests.lab.azure.directory import CONTRIBUTOR, SECRET
from tests.lab.azure.state import ROOT
from tests.lab.user import eventually

pytestmark = pytest.mark.azure

BILLED = {"virtualmachines", "disks", "publicipaddresses"}


def launch(user, *arguments, **options):
    return user.launch("-t", "Standard_D2s_v5", *arguments, infra="azure", **options)


def hurry_head_checks(host):
    """From its next boot, the agent asks after the head at every tick, and not twice a minute."""
    (path,) = host.home.glob(f"{node.ROOT}/agent-*.pyz")
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files.pop("__main__.pyc", None)
    patch = b"from skyhop_agent import watch\nwatch._HEAD_CHECK_SECONDS = 0\n"
    files["__main__.py"] = patch + files["__main__.py"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def test_a_clusters_whole_life(hosted, user):
    done = launch(user, "--num-nodes", "2", f"echo rank $SKYPILOT_NODE_RANK; {stories.MARK}")
    assert "rank 0" in done.out and "rank 1" in done.out
    stories.live(
        user,
        *(each.hidden["host"] for each in hosted.machines()),
        is_stopped=lambda: hosted.powers() == ["deallocated"] * 2,
        secret=SECRET.encode(),
    )
    user("down", "-y", "box")
    assert hosted.holdings() == []


def test_autostop_deallocates_every_node(hosted, user):
    launch(user, "--num-nodes", "2", "-i", "2s")
    eventually(lambda: hosted.powers() == ["deallocated"] * 2)


def test_autodown_with_no_broker_leaves_nothing_at_all(hosted, user):
    launch(user, "--num-nodes", "2", "-i", "2s", "--down")
    eventually(lambda: hosted.holdings() == [])
    eventually(lambda: user.statuses("-r") == {})


@stories.PRIVATE_NODES
def test_private_nodes_are_reached_by_proxy_and_can_still_end_their_bill(hosted, user, lab):
    hosted.share_group()
    network = hosted.make_network("corp", defaultOutboundAccess=True)
    bastion = lab.add_host()
    hosted.guests.neighbours[network.id.lower()] = [bastion.address]
    proxy = stories.proxy_through(lab, bastion)
    hosted.configure(vpc_name="corp", use_internal_ips=True, ssh_proxy_command={"eastus": proxy})
    assert "hello" in launch(user, "--num-nodes", "2", "echo hello").out
    assert not stories.answers(hosted.machines()[0].hidden["host"].address, 22)
    user("autostop", "-y", "box", "-i", "0", "--down")
    eventually(lambda: not BILLED & {each.kind for each in hosted.holdings()})
    user("gc", "-y")
    assert hosted.holdings() == [] and hosted.state.find(network.id)


def test_nodes_whose_broker_died_delete_themselves(hosted, user):
    hosted.state.held = "PUT virtualmachines"
    flags = ("-t", "Standard_D2s_v5", "--config", "provision.timeout=60s")
    broker = user.start("launch", "-y", "-c", "box", "--infra", "azure", *flags)
    eventually(hosted.machines)
    broker.kill()
    broker.communicate()
    hosted.state.held = None
    eventually(lambda: hosted.powers() == ["running"])
    (machine,) = hosted.machines()
    for action in ("poweroff", "start"):  # the timer outlasts a reboot
        hosted.done(hosted.compute.act(machine, action))
    assert hosted.powers() == ["running"]
    machine.hidden["host"].as_root("touch -d '3 minutes ago' /var/lib/skyhop/timer/armed")
    eventually(lambda: hosted.holdings() == [])


@stories.SPOT_NOTICE
def test_a_spot_worker_hears_its_notice_and_outlives_only_a_head_that_exists(hosted, user):
    hosted.share_group()
    hook = "config:\n  hooks: [{run: touch ~/warned, events: [preemption]}]\n"
    user.write("task.yaml", f"num_nodes: 2\nresources: {{use_spot: true}}\n{hook}")
    launch(user, "task.yaml")
    head, worker = hosted.machines()
    hosted.metadata.preempted.add(head.name)
    eventually((head.hidden["host"].home / "warned").exists)
    host = worker.hidden["host"]
    assert not (host.home / "warned").exists()
    hosted.done(hosted.compute.act(worker, "poweroff"))
    hurry_head_checks(host)
    hosted.done(hosted.compute.act(worker, "start"))

    def questions():
        return sum((each.peer, each.method) == (host.address, "GET") for each in hosted.requests)

    eventually(lambda: questions() > 3)  # one that took its head for gone would ask three times
    assert hosted.powers() == ["running"] * 2
    hosted.done(hosted.compute.act(worker, "poweroff"))
    hosted.compute.evict(head)
    hosted.done(hosted.compute.act(worker, "start"))
    eventually(lambda: not BILLED & {each.kind for each in hosted.holdings()})


def test_an_a10_waits_for_its_driver_and_a_contributor_is_refused_autostop(hosted, user):
    hosted.directory.users_roles = [(CONTRIBUTOR, ROOT)]
    hosted.configure(cloud_init="#!/bin/sh\necho booted >/etc/greeting\n")
    script = "cat /etc/greeting; echo gpus $CUDA_VISIBLE_DEVICES"
    done = user.launch("--gpus", "A10:0.167", script, infra="azure")
    assert "booted" in done.out and "gpus 0" in done.out
    assert "az role assignment create" in user("autostop", "-y", "box", "-i", "5", code=1).err


def test_an_adopted_cluster_keeps_its_ports_and_timer(hosted, user):
    launch(user, "--ports", "8080", "-i", "30")
    (before,) = user.json("status")
    for path in user.state.glob("state.db*"):
        path.unlink()
    user("gc", "--adopt")
    assert user.json("status")[0]["autostop"] == before["autostop"] is not None
    user("ports", "box", "--open", "9000")
    shown = user("ports", "box").out
    assert "8080" in shown and "9000" in shown


def test_an_expired_secret_is_told_without_the_sdks_log(hosted, user):
    hosted.directory.secret_has_expired = True
    done = user("check", "azure", code=1)
    assert "expired" in done.out + done.err and "get_token" not in done.out + done.err
