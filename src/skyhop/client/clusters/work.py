"""Operations on a running cluster's jobs, logs, files and shells."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from skyhop.base.errors import ClusterNotUpError, JobNotFoundError
from skyhop.client.served import served
from skyhop.clusters.broker import Broker

if TYPE_CHECKING:
    from skyhop.clusters.jobs import Job

Write = Callable[[bytes], object]


@served
def queue(
    broker: Broker, name: str, *, unfinished: bool = False, job_ids: Sequence[int] | None = None
) -> "list[Job]":
    """The cluster's jobs."""
    from skyhop.clusters import jobs, running

    with running.reach(broker, name) as (_, links):
        records = links[0].call("queue", unfinished=unfinished, job_ids=job_ids)
    return [jobs.as_job(record) for record in records]


def job(broker: Broker, name: str, job_id: int | None) -> "Job":
    """The latest, when no id is given."""
    found = queue(broker, name, job_ids=None if job_id is None else [job_id])
    if not found:
        raise JobNotFoundError(f"{name} has no {'jobs' if job_id is None else f'job {job_id}'}.")
    return found[0]


def latest_running(broker: Broker, name: str) -> list[int]:
    """What a bare cancel means: one id, or none."""
    return [job.job_id for job in queue(broker, name, unfinished=True) if job.start_at][:1]


@served
def logs(
    broker: Broker,
    name: str,
    job_id: int | None,
    write: Write,
    *,
    follow: bool,
    tail: int = 0,
    fetch_outputs: bool = True,
) -> "Job":
    """Once the job has ended, this also fetches its declared outputs."""
    is_begun = bool(broker.reporter.bookmarks)

    def noting(data: bytes) -> None:
        nonlocal is_begun
        is_begun = True
        write(data)

    try:
        return _logs_from_head(broker, name, job_id, noting, follow, tail, fetch_outputs)
    except ClusterNotUpError:
        from skyhop.clusters.remains import read_log

        if not is_begun and (job := read_log(broker, name, job_id, write, tail)):
            return job
        raise


def _logs_from_head(
    broker: Broker,
    name: str,
    job_id: int | None,
    write: Write,
    follow: bool,
    tail: int,
    fetch: bool,
) -> "Job":
    from skyhop.clusters import jobs, running

    with running.reach(broker, name) as (cluster, links):
        job = jobs.read_log(
            broker,
            links[0],
            job_id,
            write,
            follow=follow,
            tail=tail,
            while_cut_off=lambda: running.require_still_there(broker, name),
        )
        broker.timelines.note_job(name, job)
        if follow and fetch and cluster.outputs:
            from skyhop.clusters.files import collect_outputs

            with running.attended(broker, cluster):
                collect_outputs(broker, cluster, job.job_id)
    return job


def save_log(broker: Broker, name: str, job_id: int | None, folder: Path) -> Path:
    found = job(broker, name, job_id)
    submitted = time.strftime("%Y%m%d-%H%M%S", time.localtime(found.submitted_at))
    path = folder / name / f"{found.job_id}-{submitted}" / "run.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        logs(broker, name, found.job_id, file.write, follow=False)
    return path


@served
def collect_outputs(broker: Broker, name: str) -> list[int]:
    """Fetches the declared outputs of the finished jobs, and returns which those were."""
    from skyhop.clusters import files, running

    with running.reach(broker, name) as (cluster, _), running.attended(broker, cluster):
        return files.collect_outputs(broker, cluster)


@served
def node_log(
    broker: Broker, name: str, node: int, log: int | str, write: Write, *, tail: int = 0
) -> None:
    """One node's own output, unlabelled: of a job, or of the hooks of an event."""
    from skyhop.clusters import running

    with running.reach(broker, name) as (cluster, _):
        job = log if isinstance(log, int) else f"hook-{log}"
        link = running.node_link(broker, cluster, node)
        for _, data in link.stream("node_log", job=job, tail=tail):
            write(data)


@served
def cancel(
    broker: Broker, name: str, job_ids: Sequence[int] | None, *, grace: float | None = None
) -> list[int]:
    """Every unfinished job, when no ids are given. Returns those that it ended."""
    from skyhop.agent.processes import GRACE_SECONDS
    from skyhop.clusters import running

    with running.reach(broker, name) as (_, links):
        broker.reporter.working("Cancelling")
        reason, grace = (
            f"{broker.user} cancelled it.",
            GRACE_SECONDS if grace is None else grace,
        )
        cancelled: list[int] = links[0].call("cancel", job_ids=job_ids, reason=reason, grace=grace)
    return cancelled


def download(broker: Broker, name: str, source: str, destination: str, *, node: int = 0) -> str:
    """Into `destination` if that is a folder, and otherwise as it. Returns where it landed."""
    from skyhop.clusters import files, running
    from skyhop.spec.mounts import node_path

    remote, local = node_path(source), os.path.abspath(os.path.expanduser(destination))
    if os.path.isdir(local) or destination.endswith("/"):
        local = os.path.join(local, os.path.basename(remote).replace("~", name))
    if broker.login:
        from skyhop.client.http.fetching import fetch

        fetch(
            broker,
            "clusters/read",
            {"name": name, "source": remote, "node": node},
            remote,
            local,
        )
        return local
    with running.reach(broker, name) as (cluster, _), running.attended(broker, cluster):
        files.download(running.node_link(broker, cluster, node), remote, local, broker.reporter)
    return local


@served
def read(broker: Broker, name: str, source: str, write: Write, node: int = 0) -> None:
    """A file or folder of a node, as a JSON line before each of its pieces."""
    from skyhop.clusters import running
    from skyhop.team.pieces import pack

    with running.reach(broker, name) as (cluster, _), running.attended(broker, cluster):
        pack(running.node_link(broker, cluster, node).stream("get", source=source), write)


@served
def login_names(broker: Broker, name: str) -> list[str | None]:
    """As whom `ssh` logs in to each node, where it can."""
    from skyhop.clusters import running

    with running.reach(broker, name) as (_, links):
        settings = [link.transport.ssh_settings() for link in links]
    return [each["user"][0] if each else None for each in settings]


def shell_command(
    broker: Broker, name: str, command: str, *, node: int, terminal: bool
) -> list[str]:
    if broker.login:
        from skyhop.client.http.aliases import shell_argv

        return shell_argv(name, node, "terminal" if terminal else "pipes", command)
    from skyhop.clusters import running
    from skyhop.transport.bundle import shell_script

    with running.reach(broker, name) as (cluster, _):
        link = running.node_link(broker, cluster, node)
        link.call("condition")  # a clear error now, rather than a shell's later
        return link.transport.argv(shell_script(link.node_id, command), terminal=terminal)
