"""What a controller finds after it was away, and faults that must not bill for ever.

The test is the controller here, so that it can stop between any two steps.
"""

import contextlib
import random
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from skyhop.agent.disk import read_json, write_json
from skyhop.base.errors import InputError, ResourcesUnavailableError, SkyhopError, UnreachableError
from skyhop.client import jobs, pools, services
from skyhop.clusters import enrolment, files, launch, ports
from skyhop.jobs import following, listing, placing, starting, submission, watching
from skyhop.jobs.machines import machines
from skyhop.jobs.records import Jobs, Stage
from skyhop.providers.errors import Denied, Transient
from skyhop.providers.sandbox import Sandbox
from skyhop.providers.values import NodeState, Wait
from skyhop.serve import traffic
from skyhop.serve.machine import ServiceMachine
from skyhop.serve.probing import Probers
from skyhop.serve.records import UpdateMode
from skyhop.spec.task import Header, TaskFile
from skyhop.state.agenda import Item
from tests.lab.user import eventually

pytestmark = pytest.mark.sandbox

ON_SANDBOX = "resources: {infra: sandbox}\n"
COUNTED = "run: echo >>{0}/starts; until [ -e {0}/go ]; do sleep .1; done; echo end\n"


@pytest.fixture(autouse=True)
def ended_probers(monkeypatch):
    """A real controller's threads die with it. These would go on probing through later tests."""
    made = []

    def make(on_change):
        made.append(Probers(on_change))
        return made[-1]

    monkeypatch.setattr("skyhop.serve.machine.Probers", make)
    yield
    for probers in made:
        probers.keep_only(())


class Killed(BaseException):
    pass


class Controller:
    def __init__(self, broker):
        self.broker, self.jobs = broker, Jobs(broker.database)
        self.sandbox = broker.registry.provider("sandbox")
        self.restart()

    def restart(self):
        self._machines = machines(self.broker) | {"service": ServiceMachine(self.broker)}

    def submit(self, *tasks, header=None, name=None, **fields):
        return submission.submit(self.broker, TaskFile(tasks, header), name, 1, **fields)

    def step(self):
        """Every item once, due or not. The clouds are asked first."""
        items = [Item(*row) for row in self.broker.database.run("SELECT kind, subject FROM agenda")]
        machines(self.broker)["survey"].step("")
        for item in (item for item in items if item.kind != "survey"):
            if self._machines[item.kind].step(item.subject) is None:
                self.broker.database.run("DELETE FROM agenda WHERE kind = ? AND subject = ?", *item)

    def until(self, holds, job_id=1):
        def stepped():
            self.step()
            runs = self.jobs.runs(job_id)
            return runs and holds(runs[0]) and runs[0]

        return eventually(stepped, 120)

    def ended(self, job_id=1):
        return self.until(lambda run: run.status.is_terminal(), job_id)

    def come_back_later(self, job_id=1, **changes):
        (run,) = self.jobs.runs(job_id)
        run.attempts = [replace(a, seen_at=time.time() - 3600, **changes) for a in run.attempts]
        self.jobs.save(run)
        self.restart()

    def set_nodes(self, state, job_id=1):
        cluster = self.broker.cluster(self.jobs.runs(job_id)[0].attempts[0].cluster)
        self.sandbox.cloud.change(cluster.order.id, None, state)


@pytest.fixture
def controller(user, broker, monkeypatch):
    monkeypatch.setattr(following, "MOST_FOLLOWERS", 0)
    with user.without_controller():
        yield Controller(broker)


def is_running(run):
    return run.status == "RUNNING"


def finish(user):
    eventually((user.work / "starts").exists)
    user.write("go")
    (cluster,) = {node["cluster"] for node in user.nodes()}
    eventually(lambda: user.jobs(cluster)[1]["status"] == "SUCCEEDED")


def assert_it_ran_once(user, controller):
    run = controller.ended()
    assert (run.status, (user.work / "starts").read_text()) == ("SUCCEEDED", "\n"), run.reason
    assert controller.sandbox.nodes() == []


