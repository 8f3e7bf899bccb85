"""Services: how soon a replica that has become ready gets traffic."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from skyhop.base import wording
from tests.lab import hosts
from tests.lab.serving import Served
from tests.lab.user import eventually

_PATIENCE_SECONDS = 120


def obstacle():
    return hosts.obstacle()


def run(bench):
    user, lab = bench.new_user("services"), hosts.Lab(bench.folder / "services-lab")
    web = Served(user)
    try:
        what = f"{wording.count(bench.scale, 'ready replica')}, until each has answered"
        measure(bench, web, what, [web.faults])
        booted = [lab.add_host() for _ in range(bench.scale)]
        lab.write_pools(user.state, lab=booted)
        web.task["resources"]["infra"], web.task["envs"]["FAULTS"] = "ssh/lab", "/data"
        faults = [host.root / "data" for host in booted]
        measure(bench, web, "the same, through a tunnel over SSH", faults)
    finally:
        user.leave()
        lab.close()


def measure(bench, web, what, faults):
    """From the moment that all probes would pass, until every replica has answered a request."""
    replicas, samples, floors = bench.scale, [], []
    sick = [folder / "sick-*" for folder in faults]

    def ask_until_all_answer(first_answers):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while len(first_answers) < replicas:
            assert time.monotonic() < deadline, f"only {list(first_answers)} answered"
            first_answers.setdefault(web.get().raise_for_status().text, time.perf_counter())

    web.up(replicas=replicas)
    for number in range(1, bench.runs + 1):
        ready = web.settled(replicas).replicas
        for path in sick:
            path.touch()
        for each in ready:
            web.down("--replica-id", str(each.replica_id))
        old = {each.replica_id for each in ready}
        web.until(lambda view, old=old: _are_new_and_sick(view, old) == [True] * replicas)
        with ThreadPoolExecutor(replicas) as threads:
            first_answers = {}
            clients = threads.map(ask_until_all_answer, [first_answers] * replicas)
            eventually(lambda: web.view().held == replicas)
            time.sleep(1 + number / bench.runs / 2)  # at another point between two probes each time
            began = time.perf_counter()
            for path in sick:
                path.unlink()
            list(clients)
            samples.append(max(first_answers.values()) - began)
        began = time.perf_counter()
        web.get().raise_for_status()
        floors.append(time.perf_counter() - began)
    web.down()
    bench.report(f"{what}, at worst", max(samples), floor=statistics.median(floors), limit=1)


def _are_new_and_sick(view, old):
    return ["503" in each.reason and each.replica_id not in old for each in view.replicas]
