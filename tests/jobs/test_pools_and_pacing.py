"""Warm workers, deadlines and benchmarks."""

import json
import sqlite3
import subprocess
import sys
import time

import pytest

from skyhop.cli import terminal
from skyhop.cli.jobs import jobs as jobs_command
from skyhop.state.database import BUSY_SECONDS
from tests.lab.user import eventually

pytestmark = pytest.mark.sandbox
POOL = "resources: {infra: sandbox, accelerators: L4}\nsetup: echo %s >>~/setups\npool: %s"


def workers(user):
    return [
        worker["status"]
        for pool in user.json("jobs", "pool", "status")
        for worker in pool["workers"]
    ]


def apply(user, version, size):
    user.write("pool.yaml", POOL % (version, size))
    user("jobs", "pool", "apply", "-y", "-p", "warm", "pool.yaml")


def on_pool(user, *arguments, **options):
    return user.submit("-p", "warm", *arguments, infra=None, **options)


@pytest.mark.both_clients
def test_a_pool_is_set_up_once_is_updated_and_goes_with_its_jobs(user):
    apply(user, "one", "{workers: 1}")
    done = on_pool(
        user, "--gpus", "L4", "--num-jobs", "3", "cat ~/setups; echo $CUDA_VISIBLE_DEVICES"
    )
    assert done.out == "one\n0\n" * 3 and len(user.nodes()) == 1
    apply(user, "two", "{workers: 1}")
    eventually(
        lambda: workers(user) == ["READY"] and user.nodes()[0]["cluster"].startswith("job-warm-3")
    )
    on_pool(user, "-d", "cat ~/setups; [ $SKYHOP_ATTEMPT = 1 ] || sleep 600")
    eventually(lambda: user("jobs", "logs", "--no-follow").out)
    user("sandbox", "preempt", "--all")
    assert user("jobs", "logs").out == "two\ntwo\n"
    on_pool(user, "--async", "sleep 600")
    eventually(lambda: workers(user) == ["BUSY"])
    assert "1 pool of workers" in user("status").out
    assert "until `skyhop jobs pool down warm`" in user("down", "-y", "warm").err
    assert "one worker" in user("jobs", "pool", "logs", "warm", "--follow", code=2).err
    user("jobs", "pool", "down", "-y", "warm")
    user("jobs", "logs", code=103)
    eventually(lambda: not user.nodes() and not user.json("jobs", "pool", "status"))


def test_a_workers_log_is_followed(user):
    gate = f"until [ -e {user.work}/go ]; do sleep 0.1; done"
    user.write("pool.yaml", f"pool: {{workers: 1}}\nsetup: echo one; {gate}; echo two")
    user("jobs", "pool", "apply", "-y", "-p", "warm", "--infra", "sandbox", "pool.yaml")
    eventually(lambda: workers(user) == ["SETTING_UP"])
    following = user.start("jobs", "pool", "logs", "warm", "0", "--follow")
    assert following.stdout.readline() == b"one\n"
    user.write("go")
    assert following.stdout.readline() == b"two\n"
    user("jobs", "pool", "down", "-y", "warm")
    following.communicate(timeout=60)
    assert following.returncode == 0


def test_a_blue_green_update_uses_no_new_worker_until_all_are_ready(user):
    apply(user, "one", "{workers: 1}")
    eventually(lambda: workers(user) == ["READY"])
    gate = f"mkdir {user.work}/first || until [ -e {user.work}/go ]; do sleep 0.1; done; echo two"
    user.write("pool.yaml", POOL % (f"; {gate}", "{workers: 2}"))
    user("jobs", "pool", "apply", "-y", "-p", "warm", "--mode", "blue_green", "pool.yaml")
    eventually(lambda: sorted(workers(user)) == ["READY", "READY", "SETTING_UP"])
    assert on_pool(user, "--num-jobs", "2", "cat ~/setups").out == "one\n" * 2
    user.write("go")
    eventually(lambda: workers(user) == ["READY"] * 2)
    assert on_pool(user, "cat ~/setups").out == "two\n"


def test_a_pool_that_goes_during_the_question_spares_no_other(user, broker, monkeypatch):
    def close_the_first(question):
        broker.database.run("UPDATE jobs SET ended_at = 1 WHERE workers_of = 'going'")

    monkeypatch.setattr(terminal, "confirm", close_the_first)
    user.write("pool.yaml", POOL % ("one", "{workers: 1}"))
    with user.without_controller():
        for name in ("going", "staying"):
            user("jobs", "pool", "apply", "-y", "-p", name, "pool.yaml")
        jobs_command.main(["pool", "down", "--all"], standalone_mode=False)
        (left,) = user.json("jobs", "pool", "status")
    assert (left["name"], left["status"]) == ("staying", "SHUTTING_DOWN")
    assert "no pool 'never'" in user("jobs", "pool", "down", "-y", "never", code=1).err


