import itertools
import time

import pytest

from skyhop.base.errors import ResourcesUnavailableError, SkyhopError
from tests.lab.emulator import Reply
from tests.lab.scp.cloud import ACCESS_KEY
from tests.lab.scp.desk import either_api, only_v1, only_v2

pytestmark = [pytest.mark.scp, either_api]

MAKE_SERVER = "POST .*servers$"
LIST_SERVERS = "GET .*servers$"
DELETE_SERVER = "DELETE .*servers/"
ONGOING = Reply(400, {"message": "There is an ongoing request"})


def done_but(status):
    return lambda request, answer: answer(request) and Reply(status)


def made(cloud, kind):
    return sum(entry[:2] == ("make", kind) for entry in cloud.history)


def test_a_create_whose_reply_is_lost_is_found_not_repeated(desk, cloud):
    cloud.lag = 20
    left = desk.script("POST .*(vpcs|groups|servers)$", *[done_but(504)] * 3)
    desk.launch()
    assert not left and [made(cloud, kind) for kind in ("vpc", "group", "server")] == [1, 1, 1]


def test_a_create_that_never_arrived_is_repeated_after_the_settling_time(desk, cloud):
    desk.script(MAKE_SERVER, Reply(504))
    desk.launch()
    assert made(cloud, "server") == 1 and desk.seen().status == "UP"


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, {"ok": False, "reason": "gone"}),
        Reply(200, b"<html>Sign in</html>"),
        Reply(200, {"totalCount": 1, "contents": [], "count": 1, "servers": []}),
        Reply(200, {"totalCount": 1, "contents": [{}], "servers": [{}]}),
        Reply(404, {"message": "Not found"}),
    ],
    ids=["odd", "html", "short", "bare", "404"],
)
def test_a_failed_list_is_unknown_and_never_empty(desk, cloud, reply):
    desk.launch()
    time.sleep(60)
    desk.script(LIST_SERVERS, *[reply] * 50)
    assert desk.seen().status == "UNKNOWN"
    with pytest.raises(SkyhopError, match="state of box is unknown"):
        desk.launch()
    assert made(cloud, "server") == 1


def test_a_server_that_lists_leave_out_is_looked_up_by_its_id(desk, cloud):
    desk.launch()
    desk.servers()[0].listed_at = float("inf")
    time.sleep(60)
    assert desk.seen().status == "UP"
    desk.down("box")
    assert cloud.inventory() == []


def test_a_refused_delete_is_not_reported_as_done(desk, cloud):
    desk.launch()
    left = desk.script(DELETE_SERVER, Reply(403, {"message": "No permission"}), Reply(503))
    with pytest.raises(SkyhopError, match="may still be billing: SCP refused DELETE"):
        desk.down("box")
    assert desk.seen().status == "TERMINATING" and len(desk.servers()) == 1
    desk.down("box")
    assert not left and cloud.inventory() == []


def test_a_server_that_is_already_gone_still_has_the_rest_removed(desk, cloud):
    def just_gone(request, answer):
        cloud.discard(cloud.all("server")[0])
        return answer(request)

    desk.launch()
    desk.script(DELETE_SERVER, just_gone)
    desk.down("box")
    assert cloud.inventory() == []


def test_a_firewall_that_refuses_does_not_keep_the_servers_billing(desk, cloud):
    desk.launch()
    cloud.forbidden = "DELETE /firewall"
    with pytest.raises(SkyhopError, match="permission"):
        desk.down("box")
    time.sleep(10)
    assert desk.servers() == []
    cloud.forbidden = None
    assert desk.findings(remove=True) == [("box", "REMOVED")] and cloud.inventory() == []


def test_a_failing_firewall_service_does_not_keep_the_servers_billing(desk, cloud):
    desk.launch()
    desk.script("GET /firewall", *[Reply(503)] * 100)
    with pytest.raises(SkyhopError, match="503"):
        desk.down("box")
    assert desk.servers() == []


def test_overlapping_requests_are_tried_again(desk, cloud):
    scripts = [
        desk.script(pattern, *[ONGOING] * 5)
        for pattern in (MAKE_SERVER, "POST /firewall", "POST .*/stop", DELETE_SERVER)
    ]
    desk.launch()
    desk.stop("box")
    desk.down("box")
    assert not any(scripts) and made(cloud, "server") == 1 and cloud.inventory() == []


def test_overlapping_requests_have_a_deadline(desk):
    desk.launch()
    desk.configure(timeout=120)
    desk.script("POST .*/stop", *[ONGOING] * 100)
    with pytest.raises(SkyhopError, match=r"ongoing request\. That has not changed in 1m"):
        desk.stop("box")


