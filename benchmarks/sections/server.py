"""The team server: its start, its memory, a crowd of clients, and listings of a long history."""

import contextlib
import statistics
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.bench import resident
from skyhop.agent.disk import locked
from skyhop.base.home import Home
from skyhop.state.database import open_database
from tests.lab import team
from tests.lab.user import eventually

CLIENTS, JOBS, HISTORY = 50, 1000, 100_000
_TASK = {"resources": {"infra": "sandbox"}, "run": "true"}


def obstacle():
    return None


def run(bench):
    user = bench.new_user("server")
    (user.state / "config.yaml").write_text("workspaces: {default: {trusted_with: [sandbox]}}")
    with contextlib.ExitStack() as held:
        held.callback(user.leave)
        server = held.enter_context(contextlib.closing(team.Server(user)))
        starts = [start(server) for _ in range(bench.runs)]
        bench.report("api start, until it answers", statistics.median(starts), limit=1.5)
        ada = server.member("ada")
        ada.submit("true")
        bench.report_memory("server after a job, peak", resident(server.process.pid), 120)
        bench.report("status through a server", bench.time(ada, "status"))
        listings(bench, server, ada)
        crowd(bench, server)


def start(server):
    server.kill()
    began = time.perf_counter()
    argv = "api", "start", "--foreground", "--port", server.port
    server.process = server.host.start(*argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    with httpx.Client(verify=False) as web:
        while time.perf_counter() < began + 60:
            with contextlib.suppress(httpx.ConnectError):
                web.get(f"{server.endpoint}/health").raise_for_status()
                return time.perf_counter() - began
            time.sleep(0.01)
    raise TimeoutError


def listings(bench, server, ada):
    """The one real job is copied, with its run, its order and its usage."""
    eventually(lambda: not ada.ask("jobs/in_progress"))
    database, history = open_database(Home(server.host.state)), HISTORY * bench.scale
    each = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {history})"
    copies = {
        "jobs": {"id": "i", "body": "json_set(body, '$.id', i)"},
        "runs": {"job": "i", "body": "json_set(body, '$.job_id', i)"},
        "ledger": {"id": "id || i", "purse": "'managed job ' || i"},
        "usage": {"allocation": "allocation || i"},
        "spender_sums": {"name": "'managed job ' || i"},
    }
    with database.transaction():
        for table, changed in copies.items():
            columns = [row[1] for row in database.run(f"PRAGMA table_info({table})")]
            values = ", ".join(changed.get(column, column) for column in columns)
            database.run(f"{each} INSERT INTO {table} SELECT {values} FROM {table}, n")
    database.close()
    asked = {
        "jobs/page": {},
        "jobs/page, halfway": {"after": history // 2},
        "clusters/costs": {},
        "clusters/page": {},
        "spending/month": {},
    }
    with client_of(ada) as web:
        floor = median(lambda: web.get(f"{server.endpoint}/health"))
        for name, body in asked.items():
            seconds = median(lambda: web.post(name.split(",")[0], json=body))  # noqa: B023
            bench.report(f"{name}, {history:,} jobs on record", seconds, floor=floor, limit=0.1)


def crowd(bench, server):
    """The controller is kept from them, since 1,000 nodes at once would not fit on this machine."""
    clients, jobs = CLIENTS * bench.scale, JOBS * bench.scale
    members = [server.member(f"user{number}") for number in range(clients)]
    (release,) = (server.host.state / "locks").glob("controller-at-*.release")
    post = release.with_suffix("")

    def submit(member):
        with client_of(member) as web:
            return [
                web.post("jobs/launch", json={"tasks": [_TASK]}) for _ in range(jobs // clients)
            ]

    with locked(post), ThreadPoolExecutor(clients) as threads:
        began = time.perf_counter()
        replies = [reply for own in threads.map(submit, members) for reply in own]
        bench.report(f"{clients} clients submit {jobs:,} jobs", time.perf_counter() - began)
        made = {reply.json() for reply in replies if reply.is_success}
        bench.report_count("of those, failed or repeated", jobs - len(made), 0)
        for text, times in Counter(r.text for r in replies if not r.is_success).most_common(3):
            print(f"  {times} times: {text}")
        bench.report_memory("server after those, peak", resident(server.process.pid))
        server.kill()


def client_of(member):
    headers = {"Authorization": f"Bearer {member.token}"}
    return httpx.Client(
        base_url=f"{member.endpoint}/api/", headers=headers, timeout=120, verify=False
    )


def median(ask):
    samples = []
    for _ in range(11):
        began = time.perf_counter()
        ask().raise_for_status()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)
