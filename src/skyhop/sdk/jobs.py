"""The calls of `skyhop.jobs`."""

import contextlib
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, TextIO

from msgspec.structs import asdict

from skyhop.base.errors import InputError, ResourcesUnavailableError
from skyhop.client import jobs, tasks
from skyhop.client.opening import open_broker
from skyhop.exceptions import JobExitCode
from skyhop.jobs.records import ManagedJobStatus as ManagedJobStatus
from skyhop.sdk.admission import admit
from skyhop.sdk.gaps import refuse
from skyhop.sdk.results import Record
from skyhop.sdk.streams import as_text, pieces
from skyhop.sdk.task import Dag, Task, source_of


def launch(
    task: Task | Dag,
    name: str | None = None,
    pool: str | None = None,
    num_jobs: int | None = None,
    job_group: int | str | None = None,
) -> tuple[list[int], None]:
    """Returns at once, with the job's id in a list, and None for SkyPilot's controller."""
    if isinstance(task, Dag) and not task.tasks:
        raise InputError("The Dag has no tasks.", "Make them inside its `with` block.")
    with open_broker() as broker:
        found = tasks.complete(admit(broker, source_of(task), tasks.Request("jobs.launch")))
        planned = None
        # A single task that fits nowhere becomes a job that fails its prechecks, with the reasons.
        with contextlib.suppress(*[ResourcesUnavailableError] * (len(found.tasks) == 1)):
            planned = None if pool else jobs.plan(broker, found, num_jobs or 1)
        group = None if job_group is None else str(job_group)
        return [jobs.launch(broker, found, name, num_jobs or 1, planned, pool, group)], None


def queue(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    version: int = 1,
) -> Any:
    """A record for each run of each job. Version 2 gives all that `queue_v2` does."""
    if version not in (1, 2):
        raise InputError(f"version can't be {version!r}.", "Give 1 or 2.")
    found = queue_v2(refresh, skip_finished, all_users, job_ids)
    return found if version == 2 else found[0]


def queue_v2(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    limit: int | None = None,
    fields: Sequence[str] | None = None,
    sort_by: str | None = None,
    sort_order: str | None = None,
    statuses: Sequence[str] | None = None,
    submitted_after: float | None = None,
    submitted_before: float | None = None,
    infra_match: str | None = None,
    name_match: str | None = None,
) -> tuple[list[Record], int, dict[str, int], int]:
    """The records, their number, how many have each status, and their number again."""
    if sort_order not in (None, "asc", "desc"):
        raise InputError(f"sort_order can't be {sort_order!r}.", "Give 'asc' or 'desc'.")
    is_sorted = bool(sort_by or sort_order)
    words = tuple(getattr(each, "value", each) for each in statuses or ())
    wanted = jobs.JobFilter(statuses=words, infra=infra_match or "", name_part=name_match or "")
    with open_broker(all_users=all_users) as broker:
        if refresh:
            jobs.wake_controller(broker)
        views = jobs.queue(
            broker,
            job_ids or (),
            limit=None if is_sorted else limit,
            wanted=wanted,
            unfinished=skip_finished,
            since=submitted_after or 0,
            until=submitted_before,
        )
    records = [
        Record(
            asdict(view) | asdict(run),
            job_name=view.name,
            failure_reason=run.reason if run.status.is_failed() else None,
        )
        for view in views
        for run in view.tasks
    ]
    if is_sorted:
        records = _sorted(records, sort_by or "job_id", sort_order != "asc", limit)
    counts = Counter(record.status.value for record in records)
    return records, len(records), dict(counts), len(records)


def cancel(
    name: str | None = None,
    job_ids: Sequence[int] | None = None,
    all: bool = False,
    all_users: bool = False,
    pool: str | None = None,
    graceful: bool = False,
    graceful_timeout: float | None = None,
    task: str | int | None = None,
) -> None:
    """Returns once it is asked for. `wait` sees it through."""
    if sum(map(bool, (name, job_ids, pool, all or all_users))) != 1:
        raise InputError("Give name, job_ids, pool or all: one of them.")
    with open_broker(all_users=all_users) as broker:
        chosen = job_ids or jobs.in_progress(broker, pool, name)
        jobs.cancel(broker, chosen, _task(task), tasks.grace(graceful, graceful_timeout))


def wait(
    name: str | None = None,
    job_id: int | None = None,
    timeout: float | None = None,
    poll_interval: float = 15,
    task: str | int | None = None,
) -> JobExitCode:
    with open_broker() as broker:
        job_id = jobs.find(broker, job_id, name)
        view = jobs.wait(broker, job_id, math.inf if timeout is None else timeout, _task(task))
    status = view.of_task(_task(task)).status
    if not status.is_terminal():
        raise TimeoutError(f"Managed job {job_id} is still {status.value} after {timeout} s.")
    return JobExitCode(status.outcome_code)


def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: None = None,
    output_stream: TextIO | None = None,
    task: str | int | None = None,
    *,
    preload_content: bool = True,
) -> Any:
    """Returns a JobExitCode, or without `preload_content`, the log's pieces as they arrive."""
    refuse(tail_offset=tail_offset)
    if not preload_content:
        return pieces(
            lambda to: tail_logs(
                name, job_id, follow, controller, refresh, tail, output_stream=to, task=task
            )
        )
    with open_broker() as broker, as_text(output_stream) as write:
        if refresh:
            jobs.wake_controller(broker)
        job_id = jobs.find(broker, job_id, name)
        if controller:
            write("".join(f"{text}\n" for _, text in jobs.events(broker, job_id)).encode())
            return JobExitCode.SUCCEEDED
        view = jobs.logs(broker, job_id, _task(task), write, follow=follow, tail=tail or 0)
    status = view.of_task(_task(task)).status
    return JobExitCode(status.outcome_code if status.is_terminal() else 0)


def download_logs(
    name: str | None = None,
    job_id: int | None = None,
    refresh: bool = False,
    controller: bool = False,
    local_dir: str = "~/sky_logs",
) -> dict[int, str]:
    """From the job's id to the folder that holds its `run.log` and `controller.log`."""
    with open_broker() as broker:
        if refresh:
            jobs.wake_controller(broker)
        job_id = jobs.find(broker, job_id, name)
        return {job_id: jobs.save_log(broker, job_id, None, local_dir)}


def _sorted(records: list[Record], key: str, descending: bool, limit: int | None) -> list[Record]:
    """The limit counts jobs, as it does without an order."""
    if records and not isinstance(records[0].get(key, ()), str | int | float | None):
        raise InputError(f"Jobs can't be sorted by {key!r}.", "Try job_id, name or submitted_at.")
    records.sort(key=lambda each: (each[key] is not None, each[key]), reverse=descending)
    kept = set(list(dict.fromkeys(each.job_id for each in records))[:limit])
    return [each for each in records if each.job_id in kept]


def _task(task: str | int | None) -> str | None:
    return None if task is None else str(task)