def test_throttling_is_waited_out_and_causes_no_failover(desk, cloud):
    times = []

    def throttled(request, answer):
        times.append(time.monotonic())
        return Reply(429, None, [("Retry-After", "17")])

    desk.script(MAKE_SERVER, *[throttled] * 6)
    desk.launch()
    assert all(later - earlier >= 17 for earlier, later in itertools.pairwise(times))
    assert len(times) == 6 and made(cloud, "group") == 1


def test_a_limit_on_calls_slows_a_cluster_but_does_not_fail_it(desk, cloud):
    cloud.calls_per_second = 4
    desk.launch(nodes=2)
    desk.down("box")
    assert cloud.inventory() == []


@pytest.mark.parametrize("kind", ["vpc", "gateway", "subnet", "group", "key", "server", "rule"])
def test_a_quota_half_way_undoes_what_was_made(desk, cloud, kind):
    cloud.quota[kind] = int(kind == "server")
    with pytest.raises(
        ResourcesUnavailableError, match=rf"number\(.\) of {kind}s has been exceeded"
    ):
        desk.launch(nodes=2)
    assert cloud.inventory() == [] and desk.status() == []


def test_a_slow_undo_is_seen_through(desk, cloud, capsys):
    cloud.quota["server"], cloud.latency = 1, 70
    desk.configure(poll_interval=40)
    with pytest.raises(ResourcesUnavailableError, match="ask Samsung to raise the quota"):
        desk.launch(nodes=2)
    assert "billing" not in capsys.readouterr().err and cloud.inventory() == []


def test_a_stop_or_delete_that_comes_too_early_is_tried_again(desk, cloud):
    desk.launch()
    early = Reply(400, {"message": "The resource is not in a state for that"})
    scripts = [desk.script(call, early) for call in ("POST .*/stop", "DELETE .*groups/\\w+$")]
    desk.stop("box")
    desk.down("box")
    assert not any(scripts) and cloud.inventory() == []


@only_v1
@pytest.mark.parametrize("fault", ["sold out", "ERROR"])
def test_a_zone_that_fails_gives_way_to_the_next(desk, cloud, fault):
    west, east = cloud.regions
    cloud.sold_out = {(west, "s1v1m2")} if fault == "sold out" else set()
    cloud.failing_boots = int(fault == "ERROR")
    desk.launch(infra="scp", cpus="1")
    assert {thing.region for thing in cloud.inventory()} == {east, None}
    assert len(cloud.all("key")) == 1


@only_v2
def test_v2_leaves_its_default_region_only_when_asked(desk, cloud):
    assert {each.region for each in desk.plan(desk.task(infra="scp")).candidates} == {"kr-west1"}
    desk.launch(infra="scp/kr-east1")
    assert {thing.region for thing in cloud.inventory()} == {"kr-east1"}


def test_a_region_that_the_account_lacks_names_those_it_has(desk, cloud):
    west, east = cloud.regions
    cloud.regions = (west,)
    with pytest.raises(ResourcesUnavailableError, match=rf"(?s)no region {east}.*It has {west}"):
        desk.launch(infra=f"scp/{east}")
    assert desk.status() == []


def test_a_bad_key_gives_one_message_and_leaves_no_record(desk, cloud, capsys):
    cloud.keys[ACCESS_KEY] = "another"
    with pytest.raises(SkyhopError, match=r"(?s)does not accept the key in ~/.*expired") as raised:
        desk.launch(infra="scp")
    assert str(raised.value).count("does not accept") == 1
    assert desk.status() == [] and "billing" not in capsys.readouterr().err


def test_a_denied_right_says_which_call_and_what_to_grant(desk, cloud):
    cloud.forbidden = "POST /vpc"
    with pytest.raises(
        SkyhopError, match=r"(?s)refused POST /vpc.*permission.*Give the key's user"
    ):
        desk.launch(infra="scp")
    assert desk.status() == [] and cloud.inventory() == []


def test_a_new_key_of_the_same_account_keeps_its_clusters(desk, cloud, user):
    desk.launch()
    cloud.keys = {"NEWKEY": cloud.keys[ACCESS_KEY]}
    assert desk.seen().status == "UNKNOWN"
    for path in user.home.glob(".scp*/*"):
        path.write_text(path.read_text().replace(ACCESS_KEY, "NEWKEY"))
    assert desk.seen().status == "UP"


@only_v1
def test_a_cluster_is_not_judged_in_another_project(desk, user):
    desk.launch()
    project = user.home / ".scp/scp_credential"
    project.write_text(project.read_text().replace("PROJECT-example", "PROJECT-other"))
    time.sleep(60)
    assert "belongs to the account v1:PROJECT-example" in desk.seen().reason
