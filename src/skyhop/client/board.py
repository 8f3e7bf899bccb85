"""Managed jobs a page at a time, at a cost that grows neither with the record nor with a sweep."""

import math
from collections import Counter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from skyhop.base.errors import JobNotFoundError
from skyhop.client.remote.routing import at_controller
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.controller.process import ensure_running
from skyhop.jobs import listing
from skyhop.jobs.listing import JobView, RunView
from skyhop.jobs.records import Job, Jobs, Status

LARGEST_PAGE = 200
_PLAIN = "COALESCE(workers_of, replicas_of) IS NULL"
_FAILED = ", ".join(f"'{status.value}'" for status in Status if status.is_failed())
_CONDITIONS = {
    "all": "1 = 1",
    "unfinished": "ended_at IS NULL",
    "ended": "COALESCE(ended_at, 0) > 0",
    "failed": f"id IN (SELECT job FROM runs WHERE status IN ({_FAILED}))",
}


class Row(Struct, frozen=True):
    job: JobView
    """Of a large sweep, it has only some of the runs, and counts only their recoveries."""
    counts: dict[str, int]
    """Of all its runs, by status."""


class RowPage(Struct, frozen=True):
    items: list[Row]
    next: int | None
    unfinished: int


class Vertex(Struct, frozen=True):
    name: str
    parents: tuple[int, ...]
    first_task: int
    counts: dict[str, int]


class Waiting(Struct, frozen=True):
    """An attempt's time without a script running, which may be all of it."""

    task_id: int
    start_at: float
    end_at: float | None


class Detail(Struct, frozen=True):
    job: JobView
    """Without its runs."""
    counts: dict[str, int]
    graph: list[Vertex]
    is_group: bool
    runs: list[RunView]
    waits: list[Waiting]


@served
@at_controller("jobs")
def jobs(
    broker: Broker,
    *,
    show: Literal["all", "unfinished", "ended", "failed"] = "all",
    search: str = "",
    after: int | None = None,
    limit: int = 25,
) -> RowPage:
    """Newest first. `after` is the last page's `next`, and `search` a part of a name, or a whole id
    or owner."""
    ensure_running(broker.home, broker.database)
    run, limit = broker.database.run, _bounded(limit)
    listed, whose = broker.listed()
    conditions = [_PLAIN, listed, _CONDITIONS[show]]
    values: list[object] = [*whose]
    if after is not None:
        conditions.append("id < ?")
        values.append(max(0, min(after, 2**31 - 1)))
    if search:
        part = search.lower().replace("!", "!!").replace("%", "!%").replace("_", "!_")
        # Each part reads only an index, and not every job's whole row.
        conditions.append(
            "id IN (SELECT id FROM jobs WHERE LOWER(name) LIKE ? ESCAPE '!' "
            "UNION ALL SELECT id FROM jobs WHERE owner = ? "
            "UNION ALL SELECT id FROM jobs WHERE id = ?)"
        )
        values += [f"%{part[:200]}%", search, int(search[:9]) if search.isdecimal() else 0]
    where = " AND ".join(conditions)
    found = run(f"SELECT id FROM jobs WHERE {where} ORDER BY id DESC LIMIT ?", *values, limit + 1)
    ((unfinished,),) = run(
        f"SELECT COUNT(*) FROM jobs WHERE {_PLAIN} AND {listed} AND ended_at IS NULL", *whose
    )
    records = Jobs(broker.database)
    rows = [_row(broker, records.job(job_id)) for (job_id,) in found[:limit]]
    return RowPage(rows, rows[-1].job.job_id if len(found) > limit else None, unfinished)


@served
@at_controller("jobs")
def job(broker: Broker, job_id: int, *, first_task: int = 0, limit: int = 25) -> Detail:
    """With its graph, and a page of its runs."""
    ensure_running(broker.home, broker.database)
    records = Jobs(broker.database)
    found = records.job(job_id)
    row = _row(broker, found)
    runs = records.some_runs(job_id, max(0, min(first_task, 2**30)), _bounded(limit))
    costs = listing.costs_by_cluster(broker, found)
    return Detail(
        replace(row.job, tasks=[]),
        row.counts,
        _graph(broker, found, sum(row.counts.values())),
        found.is_group,
        [listing.run_view(found, run, costs) for run in runs],
        [
            Waiting(run.task_id, attempt.began_at, attempt.start_at or attempt.end_at)
            for run in runs
            for attempt in run.attempts[-LARGEST_PAGE:]
        ],
    )


def _bounded(limit: int) -> int:
    return max(1, min(limit, LARGEST_PAGE))


def _row(broker: Broker, job: Job) -> Row:
    records = Jobs(broker.database)
    runs = records.some_runs(job.id, 0, LARGEST_PAGE)
    if not runs:
        raise JobNotFoundError(f"{job.id} has had no run.", "`skyhop jobs queue` lists the jobs.")
    counts = dict(Counter(run.status.value for run in runs))
    if len(runs) == LARGEST_PAGE:
        groups = broker.database.run(
            "SELECT status, COUNT(*), MIN(task) FROM runs WHERE job = ? GROUP BY status", job.id
        )
        counts = {status: count for status, count, _ in groups}
        # One of each status decides the job's, unless only some of its tasks count.
        runs += [records.run(job.id, task)[0] for _, _, task in groups if task >= LARGEST_PAGE]
        runs = records.runs(job.id) if job.header.primary_tasks else runs
    view = listing.view_of(broker, job, runs, counts)
    if view.end_at and len(runs) < sum(counts.values()):
        ((end,),) = broker.database.run("SELECT ended_at FROM jobs WHERE id = ?", job.id)
        view = replace(view, end_at=end or view.end_at)
    return Row(replace(view, tasks=view.tasks[:1]), counts)


def _graph(broker: Broker, job: Job, total: int) -> list[Vertex]:
    """A task's runs are numbered in a row, one for each of its combinations and copies."""
    sizes = [math.prod(map(len, task.matrix.values())) for task in job.tasks]
    vertices, first = [], 0
    for parents, size in zip(job.parents, sizes, strict=True):
        after = first + size * total // sum(sizes)
        counts = broker.database.run(
            "SELECT status, COUNT(*) FROM runs WHERE job = ? AND task >= ? AND task < ? "
            "GROUP BY status",
            *(job.id, first, after),
        )
        name = Jobs(broker.database).some_runs(job.id, first, 1)[0].name
        vertices.append(Vertex(name, parents, first, dict(counts)))
        first = after
    return vertices