@pytest.mark.parametrize(("crowd", "seconds"), [(1, 5), (2000, 100), (100_000, 300)])
def test_a_job_in_a_crowd_is_polled_before_its_cluster_idles_out(controller, read, crowd, seconds):
    controller.submit(read(ON_SANDBOX + "run: sleep 600"))
    item = controller.until(is_running).item
    crowded = machines(controller.broker)
    crowded["survey"].count = crowd
    assert crowded["run"].step(item.subject) == seconds < watching.IDLE_SECONDS


@pytest.mark.timeout(3600)
def test_a_kill_at_any_write_loses_and_repeats_nothing(
    user, controller, read, monkeypatch, pytestconfig
):
    """Each job fails once and is started again, and fails over from a region on its way."""
    database, writes = controller.broker.database, []
    real = type(database).run

    def run(self, sql, *values):
        if armed and sql.startswith(("INSERT", "UPDATE", "DELETE")):
            writes.append(sql)
            if len(writes) == fatal:
                raise Killed
        return real(self, sql, *values)

    def story(number):
        nonlocal armed, fatal
        database.run("DELETE FROM shortages")
        script = f"echo $SKYHOP_ATTEMPT >>{user.work}/starts{number}; cp note out; "
        script += "[ $SKYHOP_ATTEMPT = 1 ]"
        job_id = controller.submit(
            read(
                "resources: {infra: sandbox, job_recovery: {max_restarts_on_errors: 1}}\n"
                f"workdir: app\noutputs: {{out: out{number}}}\nrun: {script}"
            )
        )
        writes.clear()
        armed, fatal = True, number
        with contextlib.suppress(Killed):
            controller.ended(job_id)
        armed = False
        controller.restart()
        assert controller.ended(job_id).status == "SUCCEEDED", writes[-1]
        assert (user.work / f"starts{number}").read_text() == "0\n1\n", writes[-1]
        assert (user.work / f"out{number}").read_text() == "frozen"
        assert controller.sandbox.nodes() == controller.broker.ledger.open_entries() == []
        controller.until(lambda _: not jobs.in_progress(controller.broker), job_id)

    armed, fatal = False, 0
    monkeypatch.setattr(type(database), "run", run)
    user.write("app/note", "frozen")
    controller.sandbox.set_outage("north", True)
    story(0)
    points = range(1, len(writes) + 1)
    assert len(points) > 50
    for number in (
        points if pytestconfig.getoption("--full") else random.Random(0).sample(points, 3)
    ):
        story(number)


def test_a_job_outlasts_a_silent_cloud_and_head_twice(user, controller, read, monkeypatch):
    def fail(error):
        def call(*_):
            raise error

        return call

    controller.submit(read(ON_SANDBOX + COUNTED.format(user.work)))
    for finishes in (False, True):
        controller.until(lambda run: is_running(run) and not run.reason)
        with monkeypatch.context() as patch:
            patch.setattr(Sandbox, "observe", fail(Transient("The API is down.")))
            patch.setattr(watching, "copy_log", fail(UnreachableError("No route.")))
            controller.come_back_later()
            if finishes:
                finish(user)
            controller.until(lambda run: "Out of reach" in run.reason)
    assert_it_ran_once(user, controller)


def test_a_job_whose_submission_was_never_noted_does_not_run_again(
    user, controller, read, monkeypatch
):
    def submit_and_die(*arguments, submit=launch.submit):
        submit(*arguments)
        raise Killed

    controller.submit(read(ON_SANDBOX + COUNTED.format(user.work)))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(launch, "submit", submit_and_die)
        controller.until(is_running)
    finish(user)
    controller.set_nodes(NodeState.STOPPED)
    controller.come_back_later()
    assert_it_ran_once(user, controller)


@pytest.mark.parametrize("state", [NodeState.STOPPING, NodeState.HALTED])
def test_nor_does_one_whose_cluster_is_caught_going_off(user, controller, read, state):
    controller.submit(read(ON_SANDBOX + COUNTED.format(user.work)))
    controller.until(is_running)
    finish(user)
    controller.set_nodes(state)
    controller.come_back_later()
    if state is NodeState.STOPPING:
        controller.until(lambda run: "going off" in run.reason)
        controller.set_nodes(NodeState.STOPPED)
    assert_it_ran_once(user, controller)


