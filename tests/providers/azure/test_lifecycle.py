import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyhop.providers.azure.states import condition
from skyhop.providers.values import NodeState
from tests.lab.azure.scene import GROUP
from tests.lab.azure.state import group_of
from tests.lab.emulator import Reply
from tests.lab.user import eventually

pytestmark = pytest.mark.azure


def error(status, code, message="No."):
    return Reply(status, {"error": {"code": code, "message": message}})


def test_nodes_are_made_side_by_side_in_three_waves(azure, sky):
    azure.state.held = "PUT virtualmachines"
    launch = threading.Thread(target=sky.launch, kwargs={"nodes": 3})
    launch.start()
    eventually(lambda: len(azure.machines()) == 3)
    azure.state.held = None
    launch.join()
    titles = [each.title.split()[1] for each in azure.state.operations.values()]
    assert set(titles[:5]) == {"networksecuritygroups", "virtualnetworks", "publicipaddresses"}
    assert titles[5:] == ["networkinterfaces"] * 3 + ["virtualmachines"] * 3
    assert [each.tags["skyhop-role"] for each in azure.machines()] == ["head", "worker", "worker"]
    assert sky.status() == ("UP", "")


def test_launching_again_reuses_resumes_awaits_and_replaces(azure, sky):
    sky.launch(nodes=4)
    head, stopping, halted, lost = azure.machines()
    head.body["tags"] = {"Owner": "someone"}
    azure.done(azure.compute.act(halted, "poweroff"))
    azure.done(azure.change("DELETE", lost.id)[2])
    azure.state.latency, since = 0.3, len(azure.requests)
    azure.compute.act(stopping, "deallocate")
    sky.launch(nodes=4)
    assert azure.powers() == ["running"] * 4 and azure.machines()[:3] == [head, stopping, halted]
    made = [each for each in azure.writes(since) if each.startswith("PUT virtualMachines")]
    assert made == [f"PUT virtualMachines/{lost.name}"]
    assert (head.tags["skyhop-role"], head.tags["Owner"]) == ("head", "someone")
    since = len(azure.requests)
    sky.launch(nodes=4)
    assert azure.writes(since) == []


def test_a_node_too_many_is_called_a_leak_and_can_be_cleared(azure, sky):
    sky.launch()
    (head,) = azure.machines()
    extra = azure.make_machine(
        "twin", head.tags, group_of(head.id), azure.holdings("box", "virtualnetworks")[0]
    )
    assert "1 node more than asked for, which is likely a leak" in sky.launch()
    sky.launch("--resize")
    assert azure.machines() == [head] and not azure.state.find(extra.id)


def test_resizing_touches_workers_only_and_takes_their_parts(azure, sky):
    sky.launch()
    alone = azure.holdings()
    sky.launch("--resize", nodes=3)
    sky("stop", "-y", "--workers-only", "box")
    assert azure.powers() == ["running", "deallocated", "deallocated"]
    for worker in azure.machines()[1:]:  # so that nothing goes along with it by itself
        worker.properties["storageProfile"]["osDisk"]["deleteOption"] = "Detach"
        del worker.properties["networkProfile"]["networkInterfaces"][0]["properties"]
    sky.launch("--resize")
    assert azure.holdings() == alone


def test_a_vm_that_is_off_but_billed_is_shown_so_and_stop_ends_that(azure, sky):
    sky.launch()
    azure.done(azure.compute.act(azure.machines()[0], "poweroff"))
    status, reason = sky.status()
    assert status == "HALTED" and "still billed" in reason
    sky("stop", "-y", "box")
    assert azure.powers() == ["deallocated"] and sky.status() == ("STOPPED", "")


def test_a_start_that_fails_halfway_stops_what_it_woke(azure, sky):
    sky.launch(nodes=2)
    sky("stop", "-y", "box")
    azure.state.doomed[f"virtualmachines {azure.machines()[0].name}"] = "AllocationFailed"
    assert "billing" not in sky("start", "-y", "box", fails=True)
    assert azure.powers() == ["deallocated"] * 2 and sky.status()[0] == "STOPPED"


def test_a_stop_or_start_that_fails_after_it_was_accepted_is_an_error(azure, sky):
    sky.launch()
    azure.state.doomed["deallocate"] = "SomethingNew"
    assert "SomethingNew" in sky("stop", "-y", "box", fails=True)
    sky("stop", "-y", "box")
    azure.market.capacity["eastus"] = 0
    assert "AllocationFailed" in sky("start", "-y", "box", fails=True)
    assert sky.status()[0] == "STOPPED"
    azure.market.capacity.clear()
    sky("start", "-y", "box")
    assert azure.powers() == ["running"]


