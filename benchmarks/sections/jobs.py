"""Managed jobs: how soon they end, how soon they recover, and how many one controller carries."""

import json
import signal
import statistics
import subprocess
import sys
import time

from benchmarks import memory_cloud
from benchmarks.bench import resident
from skyhop.base import wording
from skyhop.base.home import Home
from skyhop.state.database import open_database
from tests.lab.user import eventually

JOBS = 10_000
REGIONS = ("north", "east", "west")
_STEADY_SECONDS = 30
_SUBMIT = f"""
import sys
from skyhop.client.opening import open_broker
from skyhop.jobs.submission import submit
from skyhop.spec.resources import Resources
from skyhop.spec.task import Task, TaskFile
with open_broker() as broker:
    broker.database.run("PRAGMA synchronous = OFF")
    for n in range(int(sys.argv[1])):
        resources = Resources(cloud="sandbox", region={REGIONS}[n % 3])
        submit(broker, TaskFile((Task(run="sleep", resources=(resources,)),)), None, 1)
"""


def obstacle():
    return None


def run(bench):
    user = bench.new_user("jobs")
    try:
        launch = ("jobs", "launch", "-y", "--infra", "sandbox", "true")
        seconds = bench.time(user, *launch, before=user.kill_controller)
        bench.report("jobs launch of true, cold controller", seconds, limit=3)
        what = f"from a preemption of {wording.count(bench.scale, 'job')} to the last create"
        bench.report(what, recovery(bench, user, bench.scale), limit=2)
    finally:
        user.leave()
    crowd(bench, bench.new_user("crowd"))


def recovery(bench, user, jobs):
    """For the slowest job, from the moment that the sandbox's own records show its node gone."""

    def allocations():
        return json.loads((user.state / "sandbox/records.json").read_text())["allocations"]

    def live():
        """By job: its clusters' names differ only in their last part."""
        found = (each for each in allocations().values() if each["nodes"])
        return {each["cluster_name"].rpartition("-")[0]: each for each in found}

    def all_run():
        running = sum(each["status"] == "RUNNING" for each in user.json("jobs", "queue"))
        return running == jobs == len(user.nodes())

    for _ in range(jobs):
        user.submit("--use-spot", "-d", "sleep 600")
    samples = []
    for _ in range(bench.runs):
        eventually(all_run)
        victims = live()
        user("sandbox", "preempt", "--all", "--notice", "0")
        created = eventually(lambda: len(found := live()) == jobs and found)
        gone = {job: allocations()[each["id"]]["changed_at"] for job, each in victims.items()}
        samples.append(max(created[job]["changed_at"] - gone[job] for job in victims))
    return statistics.median(samples)


def crowd(bench, user):
    jobs = JOBS * bench.scale
    subprocess.run([sys.executable, "-c", _SUBMIT, str(jobs)], env=user.environment, check=True)
    database = open_database(Home(user.state))

    def counters():
        controller.send_signal(signal.SIGUSR1)
        return json.loads(controller.stdout.readline())

    with user.without_controller():
        controller = user.start(
            memory_cloud.__file__, "5", program=[sys.executable], stderr=subprocess.DEVNULL
        )
        try:
            running = "SELECT COUNT(*) FROM runs WHERE status = 'RUNNING'"
            eventually(lambda: database.run(running)[0][0] == jobs, 600 * bench.scale)
            before = counters()
            time.sleep(_STEADY_SECONDS)
            after = counters()
            bench.report(
                f"jobs queue, {jobs:,} active", bench.time(user, "jobs", "queue"), limit=0.4
            )
            bench.report_memory(f"controller of {jobs:,} jobs, peak", resident(controller.pid), 400)
        finally:
            controller.kill()
    change = {key: after[key] - before[key] for key in after}
    rounds = change["at"] / 5 + 1
    bench.report_count(
        "its cloud calls for each region and poll", change["observe"] / rounds / len(REGIONS), 1
    )
    bench.report_count("its share of one core", change["cpu"] / change["at"], 1)
