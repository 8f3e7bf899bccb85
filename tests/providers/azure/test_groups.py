"""Resource groups, and what teardown and `gc` may touch in them."""

import itertools
import random

import pytest
import requests

from skyhop.state.database import Database
from tests.lab.azure.scene import GROUP
from tests.lab.azure.state import group_of
from tests.lab.user import eventually

pytestmark = pytest.mark.azure


def test_each_cluster_has_a_group_and_an_address_range_of_its_own(azure, sky):
    for name in ("train", "train-2"):
        sky.launch(name=name)
    kept = azure.holdings("train-2")
    assert len({group_of(each.id).lower() for each in azure.state.all("virtualmachines")}) == 2
    sky.down("train")
    assert [each for each in azure.state.all() if each.kind != "roledefinitions"] == [
        each for each in azure.state.all() if each in kept
    ]
    assert azure.holdings("train-2") == kept


def test_address_ranges_differ_and_are_private():
    import ipaddress

    from skyhop.providers.azure.bodies import address_range

    ranges = {ipaddress.ip_network(address_range(f"box-{number:010x}")) for number in range(50)}
    assert len(ranges) >= 48 and all(each.is_private for each in ranges)


def test_teardown_in_a_shared_group_takes_exactly_its_own_in_order(azure, sky):
    azure.share_group()
    azure.make_machine("train")
    sky.launch(name="train-2", nodes=2)
    others = azure.state.all()
    sky.launch(name="train", nodes=2)
    for machine in azure.machines("train"):
        machine.properties["storageProfile"]["osDisk"]["deleteOption"] = "Detach"
        del machine.properties["networkProfile"]["networkInterfaces"][0]["properties"]
    for each in azure.holdings("train"):
        each.body.pop("tags", None)
    since = len(azure.requests)
    assert "Warning" not in sky.down("train")  # as there would be, had Azure refused any
    assert azure.state.all() == others
    kinds = list(dict.fromkeys(each.split()[1].split("/")[0] for each in azure.writes(since)))
    assert [kinds[0], {*kinds[1:3]}, {*kinds[3:6]}, *kinds[6:]] == [
        "virtualMachines",
        {"disks", "networkInterfaces"},
        {"publicIPAddresses", "networkSecurityGroups", "virtualNetworks"},
        "roleAssignments",
        "userAssignedIdentities",
    ]


def test_a_users_copy_that_bears_the_tags_is_left_alone(azure, sky):
    azure.share_group()
    sky.launch()
    (head,) = azure.machines()
    copy = azure.make_machine(f"{head.name}-restored", head.tags)
    sky.down()
    assert azure.machines() == [copy] and azure.state.find(copy.hidden["disk"].id)
    assert head.tags["skyhop-order"] not in sky("gc", "-y")


def test_failover_inside_one_group_waits_out_the_nic_that_azure_holds(azure, sky):
    azure.share_group()
    azure.market.capacity["eastus"], azure.compute.nic_hold_seconds = 1, 3
    azure.state.latency = 0.1
    assert "AllocationFailed" in sky.launch(nodes=2)
    machines = [each.split()[0] for each in azure.writes() if " virtualMachines/" in each]
    assert machines[:6] == ["PUT"] * 2 + ["DELETE"] * 2 + ["PUT"] * 2  # none bills meanwhile
    assert [each.body["location"] for each in azure.machines()] == ["westus2"] * 2
    sky.down()
    assert azure.holdings() == []


def test_a_name_is_free_while_its_old_group_is_still_being_deleted(azure, sky, monkeypatch):
    monkeypatch.setattr("skyhop.providers.azure.provider.Azure.undo_seconds", 0.1)
    sky.launch()
    (old,) = azure.holdings(kind="resourcegroups")
    azure.state.held = "DELETE resourcegroups"
    sky("down", "-y", "--purge", "box", "--config", "provision.timeout=0.2s")
    sky.launch()
    assert old.properties["provisioningState"] == "Deleting" and len(azure.machines()) == 2
    azure.state.held = None
    eventually(lambda: not azure.state.find(old.id))
    sky("gc", "-y")
    assert sky.status() == ("UP", "") and len(azure.machines()) == 1


