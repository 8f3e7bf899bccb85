"""What holds on each cloud that rents one machine for each call."""

import codecs
import contextlib
import time

import pytest

from skyhop.base.errors import SkyhopError
from skyhop.clusters.observation import require_account
from skyhop.providers.interface import (
    Denied,
    Feature,
    Transient,
)
from tests.lab.emulator import Reply
from tests.lab.rental import account
from tests.lab.rental.renter import every
from tests.lab.user import eventually

pytestmark = [every(), pytest.mark.sampled(3, across="renter")]


def machines(renter, cluster="box"):
    return account.things_of(renter.cloud, cluster, "machine")


def test_check_asks_nothing_and_describe_tries_the_key(renter):
    renter.provider.check()
    assert renter.cloud.requests == []
    assert f"the key in ~/{renter.cloud.key_file[0]}" in renter.provider.describe()
    renter.cloud.key = "revoked"
    with pytest.raises(Denied):
        renter.provider.describe()


def test_without_a_key_it_is_priced_by_its_catalog_and_says_where_one_goes(renter):
    account.write_key(renter.user, renter.cloud).unlink()
    renter.restart()
    with pytest.raises(Denied) as raised:
        renter.provider.check()
    assert renter.cloud.key_file[0] in raised.value.remedy
    assert renter.provider.offers() and renter.cloud.requests == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_key_file_reads_the_same_however_it_was_saved(renter, encoding):
    path = account.write_key(renter.user, renter.cloud)
    path.write_bytes(codecs.encode(f"{path.read_text()}\n".replace("\n", " \r\n"), encoding))
    renter.restart()
    assert renter.provider.key.secret == renter.cloud.key
    assert renter.provider.credential_files()[renter.cloud.key_file[0]] == path


@pytest.mark.parametrize("setting", [{"rate_factor": 0}, {"endpoint": "api.example"}])
def test_a_bad_setting_is_named(renter, setting):
    renter.restart(**setting)
    with pytest.raises(Denied, match=rf"{renter.cloud.cloud}\.{next(iter(setting))} must be"):
        renter.provider.check()


def test_a_create_whose_reply_is_lost_is_awaited_and_not_repeated(renter):
    renter.restart(settle_time=60)
    cloud, order = renter.cloud, renter.order(num_nodes=1)

    def lose(request, answer):
        cloud.lag = 1000 * cloud.is_create(request)
        reply = answer(request)
        return None if cloud.is_create(request) else reply

    cloud.intercept = lose
    with pytest.raises(Transient):
        eventually(lambda: renter.provider.create(order) is None)
    renter.restart(settle_time=60)
    assert "Finding out" in renter.provider.create(order).reason
    machines(renter)[0].listed_at = 0
    renter.create(order)
    assert len(renter.creates()) == len(machines(renter)) == 1


def test_a_create_that_never_arrived_is_repeated_once_that_is_sure(renter):
    cloud, order = renter.cloud, renter.order(num_nodes=1)
    cloud.intercept = lambda request, answer: (
        None if cloud.is_create(request) and len(renter.creates()) == 1 else answer(request)
    )
    began = time.time()
    renter.create(order)
    assert time.time() - began >= renter.provider.settle_seconds
    assert (len(renter.creates()), len(machines(renter))) == (2, 1)


def test_lists_that_lag_cause_no_duplicate(renter):
    renter.restart(settle_time=60)
    renter.cloud.lag = 0.4
    order = renter.order()
    eventually(lambda: renter.provider.create(order) is None)
    made = account.things_of(renter.cloud, "box")
    renter.create(order)
    assert account.things_of(renter.cloud, "box") == made
    assert len(machines(renter)) == order.num_nodes


def test_a_duplicate_that_turns_up_is_trimmed_and_nothing_outlives_the_order(renter):
    order = renter.order()
    nodes = renter.create(order).nodes
    name = machines(renter)[0].name
    # Where a name is the id, a surplus node can only have another rank.
    renter.cloud.add_stranger(f"{name[:-1]}9" if renter.cloud.names_are_ids else name)
    assert len(renter.seen(order).nodes) == order.num_nodes + 1
    eventually(lambda: renter.provider.shrink(order) is None)
    assert renter.seen(order).nodes == nodes
    renter.delete(order)
    assert account.things_of(renter.cloud, "box") == []