def test_nor_does_one_that_was_about_to_move_to_spot(user, controller, read):
    task = read(f"{ON_SANDBOX}deadline: 1m\nestimated_duration: 1h\n{COUNTED.format(user.work)}")
    controller.submit(task)
    run = controller.until(is_running)
    finish(user)
    controller.set_nodes(NodeState.STOPPED)
    controller.come_back_later(stage=Stage.LEAVING)
    assert not run.attempts[0].use_spot
    assert_it_ran_once(user, controller)


def test_a_job_that_ended_before_its_budget_would_have_keeps_its_result(user, controller, read):
    script = COUNTED.format(user.work).replace("echo end", "echo kept >model")
    controller.submit(read(f"{ON_SANDBOX}budget: 5\noutputs: [model]\n{script}"))
    name = controller.until(is_running).attempts[0].cluster
    finish(user)
    controller.set_nodes(NodeState.STOPPED)
    controller.come_back_later()
    # The limit's time has come on the node too, and a cloud may not say when the bill stopped.
    (limit,) = user.state.glob("sandbox/nodes/*/disk/.skyhop-node/nodes/*/limit.json")
    write_json(str(limit), read_json(str(limit)) | {"at": 0})
    controller.broker.clusters.update(name, limit_at=time.time() - 1)
    controller.broker.database.run("UPDATE usage SET started_at = started_at - 1e6")
    assert_it_ran_once(user, controller)
    assert (user.work / "model").read_text() == "kept\n"


@pytest.mark.parametrize(
    ("outputs", "status"), [("[]", "FAILED_CONTROLLER"), ("[model]", "SUCCEEDED")]
)
def test_a_cluster_that_vanished_unwatched(user, controller, read, outputs, status):
    """Its timer may have deleted it, unless it still owed outputs."""
    script = "run: '[ $SKYHOP_ATTEMPT = 1 ] || sleep 600'"
    controller.submit(read(f"{ON_SANDBOX}outputs: {outputs}\n{script}"))
    controller.until(is_running)
    controller.set_nodes(None)
    controller.come_back_later(ends_itself=True)
    assert controller.ended().status == status
    told = [text for _, text in jobs.events(controller.broker, 1)]
    assert any("did not write its output" in text for text in told) == (outputs != "[]")


def test_a_pool_and_its_job_recover_from_a_loss_that_nobody_saw(controller, read):
    pools.apply(controller.broker, "warm", read(f"{ON_SANDBOX}pool: {{workers: 1}}"))
    controller.submit(read("run: '[ $SKYHOP_ATTEMPT = 1 ] || sleep 600'"), pool="warm")
    controller.until(is_running, 2)
    controller.set_nodes(None)
    for job_id in (1, 2):
        controller.come_back_later(job_id, ends_itself=True)
    assert controller.ended(2).status == "SUCCEEDED"
    assert [run.recoveries for run in controller.jobs.runs(1)] == [1]

    controller.submit(read("resources: {accelerators: L4}\nrun: 'true'"), pool="warm")
    run = controller.ended(3)
    assert run.status == "FAILED_PRECHECKS" and "workers of warm don't fit" in run.reason
    with pytest.raises(InputError, match="1 is the pool warm"):
        jobs.cancel(controller.broker, [1])


SERVICE = (
    "service: {ports: 8080, readiness_probe: {path: /, initial_delay_seconds: 1}}\n"
    f"{ON_SANDBOX}run: sleep 600\n"
)


def test_a_replica_that_cant_be_reached_runs_out_of_time(controller, read, monkeypatch):
    def fail(*_):
        raise SkyhopError("No tunnel opens.")

    monkeypatch.setattr(traffic, "address_of", fail)
    services.up(controller.broker, read(SERVICE), "web")
    assert "not ready for 1s. No tunnel opens" in controller.ended().reason


