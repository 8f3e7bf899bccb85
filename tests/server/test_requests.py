"""A request outlives its client, its connection and its server."""

import asyncio
import contextlib
import itertools
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from skyhop.base.home import Home
from skyhop.client.opening import open_broker
from skyhop.server import running
from skyhop.server.site import Site
from skyhop.state.database import POINTER
from skyhop.team.requests import Request, Requests, RequestStatus
from tests.lab import postgres, team
from tests.lab.user import eventually

pytestmark = pytest.mark.sandbox

ON_SANDBOX = {"resources": {"infra": "sandbox"}}


def test_the_same_key_gives_the_same_answer(ada, bo, user):
    key, found = {"Idempotency-Key": "once"}, [{**ON_SANDBOX, "run": "true"}]
    with ThreadPoolExecutor(8) as threads:
        ids = threads.map(lambda _: ada.ask("jobs/launch", tasks=found, headers=key), range(8))
        assert set(ids) == {1}
    assert "another request" in ada.post("jobs/launch", tasks=found, name="x", headers=key).text
    assert "another request" in bo.post("jobs/launch", tasks=found, headers=key).text

    # As a server leaves it that dies between the job's row and its answer.
    up = {"name": "web", "origin": {}, "headers": {"Idempotency-Key": "up"}}
    up["task"] = {**ON_SANDBOX, "service": {"replicas": 0, "ports": 80}, "run": "true"}
    deployed = ada.ask("services/up", **up)
    with open_broker() as broker:
        broker.database.run("DELETE FROM request_events")
        broker.database.run("UPDATE requests SET status = 'RUNNING', holder = 'dead'")
    assert ada.json("api", "status")[0]["status"] == "INTERRUPTED"
    assert ada.ask("jobs/launch", tasks=found, headers=key) == 1
    assert len(user.json("jobs", "queue")) == 1
    assert ada.ask("services/up", **up) == deployed


def waiting_launch(member, user, name):
    user("sandbox", "outage", "north")
    flags = "-y", "-c", name, "--infra", "sandbox/north", "--retry-until-up"
    process = member.start("launch", *flags, "echo once >> runs; cat runs")
    eventually(lambda: "outage" in member("logs", "--provision", name, code=None).out)
    return process


def test_a_launch_goes_on_without_its_client_until_it_is_cancelled(ada, user):
    process = waiting_launch(ada, user, "box")
    assert any(b"outage" in line for line in process.stderr)  # so it knows that the server has it
    process.send_signal(signal.SIGINT)
    assert b"skyhop api cancel" in process.communicate(timeout=60)[1]
    (request,) = ada.json("api", "status")
    assert (request["operation"], request["subject"]) == ("clusters/launch", "box")
    ada("api", "cancel", request["name"][:8])
    told = ada("api", "logs", code=1)
    assert "outage" in told.out and "CANCELLED" in told.err
    ada("down", "-y", "box")


def test_a_launch_and_its_log_go_on_when_the_server_is_killed(server, ada, user):
    process = waiting_launch(ada, user, "box")
    server.kill()
    user("sandbox", "outage", "north", "--clear")
    server.start()
    assert process.communicate(timeout=120)[0] == b"once\n" and process.returncode == 0
    assert len(user.nodes()) == 1

    process = ada.start(
        "exec", "box", "seq 5000; until [ -e go ]; do sleep .1; done; seq 5001 9000"
    )
    assert process.stdout.readline() == b"1\n"
    server.kill()
    (user.node_home() / "sky_workdir/go").touch()
    server.start()
    assert process.stdout.read().split() == [b"%d" % n for n in range(2, 9001)]
    assert process.wait(60) == 0


def test_a_reader_that_leaves_frees_its_thread(web, ada):
    ada.launch("-d", "echo begun; sleep 600")
    ada.submit("-d", "echo begun; sleep 600")
    readers = [ada.start("logs", "box"), ada.start("jobs", "logs")]
    headers = {"Authorization": f"Bearer {ada.token}"}

    def under_way(count):
        metrics = web.get("/metrics", headers=headers).text
        return f"skyhop_server_operations {count}\n" in metrics

    assert [each.stdout.readline() for each in readers] == [b"begun\n"] * 2
    eventually(lambda: under_way(2))  # an earlier operation ends only after its answer has gone
    for each in readers:
        each.kill()
    eventually(lambda: under_way(0))


@pytest.mark.postgres
@pytest.mark.timeout(900)
def test_two_servers_share_the_work_and_either_may_die(user, tmp_path, pytestconfig):
    if obstacle := postgres.obstacle():
        pytest.skip(obstacle)
    count, runs = 100 if pytestconfig.getoption("--full") else 12, tmp_path / "runs"
    with contextlib.ExitStack() as held:
        database = held.enter_context(contextlib.closing(postgres.Server()))
        held.callback(user.leave)
        (user.state / POINTER).write_text(database.new_database())
        servers = [held.enter_context(contextlib.closing(team.Server(user))) for _ in range(2)]
        doors = [each.member(f"door{n}", "admin") for n, each in enumerate(servers)]
        for door in doors:
            door.token = doors[0].token

        def submit(number):
            """To each server in turn, as a load balancer would send it."""
            found = [{**ON_SANDBOX, "run": f"echo {number} >> {runs}; sleep 1"}]
            key, tries = {"Idempotency-Key": f"job {number}"}, itertools.count(number)

            def attempt():
                with contextlib.suppress(httpx.TransportError):
                    reply = doors[next(tries) % 2].post("jobs/launch", tasks=found, headers=key)
                    return reply.is_success and reply.json()

            return eventually(attempt, 300)

        def kill(server):
            server.kill()
            user.kill_controller()
            server.start()

        with ThreadPoolExecutor(4) as threads:
            first = threads.map(submit, range(count // 2))
            eventually(lambda: len(list(user.state.glob("controller-*.pid"))) == 2)
            second = threads.map(submit, range(count // 2, count))
            kill(servers[0])
            eventually(runs.exists, 120)
            kill(servers[1])
            assert sorted([*first, *second]) == list(range(1, count + 1))
        eventually(lambda: not doors[0].ask("jobs/in_progress"), 600)
        assert {job["status"] for job in doors[1].ask("jobs/page", limit=500)["items"]} == {
            "SUCCEEDED"
        }
        assert sorted(map(int, runs.read_text().split())) == list(range(count))
        assert user.nodes() == []


def test_a_login_that_reaches_nothing_says_what_to_check(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        said = user("api", "login", "-e", endpoint, "-t", "any", code=1).err
    assert "Check the address" in said and "logout" not in said


def test_no_pulse_follows_a_last_line_that_came_in_the_middle_of_a_look(user, monkeypatch):
    site = Site(Home(user.state))
    requests, read = Requests(site.home, site.database()), Requests.lines
    requests.claim(Request("id", "ada", "jobs/launch", "", "", 0, RequestStatus.RUNNING, site.id))

    def ending_first(self, request_id, after):
        if not after:
            requests.tell(request_id, b'{"result":1}', RequestStatus.SUCCEEDED)
        return read(self, request_id, after)

    async def follow():
        return [line async for line in running.Runner(site)._follow("id", 0)]

    monkeypatch.setattr(Requests, "lines", ending_first)
    monkeypatch.setattr(running, "PULSE_SECONDS", 0)
    assert asyncio.run(follow()) == [b'{"result":1}']