def test_a_worker_that_found_no_room_does_not_block_the_next_try(azure, sky):
    sky.launch()
    azure.market.capacity["eastus"], azure.compute.nic_hold_seconds = 1, 0
    assert "AllocationFailed" in sky.launch("--resize", nodes=2, fails=True)
    assert azure.powers() == ["running"] and sky.status() == ("UP", "")
    azure.market.capacity.clear()
    sky.launch("--resize", nodes=2)
    assert azure.powers() == ["running"] * 2


@pytest.mark.parametrize(
    ("last", "codes", "state"),
    [
        ("Succeeded", ["PowerState/running"], "RUNNING"),
        ("Updating", ["PowerState/running"], "RUNNING"),
        ("Migrating", ["PowerState/running"], "RUNNING"),
        ("Creating", ["PowerState/running"], "PENDING"),
        ("Creating", ["PowerState/stopped"], "PENDING"),
        ("Updating", ["PowerState/stopped"], "PENDING"),
        ("Succeeded", ["PowerState/stopped"], "HALTED"),
        ("Updating", ["PowerState/deallocating"], "STOPPING"),
        ("Succeeded", [None, "", "PowerState/deallocated"], "STOPPED"),
        ("Failed", [], "FAILED"),
        ("Succeeded", ["ProvisioningState/failed/Why", "PowerState/running"], "FAILED"),
        ("Failed", ["PowerState/deallocated"], "STOPPED"),
        ("Deleting", ["PowerState/running"], "DELETING"),
        ("Succeeded", ["PowerState/"], "UNKNOWN"),
        ("Succeeded", ["PowerState/hibernating"], "UNKNOWN"),
        ("Pondering", ["PowerState/running"], "UNKNOWN"),
    ],
)
def test_a_state_comes_from_provisioning_and_power_together(last, codes, state):
    machine = {"name": "box-0", "properties": {"provisioningState": last}}
    assert condition(machine, {"statuses": [{"code": code} for code in codes]}).state == state


WORDS = st.sampled_from(["PowerState", "ProvisioningState", "running", "failed", "x", ""])


@given(st.lists(st.none() | st.lists(WORDS, max_size=4).map("/".join)))
def test_no_codes_crash_it_or_make_a_vm_look_free_of_charge(codes):
    seen = condition({"name": "box-0"}, {"statuses": [{"code": code} for code in codes]})
    assert seen.state is not NodeState.STOPPED


def test_status_of_an_odd_vm_a_failed_one_and_a_missing_group(azure, sky):
    sky.launch()
    (head,) = azure.machines()
    del head.body["tags"]
    assert sky.status() == ("UP", "")
    head.hidden["statuses"] = [{}, {"code": "PowerState/dozing"}]
    assert sky.status() == ("UNKNOWN", f"Azure calls {head.name} succeeded, with its power dozing.")
    head.hidden["statuses"] = [{"code": "ProvisioningState/failed/Oops", "message": "It broke."}]
    assert sky.status() == ("INIT", f"A node has failed. {head.name}: It broke.")
    azure.done(azure.change("DELETE", group_of(head.id))[2])
    eventually(lambda: sky.status() is None)


def test_a_refresh_makes_no_more_calls_for_more_nodes(azure, sky):
    azure.page_size, counts = 100, []
    for nodes in (1, 8):
        sky.launch("--resize", nodes=nodes)
        since = len(azure.requests)
        assert sky.status() == ("UP", "")
        counts.append(len(azure.requests) - since)
    assert counts[0] == counts[1]


@pytest.mark.parametrize("fails", [False, True])
def test_a_create_whose_reply_is_lost_is_found_again(azure, sky, fails):
    azure.answer_with("PUT", "/virtualMachines/[^/]*$", lambda _: Reply(504, b"<html>Timeout"))
    if fails:  # and with the reply went the operation that would have told of its failure
        azure.market.capacity["eastus"] = 0
    sky.launch()
    (machine,) = azure.machines()
    assert machine.body["location"] == ("westus2" if fails else "eastus")
    assert sum("PUT virtualMachines" in each for each in azure.writes()) == 1 + fails


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, {"ok": False, "reason": "gone"}),
        Reply(200, {"value": [{"ok": False}]}),
        Reply(404, b"<html>Not found"),
        error(404, "ResourceGroupNotFound"),
        error(404, "SubscriptionNotFound"),
        Reply(200, {"value": [], "nextLink": "https://elsewhere.invalid/next"}),
        Reply(200, {"value": []}),
        None,
    ],
)
@pytest.mark.sampled(3)
def test_a_bad_listing_means_unknown_and_brings_no_replacement(azure, sky, reply):
    azure.configure(settle_time="0.01s")
    sky.launch()
    since = len(azure.requests)
    left = azure.answer_with("GET", "(?i)/resourceGroups/.*/virtualMachines[?]", *[reply] * 9)
    assert sky.status()[0] == "UNKNOWN"
    assert "is unknown" in sky.launch(fails=True)
    left.clear()
    assert azure.writes(since) == [] and sky.status() == ("UP", "")