def test_a_throttled_create_waits_and_is_not_in_doubt(renter):
    renter.restart(settle_time=600)
    cloud, order = renter.cloud, renter.order(num_nodes=1)
    cloud.intercept = lambda request, answer: (
        Reply(429, {}, [("Retry-After", 7)]) if cloud.is_create(request) else answer(request)
    )
    eventually(lambda: renter.provider.create(order).seconds == 7)
    cloud.intercept = lambda request, answer: answer(request)
    renter.create(order)


@pytest.mark.parametrize("shortage", ["full", "sold_out", "quota"])
def test_a_refusal_has_its_type_and_leaves_nothing(renter, shortage):
    cloud, order, expected = renter.cloud, renter.order(), "NoCapacity"
    assert order.placement.region == cloud.regions[0]
    if shortage == "quota":
        cloud.quota, expected = 0, cloud.quota_error
    else:
        getattr(cloud, shortage).add(cloud.regions[0])
    with pytest.raises(SkyhopError) as raised:
        renter.create(order)
    assert expected in [kind.__name__ for kind in raised.type.__mro__]
    renter.delete(order)
    assert account.things_of(cloud, "box") == []


@pytest.mark.parametrize("reply", [Reply(500), Reply(200, {}), Reply(200, b"<html>"), None])
def test_a_failed_list_is_never_an_empty_one(renter, reply):
    order = renter.order()
    renter.cloud.intercept = lambda request, answer: reply
    for ask in (lambda: renter.seen(order), lambda: renter.provider.delete(order)):
        with pytest.raises(Transient):
            ask()


def test_gc_sees_every_page_reports_skypilot_and_ignores_the_rest(renter):
    strangers = ["mine", "", "my-head", "skyhop-notes", "train-2ea4b1c7-head", "x-2ea4-worker"]
    others = [renter.cloud.add_stranger(name) for name in strangers]
    order = renter.order()
    renter.create(order)
    found = {(each.cluster_name, each.maker) for each in renter.provider.observe(None)}
    assert found == {("box", ""), ("train", "SkyPilot"), ("x", "SkyPilot")}
    renter.delete(order)
    assert renter.cloud.all("machine") == others


def test_a_new_key_keeps_the_account_and_another_account_is_told_apart(renter):
    cloud, order = renter.cloud, renter.order()
    renter.create(order)

    def account_under(key):
        cloud.key = key
        account.write_key(renter.user, cloud)
        renter.restart()
        return renter.provider.account()

    require_account(account_under("rotated"), order)
    cloud.things, cloud.owner = {}, cloud.owner + 1
    with pytest.raises(Denied, match="belongs to the account"):
        require_account(account_under("elsewhere"), order)


def test_the_key_goes_to_no_node_log_or_database(renter):
    cloud, order = renter.cloud, renter.order()
    controls = renter.provider.controls(order, renter.create(order).nodes[0])
    assert bool(controls.down) == (Feature.AUTODOWN in renter.provider.features)
    cloud.intercept = lambda request, answer: Reply(400, f"Bad: {cloud.key}".encode())
    with pytest.raises(SkyhopError) as raised:
        renter.seen(order)
    texts = [str(controls), raised.value.message, repr(renter.provider.key)]
    texts += [f"{each.url} {each.body}" for each in cloud.requests]
    for path in renter.user.state.rglob("*"):
        with contextlib.suppress(IsADirectoryError):
            texts.append(str(path.read_bytes()))
    assert not [text for text in texts if cloud.key in text]


def test_when_live_prices_fail_the_catalog_stands_in(renter):
    renter.cloud.intercept = lambda request, answer: Reply(503)
    assert renter.plan().candidates


def test_autostop_asks_for_the_key_only_where_that_would_help(renter):
    reasons = " ".join(
        renter.plan(str(renter.user.write("idle.yaml", "resources: {autostop: 5m}"))).rejected
    )
    assert ("lacks a way to stop" in reasons) == (not renter.world.can_stop)
    assert ("remote_identity" in reasons) == (
        renter.world.can_stop and not renter.world.nodes_have_keys
    )


@pytest.mark.sampled(2)
def test_a_launch_says_so_where_autodown_needs_the_key(renter):
    flags = "-y", "--down", "--dryrun", "--infra", renter.world.infra, *renter.world.flags, "true"
    done = renter.user("launch", *flags, code=int(not renter.world.nodes_have_keys))
    remedy = f"set {renter.world.infra}.remote_identity to LOCAL_CREDENTIALS"
    assert (remedy in done.err) == (not renter.world.nodes_have_keys)