def test_a_group_whose_deletion_fails_is_not_forgotten(azure, sky):
    sky.launch()
    azure.state.doomed["DELETE resourcegroups"] = "ResourceGroupDeletionBlocked"
    assert "ResourceGroupDeletionBlocked" in sky.down(fails=True)
    sky.down()
    assert azure.holdings() == []


def test_a_group_that_is_not_there_is_never_made(azure, sky):
    azure.configure(resource_group_vm="typo")
    assert "The resource group typo does not exist" in sky.launch(fails=True)
    assert azure.writes() == []


def test_a_later_config_loses_no_cluster_even_with_the_database(azure, sky, user):
    azure.share_group()
    sky.launch(nodes=2)
    theirs = azure.make_machine("sky-head", {"skypilot-cluster-name": "old-2ea4"})
    azure.configure(resource_group_vm=None, settle_time="0.01s")
    assert sky.status() == ("UP", "")
    for path in user.state.glob("state.db*"):
        path.unlink()
    printed = sky("gc", "-y")
    assert "SkyPilot made it" in printed and "old-2ea4" in printed and "UNKNOWN" in printed
    sky("gc", "--adopt")
    assert sky.status() == ("UP", "")
    sky.launch("--resize", nodes=3)
    assert {group_of(each.id).lower() for each in azure.machines()} == {GROUP.lower()}
    assert azure.powers() == ["running"] * 3 and theirs.hidden["power"] == "running"


class Killed(Exception):
    pass


class Crash:
    """From the chosen call on, the broker reaches neither Azure nor its database."""

    def __init__(self, monkeypatch):
        self.arm(0, "")
        send, run = requests.adapters.HTTPAdapter.send, Database.run

        def alive(call, *arguments, **options):
            if self.is_dead:
                raise Killed
            return call(*arguments, **options)

        def faulty(*arguments, **options):
            fault = self.fault if next(self.calls) == self.target else ""
            self.is_dead |= fault == "before"
            reply = alive(send, *arguments, **options)
            self.is_dead |= fault == "after"
            if fault == "lost":
                raise requests.ReadTimeout
            return alive(lambda: reply)

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", faulty)
        monkeypatch.setattr(Database, "run", lambda *arguments: alive(run, *arguments))

    def arm(self, target, fault):
        self.target, self.fault, self.is_dead, self.calls = target, fault, False, itertools.count(1)

    def during(self, command, target=0, fault=""):
        """Gives the number of calls that it made."""
        self.arm(target, fault)
        try:
            command(fails=False if fault in ("", "lost") else None)
        except Killed:
            assert self.is_dead
        made = next(self.calls) - 1
        self.arm(0, "")
        return made


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("group", ["own", "shared"])
@pytest.mark.parametrize("verb", ["launch", "stop", "down"])
@pytest.mark.sampled(1, across="group")
def test_a_crash_at_any_call_leaks_and_doubles_nothing(
    azure, sky, monkeypatch, request, group, verb
):
    """The shared sweep's faults, without hosts: cheap enough to cover both kinds of group."""
    azure.page_size = 100
    azure.configure(settle_time="0.1s")
    if group == "shared":
        azure.share_group()
    sky.launch(name="box-2")
    bystander, crash = azure.holdings("box-2"), Crash(monkeypatch)

    def command(**options):
        return (
            sky.launch(nodes=2, **options)
            if verb == "launch"
            else sky(verb, "-y", "box", **options)
        )

    def reset():
        return sky.down() if verb == "launch" else sky.launch(nodes=2)

    reset()
    calls = crash.during(command)
    points = list(itertools.product(range(1, calls + 1), ("before", "after", "lost")))
    print(f"{len(points)} crash points")
    chance = random.Random(verb + group)
    for call, fault in points if request.config.getoption("--full") else chance.sample(points, 1):
        reset()
        crash.during(command, call, fault)
        if verb != "stop" and chance.random() < 0.5 and sky.status() != ("UP", ""):
            sky("gc", "-y")
            assert azure.holdings() == [] and sky.status() is None, (call, fault)
        else:
            command()
            expected = {"launch": ["running"] * 2, "stop": ["deallocated"] * 2, "down": []}
            assert azure.powers() == expected[verb], (call, fault)
        if verb != "stop":
            sky.down()
            assert azure.holdings() == [], (call, fault)
        assert azure.holdings("box-2") == bystander