def test_so_does_one_that_falls_silent_in_its_setup(controller, read, monkeypatch):
    def fail(*_):
        raise UnreachableError("No route.")

    services.up(controller.broker, read(f"{SERVICE}setup: sleep 600"), "web")
    controller.until(is_running)
    monkeypatch.setattr(watching, "copy_log", fail)
    controller.come_back_later()
    assert "Out of reach" in controller.ended().reason


def test_a_replica_that_stopped_unwatched_is_replaced_at_once(controller, read):
    services.up(controller.broker, read(f"{SERVICE}setup: sleep 600"), "web")
    zone = controller.until(is_running).attempts[0].zone
    controller.set_nodes(NodeState.STOPPED)
    controller.sandbox.set_outage(zone, True)
    controller.come_back_later()
    controller.ended()
    controller.until(lambda _: any(map(is_running, controller.jobs.runs(1))))


def test_a_budget_that_changes_as_a_replica_begins_holds_for_it(controller, read, monkeypatch):
    def update_first(*arguments, begin=starting.new_attempt):
        services.update(controller.broker, "web", read(f"{SERVICE}budget: 5"), UpdateMode.ROLLING)
        begin(*arguments)

    services.up(controller.broker, read(f"{SERVICE}budget: 50"), "web")
    monkeypatch.setattr(starting, "new_attempt", update_first)
    (attempt,) = controller.until(lambda run: run.attempts).attempts
    assert controller.broker.cluster(attempt.cluster).purse.dollars == 5


def test_outputs_that_cant_be_fetched_end_the_job_and_wait_on_its_disk(
    controller, read, monkeypatch
):
    def fail(*_):
        raise SkyhopError("Can't fetch model: the disk is full.")

    monkeypatch.setattr(files, "download", fail)
    controller.submit(read(f"{ON_SANDBOX}outputs: [model]\nrun: touch model"))
    run = controller.ended()
    assert run.status == "FAILED" and "disk is full. Its machines stay for" in run.reason
    controller.step()
    assert len(controller.sandbox.nodes()) == 1
    jobs.cancel(controller.broker, jobs.in_progress(controller.broker))
    controller.until(lambda _: not controller.sandbox.nodes())


def test_a_refusal_after_the_machines_are_up_gives_them_back(controller, read, monkeypatch):
    def deny(*_):
        raise Denied("It may not change the firewall.")

    monkeypatch.setattr(ports, "change", deny)
    controller.submit(read(f"{ON_SANDBOX}run: 'true'"))
    run = controller.ended()
    assert run.status == "FAILED_SETUP" and "firewall" in run.reason
    assert controller.sandbox.nodes() == []


def test_machines_that_never_answer_are_not_replaced_for_ever(user, broker, read, monkeypatch):
    orders = set()
    monkeypatch.setattr(
        enrolment, "booting", lambda _, c: orders.add(c.order.id) or Wait("Silence")
    )
    provision = replace(broker.config.provision, timeout=1)
    controller = Controller(broker.sibling(replace(broker.config, provision=provision)))
    controller.submit(read(f"{ON_SANDBOX}run: 'true'"))
    run = controller.ended()
    assert run.status == "FAILED_PRECHECKS" and "never got ready: Silence" in run.reason
    assert len(orders) >= starting._MOST_DUDS and controller.sandbox.nodes() == []


def test_a_job_that_waits_for_capacity_outlasts_a_gap_in_its_offers(controller, read, monkeypatch):
    def none(*_):
        raise ResourcesUnavailableError("No host answers.")

    controller.sandbox.set_outage("north", True)
    controller.submit(read("resources: {infra: sandbox/north}\nrun: 'true'"))
    controller.until(lambda run: "outage" in run.reason)
    with monkeypatch.context() as patch:
        patch.setattr(placing, "offers", none)
        assert not controller.until(lambda run: "No host answers" in run.reason).outcome
    controller.sandbox.set_outage("north", False)
    assert controller.ended().status == "SUCCEEDED"


