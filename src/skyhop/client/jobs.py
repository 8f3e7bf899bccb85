"""Operations on managed jobs. Each sees to it that a controller runs while there is work."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from skyhop.base.errors import InputError, JobNotFoundError
from skyhop.client.remote.routing import at_controller, has_node
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.controller.process import ensure_running
from skyhop.jobs import listing
from skyhop.jobs.listing import JobView
from skyhop.jobs.records import Jobs, Run, log_name

if TYPE_CHECKING:
    from skyhop.jobs.planning import JobPlan
    from skyhop.spec.task import TaskFile

_TICK_SECONDS = 0.05
_CLOSING_SECONDS = 30
_LARGEST_PAGE = 500


class JobFilter(Struct, frozen=True, kw_only=True):
    statuses: tuple[str, ...] = ()
    infra: str = ""
    """Where one of its runs last ran, or the start of that."""
    name_part: str = ""

    def admits(self, view: JobView) -> bool:
        place = self.infra.lower().rstrip("/") + "/"
        return (
            (not self.infra or any(f"{run.infra}/".lower().startswith(place) for run in view.tasks))
            and (not self.statuses or view.status.value in self.statuses)
            and self.name_part in view.name
        )


class JobPage(Struct, frozen=True):
    items: list[JobView]
    next: int | None


def wake_controller(broker: Broker) -> None:
    """Starts its node, if it has one that has stopped itself."""
    if has_node(broker, "jobs"):
        from skyhop.client.remote.calling import wake

        wake(broker, "jobs")


@served
def plan(broker: Broker, tasks: "TaskFile", num_jobs: int = 1) -> "JobPlan":
    """Where each task would run, and at what cost. It spends nothing."""
    from skyhop.jobs import planning, submission

    submission.check(broker, tasks, num_jobs)
    return planning.plan(broker, tasks, num_jobs)


@served
@at_controller("jobs", submits=True)
def launch(
    broker: Broker,
    tasks: "TaskFile",
    name: str | None = None,
    num_jobs: int = 1,
    planned: "JobPlan | None" = None,
    pool: str | None = None,
    group: str | None = None,
) -> int:
    """`group` is the id or name of a job that it is shown under, and cancelled with."""
    from skyhop.jobs import submission

    submission.check(broker, tasks, num_jobs)
    if pool:
        from skyhop.client.pools import check_borrower

        check_borrower(broker, pool, tasks)
    root = _group_root(broker, group) if group else None
    places = tuple(planned.places) if planned else ()
    job_id = submission.submit(
        broker, tasks, name, num_jobs, places=places, pool=pool, member_of=root
    )
    ensure_running(broker.home, broker.database)
    return job_id


def queue(
    broker: Broker,
    job_ids: Sequence[int] = (),
    *,
    limit: int | None = None,
    wanted: JobFilter | None = None,
    unfinished: bool = False,
    since: float = 0,
    until: float | None = None,
) -> list[JobView]:
    """Newest first."""
    if job_ids:
        views = [each for each in describe(broker, job_ids) if not wanted or wanted.admits(each)]
        return [view for view in views if not (unfinished and view.status.is_terminal())][:limit]
    views, after = [], None
    while True:
        room = min(limit - len(views), _LARGEST_PAGE) if limit else _LARGEST_PAGE
        found = page(broker, room, after, wanted, unfinished, since, until)
        views += found.items
        if not (after := found.next) or len(views) == limit:
            return views


@served
@at_controller("jobs")
def page(
    broker: Broker,
    limit: Annotated[int, Meta(ge=1, le=_LARGEST_PAGE)] = 50,
    after: int | None = None,
    wanted: JobFilter | None = None,
    unfinished: bool = False,
    since: float = 0,
    until: float | None = None,
) -> JobPage:
    """Newest first, of those submitted between `since` and `until`. `after` is the last page's
    `next`. A filter may leave a page short."""
    ensure_running(broker.home, broker.database)
    views: list[JobView] = []
    ids = listing.job_ids(
        broker,
        unfinished=unfinished,
        after=since,
        before=until,
        below=after,
        limit=_LARGEST_PAGE + 1,
    )
    for position, job_id in enumerate(ids):
        if len(views) == limit or position == _LARGEST_PAGE:
            return JobPage(views, ids[position - 1])
        view = listing.view(broker, job_id)
        if (not wanted or wanted.admits(view)) and not (unfinished and view.status.is_terminal()):
            views.append(view)
    return JobPage(views, None)


@served
@at_controller("jobs")
def describe(broker: Broker, job_ids: Sequence[int]) -> list[JobView]:
    """Each with its runs and their attempts."""
    ensure_running(broker.home, broker.database)
    return [listing.view(broker, job_id) for job_id in job_ids]


@served
@at_controller("jobs")
def in_progress(broker: Broker, pool: str | None = None, name: str | None = None) -> list[int]:
    """With those whose machines are held. A name must stand for one at most."""
    ensure_running(broker.home, broker.database)
    found = listing.cancellable(broker, name)
    if name and len(found) != 1:
        find(broker, None, name)
    if name and len(found) > 1:
        ids = ", ".join(map(str, found[:20]))
        raise InputError(f"{len(found)} jobs in progress are named {name!r}.", f"Give ids: {ids}.")
    return [each for each in found if not pool or Jobs(broker.database).job(each).pool == pool]


@served
@at_controller("jobs")
def find(broker: Broker, job_id: int | None, name: str | None) -> int:
    """The latest, or the latest of that name, when no id is given."""
    if job_id is not None:
        return Jobs(broker.database).job(job_id).id
    if found := listing.job_ids(broker, name=name, limit=1):
        return found[0]
    raise JobNotFoundError(f"There is no managed job{f' named {name!r}' * bool(name)}.")


@served
@at_controller("jobs")
def cancel(
    broker: Broker, job_ids: Sequence[int], task: str | None = None, grace: float | None = None
) -> list[int]:
    """Also frees machines that are held after a failure. Returns the jobs affected."""
    jobs, affected = Jobs(broker.database), []
    for job in map(jobs.job, job_ids):  # so that a mistake cancels none
        if job.replicas_of or job.workers_of:
            kind, command = ("service", "serve") if job.replicas_of else ("pool", "jobs pool")
            raise InputError(
                f"{job.id} is the {kind} {job.name}.",
                f"`skyhop {command} down {job.name}` ends it.",
            )
    members = [] if task else [m for each in job_ids for m in listing.members(broker, each)]
    for job_id in dict.fromkeys([*job_ids, *members]):
        runs = _chosen(jobs.runs(jobs.job(job_id).id), task)
        live = [
            r
            for r in runs
            if not r.status.is_terminal() or any(a.stage != "GONE" for a in r.attempts)
        ]
        with broker.database.transaction():
            for run in live:
                jobs.cancel(job_id, run.task_id, f"{broker.user} cancelled it.", grace)
        affected += [job_id] * bool(live)
    ensure_running(broker.home, broker.database)
    return affected


@served
@at_controller("jobs")
def wait(broker: Broker, job_id: int, seconds: float, task: str | None = None) -> JobView:
    """Until it has ended, or the time is up."""
    deadline, pause = time.monotonic() + seconds, _TICK_SECONDS
    jobs = Jobs(broker.database)
    while time.monotonic() < deadline:
        broker.reporter.heed()
        is_closed = task or not listing.is_open(broker, job_id)
        if is_closed and all(run.status.is_terminal() for run in _chosen(jobs.runs(job_id), task)):
            break
        ensure_running(broker.home, broker.database)
        time.sleep(pause)
        pause = min(pause * 1.1, 1)
    return listing.view(broker, job_id)


@served
@at_controller("jobs")
def events(broker: Broker, job_id: int) -> list[tuple[float, str]]:
    """What the controller did for the job, and what the clouds answered."""
    ensure_running(broker.home, broker.database)
    clusters = [a.cluster for run in Jobs(broker.database).runs(job_id) for a in run.attempts]
    own = broker.clusters.events(log_name(job_id))
    theirs = [
        e
        for name in clusters
        for e in broker.clusters.events(name)
        if not e[1].startswith("Asking")
    ]
    return sorted([*own, *theirs])


@served
@at_controller("jobs")
def logs(
    broker: Broker,
    job_id: int,
    task: str | None,
    write: Callable[[bytes], object],
    *,
    follow: bool,
    tail: int = 0,
) -> JobView:
    """Every attempt's output in order, from this machine's copy, one task after another."""
    from skyhop.jobs.reading import LogReader

    jobs = Jobs(broker.database)
    job = jobs.job(job_id)
    runs = _chosen(jobs.runs(job_id), task)
    reader = LogReader(broker, job, write)
    ensure_running(broker.home, broker.database)
    if follow and len(runs) > 1:
        broker.reporter.note(
            f"Its tasks' logs come in turn. `skyhop jobs logs {job_id}/N` has one."
        )
    for run in sorted(runs, key=lambda run: _depth(job.parents, run.template)):
        if len(runs) > 1:
            broker.reporter.note(f"Task {run.task_id}, {job.label(run)}:")
        reader.skip_to_tail(run, tail)
        checked = time.monotonic()
        while not reader.read(run := jobs.run(job_id, run.task_id)[0]) and follow:
            reader.report(run)
            broker.reporter.heed()
            time.sleep(_TICK_SECONDS)
            if time.monotonic() > checked + 1:
                checked = time.monotonic()
                ensure_running(broker.home, broker.database)
    if follow:
        reader.report(run)
    broker.reporter.rest()
    if follow and not (job.workers_of or job.replicas_of):
        # Or the user's next command could find it unfinished.
        return wait(broker, job_id, _CLOSING_SECONDS, task)
    return listing.view(broker, job_id)


def save_log(broker: Broker, job_id: int, task: str | None, below: str) -> str:
    """Returns the folder that holds `run.log` and `controller.log`."""
    folder = Path(below).expanduser() / "managed_jobs" / str(job_id)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "run.log").open("wb") as file:
        logs(broker, job_id, task, file.write, follow=False)
    (folder / "controller.log").write_text(
        "".join(f"{text}\n" for _, text in events(broker, job_id))
    )
    return str(folder)


def _group_root(broker: Broker, group: str) -> int:
    unfinished = listing.job_ids(broker, unfinished=True)
    named = listing.job_ids(broker, name=group, unfinished=True)
    found = [each for each in unfinished if str(each) == group] or named
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} unfinished job{'s are' if found else ' is'} called {group!r}.",
            "Give --job-group an id from `skyhop jobs queue`.",
        )
    job = Jobs(broker.database).job(found[0])
    broker.require_own(f"Managed job {job.id}", job.owner)
    return job.member_of or job.id


def _depth(parents: Sequence[Sequence[int]], template: int) -> int:
    level, depth = {template}, 0
    while level := {parent for each in level for parent in parents[each]}:
        depth += 1
    return depth


def _chosen(runs: list[Run], task: str | None) -> list[Run]:
    chosen = [run for run in runs if task in (None, run.name, str(run.task_id))]
    if not chosen:
        raise InputError(f"The job has no task {task!r}.", "`skyhop jobs queue -v` lists them.")
    return chosen