def test_a_new_vm_that_lists_leave_out_is_not_made_twice(azure, sky):
    azure.listing_lag["virtualmachines"] = 1
    sky.launch(nodes=2)
    assert sum("PUT virtualMachines" in each for each in azure.writes()) == 2
    assert sky.status() == ("UP", "")


def test_a_delete_counts_only_once_it_is_confirmed(azure, sky):
    azure.share_group()
    sky.launch()
    (head,) = azure.machines()
    azure.answer_with("DELETE", head.name, error(403, "AuthorizationFailed"), error(503, "Down"))
    assert "may still be billing" in sky.down(fails=True)
    assert sky.status()[0] == "TERMINATING"
    azure.state.doomed["DELETE virtualmachines"] = "SomethingNew"
    assert "may still be billing" in sky.down(fails=True) and azure.machines() == [head]
    sky.down()
    assert azure.holdings() == [] and azure.state.find(GROUP)


def test_a_vm_that_is_gone_already_still_has_its_disk_and_address_removed(azure, sky):
    azure.share_group()
    sky.launch()
    (head,) = azure.machines()
    head.properties["storageProfile"]["osDisk"]["deleteOption"] = "Detach"
    del head.properties["networkProfile"]["networkInterfaces"][0]["properties"]
    azure.answer_with("DELETE", f"{head.name}[?]", lambda _: error(404, "ResourceNotFound"))
    sky.down()
    assert azure.holdings() == []


def test_throttling_and_races_are_waited_out(azure, sky):
    throttled = error(429, "TooManyRequests")
    azure.answer_with("PUT", "/publicIPAddresses/", *[throttled] * 6)
    azure.answer_with("PUT", "/networkInterfaces/", error(409, "AnotherOperationInProgress"))
    azure.state.doomed["PUT virtualnetworks"] = "CanceledAndSupersededDueToAnotherOperation"
    azure.unregistered.add("microsoft.managedidentity")
    sky.launch()
    assert [each.body["location"] for each in azure.machines()] == ["eastus"]


def test_an_operation_is_not_asked_after_before_its_retry_after(azure, sky):
    def timed(reply):
        times.append(time.time())
        return reply

    def slowed(reply):
        azure.done(azure.machines()[0].operation)  # so that one question is enough
        return timed(reply._replace(headers=(*reply.headers, ("Retry-After", 1))))

    times = []
    azure.answer_with("PUT", "/virtualMachines/[^/]*$", slowed)
    azure.answer_with("GET", "/Microsoft.Compute/locations/any/", timed)
    sky.launch()
    told, asked = times
    assert asked >= told + 1
    assert sum("/Microsoft.Compute/locations/any/" in each.path for each in azure.requests) == 1


def test_polling_stays_inside_arms_limits(azure, sky):
    """Time runs 50 times as fast here, for the default interval and ARM's buckets alike."""
    from skyhop.providers.azure.provider import Azure

    azure.configure(poll_interval=f"{Azure.poll_seconds / 50}s")
    azure.limits.pace, azure.state.latency, azure.page_size = 50, 1, 100
    sky.launch(nodes=4)
    sky("stop", "-y", "box")
    assert azure.limits.refusals == 0


def test_only_the_machines_are_polled_at_the_slow_pace(azure, sky, monkeypatch):
    from skyhop.providers.azure.site import Site

    def wait(*arguments, real=Site.wait):
        found = real(*arguments)
        first.setdefault(found.reason.removeprefix("Waiting for Azure to make "), found.seconds)
        return found

    first = {}
    monkeypatch.setattr(Site, "wait", wait)
    azure.configure(poll_interval="0.1s")
    sky.launch()
    assert first == pytest.approx({"the network": 0.02, "the NICs": 0.02, "the VMs": 0.1})
