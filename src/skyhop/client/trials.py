"""Runs one task on several candidates side by side, as a managed job."""

from msgspec import Struct
from msgspec.structs import replace

from skyhop.base.errors import InputError
from skyhop.client.remote.routing import at_controller
from skyhop.client.served import served
from skyhop.clusters import estimates
from skyhop.clusters.broker import Broker
from skyhop.controller.process import ensure_running
from skyhop.jobs import submission
from skyhop.jobs.records import Jobs, Status
from skyhop.spec.resources import infra_name
from skyhop.spec.task import Header, Task, TaskFile

_MOST_CANDIDATES = 20


class TrialView(Struct, frozen=True):
    name: str
    status: Status
    infra: str
    price_per_hour: float
    seconds: float | None
    """Of `run` alone, without provisioning or setup. With steps, of one step."""
    cost: float | None
    reason: str


def candidates(task: Task) -> TaskFile:
    """One task for each of its alternatives."""
    if not task.run or task.matrix or task.deadline or len(task.resources) > _MOST_CANDIDATES:
        raise InputError(
            "A benchmark needs a run script, no matrix or deadline, "
            f"and up to {_MOST_CANDIDATES} candidates.",
            "List the candidates under resources.any_of, or with --gpus A,B.",
        )
    tasks = tuple(
        replace(task, name=f"candidate{n}", resources=(each,), outputs=())
        for n, each in enumerate(task.resources)
    )
    return TaskFile(tasks, Header(execution="parallel", inter_connection=False))


@served
@at_controller("jobs", submits=True)
def launch(broker: Broker, task: Task) -> int:
    """Runs the task once on each of its alternatives. Gives the managed job's id."""
    name = f"bench-{task.name}" if task.name else "bench"
    submission.check(broker, found := candidates(task), 1)
    job_id = submission.submit(broker, found, name, 1, estimates=estimates.key_of(task))
    ensure_running(broker.home, broker.database)
    return job_id


@served
@at_controller("jobs")
def results(broker: Broker, job_id: int, steps: int = 1) -> list[TrialView]:
    """The cheapest run first."""
    jobs, views = Jobs(broker.database), []
    job = jobs.job(job_id)
    for run in jobs.runs(job_id):
        last = next((attempt for attempt in reversed(run.attempts) if attempt.machine), None)
        seconds = last.script_seconds if last and run.outcome is Status.SUCCEEDED else None
        views.append(
            TrialView(
                last.machine if last else str(job.tasks[run.template].resources[0]),
                run.status,
                infra_name(last.cloud, last.region, last.zone) if last else "",
                last.per_hour if last else 0,
                seconds and seconds / steps,
                last.per_hour * seconds / 3600 / steps if last and seconds else None,
                run.reason,
            )
        )
    return sorted(views, key=lambda view: (view.cost is None, view.cost))