def test_an_urgent_job_that_waits_for_one_region_holds_none_up_elsewhere(controller, read):
    controller.sandbox.set_outage("north", True)
    controller.submit(read("resources: {infra: sandbox/north, priority: 9}\nrun: 'true'"))
    controller.until(lambda run: "outage" in run.reason)
    controller.submit(read("resources: {infra: sandbox/north}\nrun: 'true'"))
    controller.until(lambda run: "higher priority" in run.reason, 2)
    controller.submit(read(f"{ON_SANDBOX}run: 'true'"))
    assert controller.ended(3).status == "SUCCEEDED"


def test_a_controller_without_the_submitters_cloud_does_not_run_the_job_itself(
    user, controller, read, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(Sandbox, "candidacy", Sandbox.candidacy.WHEN_ENABLED)
        controller.submit(read(f"run: touch {user.work}/ran"))
    run = controller.ended()
    assert run.status == "FAILED_PRECHECKS" and "No cloud is enabled" in run.reason
    assert not (user.work / "ran").exists()
    controller.submit(read("run: 'true'"))
    assert controller.ended(2).attempts[0].cloud == "local"


def test_a_group_does_not_bill_for_a_task_that_cant_start(controller, read):
    server = read(f"name: server\n{ON_SANDBOX}run: sleep 600")
    impossible = read("name: other\nresources: {infra: sandbox, accelerators: 'A100:3'}\nrun: ls")
    controller.submit(
        server, impossible, header=Header(execution="parallel", primary_tasks=("server",))
    )
    assert "other, of its group, could not start" in controller.ended().reason
    assert listing.view(controller.broker, 1).status == "FAILED_PRECHECKS"
    assert controller.sandbox.nodes() == []


@pytest.mark.parametrize("pool", [None, "warm"])
def test_a_graceful_cancellation_holds_no_step_up(user, controller, read, pool):
    if pool:
        pools.apply(controller.broker, pool, read(f"{ON_SANDBOX}pool: {{workers: 1}}"))
    script = f"""{ON_SANDBOX}run: |
      cd {user.work}; trap 'touch told; until [ -e go ]; do sleep .1; done; echo saved; exit' TERM
      touch up; sleep 600 & wait"""
    job_id = controller.submit(read(script), pool=pool)
    controller.until(lambda _: (user.work / "up").exists(), job_id)
    user("jobs", "cancel", "-y", str(job_id), "--graceful-timeout", "1h")
    assert controller.until(lambda _: (user.work / "told").exists(), job_id).status == "CANCELLING"
    user.write("go")
    assert controller.ended(job_id).status == "CANCELLED"
    controller.until(lambda _: not listing.is_open(controller.broker, job_id), job_id)
    assert user("jobs", "logs", str(job_id), code=103).out.endswith("saved\n")
    if pool:
        assert Path(user("jobs", "pool", "logs", pool, "-s").out.strip(), "run.log").exists()


def test_a_job_that_is_out_of_time_is_not_recovered_for_its_exit_code(controller, read):
    recovery = "{infra: sandbox, job_recovery: {recover_on_exit_codes: 124}}"
    controller.submit(read(f"resources: {recovery}\nmax_duration: 1s\nrun: sleep 600"))
    run = controller.ended()
    assert (run.status, run.recoveries) == ("FAILED", 0)


def test_cancel_finds_the_job_in_progress_and_a_mistake_cancels_none(controller, read):
    broker, task = controller.broker, read(f"{ON_SANDBOX}run: sleep 600")
    for _ in range(2):
        controller.submit(task, name="same")
    with pytest.raises(InputError, match="2 jobs in progress"):
        jobs.in_progress(broker, name="same")
    with pytest.raises(SkyhopError, match="no managed job 9"):
        jobs.cancel(broker, [1, 9])
    with pytest.raises(SkyhopError, match="no managed job named"):
        jobs.in_progress(broker, name="other")
    jobs.cancel(broker, [2])
    controller.ended(2)
    controller.step()
    assert jobs.in_progress(broker, name="same") == [1] and not controller.jobs.run(1, 0)[2]
