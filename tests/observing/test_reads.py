"""The figures behind the dashboard and the metrics, and who gets to see them."""

import contextlib
import time

import httpx
import pytest
from msgspec.structs import astuple
from prometheus_client.parser import text_string_to_metric_families

from skyhop.client import board, leaks, metrics, spending
from skyhop.client.clusters import standing
from skyhop.clusters import tally
from skyhop.clusters.ledger import Phase, Purse
from skyhop.clusters.records import Cluster, ClusterStatus
from skyhop.jobs import listing
from skyhop.jobs.records import Status
from skyhop.serve import listing as services
from skyhop.serve.records import Service, Services
from skyhop.state.database import POINTER
from tests.lab import history, postgres, team

DAY = 86400


@pytest.fixture(scope="module")
def database_server():
    if obstacle := postgres.obstacle():
        pytest.skip(obstacle)
    with contextlib.closing(postgres.Server()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def broker(request, user, broker):
    if request.param == "postgres":
        (user.state / POINTER).write_text(request.getfixturevalue("database_server").new_database())
    return broker


@pytest.fixture
def start(monkeypatch):
    """Of a month whose fourth day it is, at noon."""
    start = tally.this_month()[0]
    monkeypatch.setattr(time, "time", lambda: start + 3.5 * DAY)
    return start


def samples(text):
    return {
        (sample.name.removeprefix("skyhop_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_jobs_come_in_pages_and_a_search_is_only_text(broker):
    for name in ("a_b", "axb", "100%", "It's"):
        history.ended_job(broker, name)
    sweep = [Status.SUCCEEDED] * 450 + [Status.FAILED_SETUP] + [Status.CANCELLED] * 2
    history.ended_job(broker, "sweep", sweep)

    def names(**given):
        return [row.job.name for row in board.jobs(broker, **given).items]

    first = board.jobs(broker, limit=3)
    assert names(after=first.next) == ["axb", "a_b"] and board.jobs(broker, limit=5).next is None
    found = [names(search=text) for text in ("_", "%", "it'S", "2", "!", "9" * 30)]
    assert found == [["a_b"], ["100%"], ["It's"], ["axb"], [], []]
    assert (names(show="failed"), names(show="unfinished")) == (["sweep"], [])
    row, whole = first.items[0], listing.view(broker, 5)
    assert row.job.status == whole.status == "FAILED_SETUP"
    assert row.counts == {"SUCCEEDED": 450, "FAILED_SETUP": 1, "CANCELLED": 2}
    detail = board.job(broker, 5, first_task=450)
    assert [run.status for run in detail.runs] == sweep[450:]
    assert [vertex.counts for vertex in detail.graph] == [row.counts]


def test_clusters_and_services_come_in_pages(broker, monkeypatch):
    monkeypatch.setattr(standing, "_LARGEST_PAGE", 2)
    for number, name in enumerate("abcdef"):
        whose = {"owner": "ada" if name in "be" else "bo", "workspace": "default"}
        fields = {"launched_at": number // 2 + 0.1, "manager": "a job" * (name == "f")}
        broker.clusters.add(Cluster(name=name, **whose, **fields))
        Services(broker.database).put(Service(name=name, created_at=0, **whose))
    first = standing.page(broker, limit=2)
    assert ([each.name for each in first.items], first.total) == (["e", "d"], 5)
    broker.clusters.remove("d")  # a page's last entry may have gone by the next
    assert [each.name for each in standing.page(broker, after=first.next).items] == list("cba")
    assert [each.name for each in standing.status(broker)] == list("ecba")
    assert [each.name for each in standing.status(broker, ["[a-c]", "f"])] == list("fcba")
    found = standing.page(broker, limit=2, search="ADA")
    assert ([each.name for each in found.items], found.next) == (["e", "b"], None)

    monkeypatch.setattr(services, "view", lambda broker, name: name)
    assert astuple(services.page(broker, (), "", 4)) == (list("abcd"), "d")
    assert astuple(services.page(broker, (), "d", 2)) == (list("ef"), None)


def test_spending_is_split_at_midnight_and_agrees_with_the_budget(user, broker, start):
    (user.state / "config.yaml").write_text("budget: {month: 200}")
    history.spend(broker, "old", start - 3600, 3, 1)
    history.spend(broker, "night", start + DAY - 3600, 4, 2, gpu="L4")
    history.spend(broker, "job-1", start + 3 * DAY, None, 10, purse=Purse("managed job 1", 150))
    month = spending.month(broker, "accelerator")
    assert {s.name: s.days for s in month.series} == {
        "CPU only": [2, 0, 0, 120],
        "L4": [2, 6, 0, 0],
    }
    assert (month.spent, month.per_hour, month.dearest[0].name) == (130, 10, "managed job 1")
    assert [(b.dollars, b.spent, b.runs_out_at - month.now) for b in month.budgets] == [
        (200, 130, 7 * 3600),
        (150, 120, 3 * 3600),
    ]
    figures = samples(metrics.render(broker))
    assert figures["month_dollars", "default", "sandbox"] == 130
    assert figures["hourly_dollars", "default", "sandbox"] == 10
    assert figures["budget_dollars", "", "month"] == 200 and figures["suspected_leaks",] == 1


@pytest.mark.parametrize(
    ("hours", "changes", "verdict"),
    [
        (1, {}, []),
        (30, {}, ["UNATTENDED"]),
        (30, {"limit_at": 1e12}, []),
        (30, {"status": ClusterStatus.STOPPED}, []),
        (30, {"manager": "a job"}, []),
        (1, {"manager": "a job", "reason": "It may still be billing: no."}, ["LEFTOVER"]),
        (1, {"status": ClusterStatus.HALTED}, ["HALTED"]),
        (1, {"status": ClusterStatus.INIT, "has_been_up": False}, ["LEFTOVER"]),
    ],
)
def test_what_counts_as_a_suspect(broker, hours, changes, verdict):
    broker, at = broker, time.time() - 3600 * hours
    history.spend(broker, "box", at, None, 1, phase=Phase.ACCEPTED)
    order = broker.ledger.open_entries()[0].order
    fields = {"status": ClusterStatus.UP, "has_been_up": True, "order": order} | changes
    broker.clusters.add(Cluster(name="box", owner="o", workspace="w", launched_at=at, **fields))
    assert [each.status for each in leaks.suspects(broker)] == verdict
    with broker.locked("box"):  # a command is seeing to it
        assert leaks.suspects(broker) == []


@pytest.mark.sandbox
def test_metrics_count_what_runs_and_keep_names_as_text(user, broker):
    user("sandbox", "outage", "north-a")
    user.launch("--gpus", "L4:4", "--num-nodes", "2", "sleep 0.2")
    history.spend(broker, "odd", time.time(), None, 1, workspace='a"b\\\nc')
    history.ended_job(broker, "sweep", [Status.FAILED] * 2)
    figures = samples(user("metrics").out)
    assert figures["clusters", "default", "sandbox", "UP"] == figures["shortages", "sandbox"] == 1
    assert figures["accelerators", "default", "sandbox", "L4"] == 8
    assert figures["launch_steps", "provision", "failed"] == figures["jobs_submitted_total",] == 1
    assert figures["launch_step_seconds", "run", "50"] >= 0.2
    assert (figures["runs", "FAILED"], figures["runs", "RUNNING"]) == (2, 0)
    assert figures["hourly_dollars", 'a"b\\\nc', "sandbox"] == 1


def test_nothing_of_a_private_workspace_shows_outside_it(user, broker):
    (user.state / "config.yaml").write_text(
        "workspaces: {hush-space: {private: true, allowed_users: [insider], budget: {month: 9}}}"
    )
    broker, whose = broker, {"owner": "insider", "workspace": "hush-space"}
    history.ended_job(broker, "hush-job", **whose)
    history.spend(broker, "hush-box", time.time() - 1, None, 1, purse=Purse("hush", 5), **whose)
    cluster = Cluster(name="box", launched_at=time.time(), reason="hush", **whose)
    broker.clusters.add(cluster)
    broker.timelines.open(cluster, time.time())
    broker.timelines.leave("box", "hush")
    asked = {
        "board/jobs": {},
        "board/job": {"job_id": 1},
        "spending/month": {"by": "workspace"},
        "leaks/suspects": {},
        "metrics/render": {},
        "timelines/of_cluster": {"name": "box"},
    }
    dumps = [{}, {"clusters": ["box"]}, {"job_ids": [1]}]
    calls = [*asked.items(), *(("dump/gather", {"selection": each}) for each in dumps)]
    with contextlib.closing(team.Server(user)) as server:
        for name in ("insider", "outsider"):
            member = server.member(name)
            replies = [member.post(*call, params={"all_users": "true"}) for call in calls]
            bearer = {"Authorization": f"Bearer {member.token}"}
            replies.append(httpx.get(f"{server.endpoint}/metrics", headers=bearer))
            assert ["hush" in each.text for each in replies] == [name == "insider"] * len(replies)
            assert {each.status_code for each in replies} <= {200, 403}
            assert samples(replies[-1].text)["server_responses_total", "200"] > 0