def test_a_pool_grows_with_its_queue_and_shrinks_to_nothing(user):
    apply(user, "one", "{max_workers: 2, upscale_delay_seconds: 0, downscale_delay_seconds: 2}")
    on_pool(user, "-d", "--num-jobs", "4", f"until [ -e {user.work}/go ]; do sleep 0.1; done")
    eventually(lambda: workers(user) == ["BUSY"] * 2)
    user.write("go")
    user("jobs", "logs")
    eventually(lambda: not user.nodes())


def test_a_pool_whose_setup_fails_stops_renting(user):
    apply(user, "x; exit 3; true", "{workers: 1}")
    assert "keep failing: Setup exited with code 3" in on_pool(user, "true", code=100).err
    assert user.json("jobs", "pool", "status")[0]["status"] == "FAILED" and user.nodes() == []


def markets(user):
    return ["spot" in each["machine"] for each in user.managed()["tasks"][0]["attempts"]]


def test_a_deadline_uses_spot_while_it_can_and_on_demand_when_it_must(user):
    user.write(
        "task.yaml",
        "estimated_duration: 1h\nchangeover: 1m\nrun: '[ $SKYHOP_ATTEMPT = 1 ] || sleep 600'",
    )
    user.submit("task.yaml", "--deadline", "2h", "-d")
    eventually(lambda: user.managed()["status"] == "RUNNING")
    with sqlite3.connect(user.state / "state.db", BUSY_SECONDS) as database:
        database.execute(  # as if it had waited for an hour
            "UPDATE jobs SET body = json_set(body, '$.submitted_at', submitted_at - 3500)"
        )
    user("sandbox", "preempt", "--all", "--notice", "0")
    user("jobs", "logs")
    assert markets(user) == [True, False]
    assert "Using on-demand" in user("jobs", "logs", "--controller").out


@pytest.mark.slow
def test_a_job_on_demand_moves_back_to_spot(user):
    without_spot = f"""if True:
        import os, runpy
        from skyhop.planner import deadlines
        from skyhop.providers.interface import NoCapacity
        from skyhop.providers.sandbox import Sandbox
        deadlines.REST = deadlines.SHORTEST_PAUSE = deadlines.LONGEST_PAUSE = 1
        create = Sandbox.create
        def refuse(self, order):
            if order.placement.use_spot and not os.path.exists('{user.work}/spot'):
                raise NoCapacity('none')
            return create(self, order)
        Sandbox.create = refuse
        runpy.run_module('skyhop.controller')"""
    script = (
        "trap 'echo saved; exit' TERM; echo start; [ $SKYHOP_ATTEMPT = 1 ] || { sleep 600 & wait; }"
    )
    with user.without_controller():
        user.submit("--estimated-duration", "20h", "--deadline", "23h", "-d", script)
        controller = user.start(
            "-c", without_spot, program=[sys.executable], stderr=subprocess.DEVNULL
        )
        try:
            eventually(lambda: user("jobs", "logs", "--no-follow").out)
            user.write("spot")
            assert user("jobs", "logs").out == "start\nsaved\nstart\n"
        finally:
            controller.kill()
    assert markets(user) == [False, True] and user.nodes() == []


@pytest.mark.both_clients
def test_bench_compares_whole_runs_and_the_planner_remembers(user):
    """The dearer machine costs 1.8 times as much, so the other is held for twice its run."""
    held = f"cd {user.work}; touch begun; until [ -e go ]; do sleep .1; done"
    user.write(
        "task.yaml",
        "resources: {infra: sandbox, accelerators: {A100: 1, 'L4': 4}}\n"
        f"run: '[ $SKYPILOT_NUM_GPUS_PER_NODE != 4 ] || exit 0; {held}'",
    )
    assert user.json("plan", "task.yaml")["candidates"][0]["instance_type"] == "a100-1"
    bench = user.start("bench", "-y", "task.yaml", "--steps", "5", "-o", "json")
    try:
        eventually((user.work / "begun").exists)
        seconds = 2 + 2 * eventually(lambda: user.json("bench", "--show", "1")[0]["seconds"])
        time.sleep(seconds)
        user.write("go")
        shown, said = bench.communicate()
    finally:
        bench.kill()
    assert bench.returncode == 0 and b"Traceback" not in said, said
    fast, slow = json.loads(shown)
    assert fast["name"].startswith("l4-4") and slow["seconds"] >= seconds / 5 and user.nodes() == []
    assert slow["cost"] == pytest.approx(slow["seconds"] * slow["price_per_hour"] / 3600)
    assert user.json("plan", "task.yaml")["candidates"][0]["instance_type"] == "l4-4"
