"""What is on record of managed jobs.

A job is a graph of runs: one for a plain task, several for a pipeline, group or sweep. A run makes
attempts, each on a cluster of its own.
"""

import enum
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from skyhop.base import wording
from skyhop.base.errors import JobNotFoundError
from skyhop.clusters.ledger import Purse
from skyhop.providers.values import Placement
from skyhop.spec.task import Header, Task
from skyhop.state.agenda import Agenda, Item
from skyhop.state.database import Database
from skyhop.state.notes import Notes

SURVEY = Item("survey", "")


class ManagedJobStatus(str, enum.Enum):
    PENDING = "PENDING"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    RECOVERING = "RECOVERING"
    WINDING_DOWN = "WINDING_DOWN"
    CANCELLING = "CANCELLING"
    SUCCEEDED = "SUCCEEDED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_PRECHECKS = "FAILED_PRECHECKS"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    FAILED_CONTROLLER = "FAILED_CONTROLLER"

    def is_failed(self) -> bool:
        return self.value.startswith("FAILED")

    def is_terminal(self) -> bool:
        return self.is_failed() or self.value in ("SUCCEEDED", "CANCELLED")

    @property
    def outcome_code(self) -> int:
        """SkyPilot's exit status for a command that follows the job."""
        return {"SUCCEEDED": 0, "CANCELLED": 103}.get(self.value, 100 if self.is_failed() else 101)


Status = ManagedJobStatus


class Stage(str, enum.Enum):
    PROVISIONING = "PROVISIONING"
    READY = "READY"
    SUBMITTING = "SUBMITTING"
    """The script may be running, so from here on only proof ends the attempt."""
    RUNNING = "RUNNING"
    WAKING = "WAKING"
    """It stopped itself while no controller watched, and is being started to give its result."""
    LEAVING = "LEAVING"
    """It still runs, while a replacement, or a cheaper machine, is being fetched."""
    OVER = "OVER"
    GONE = "GONE"


class Attempt(Struct, kw_only=True, omit_defaults=True):
    cluster: str
    token: str
    began_at: float
    stage: Stage = Stage.PROVISIONING
    tries: tuple[Placement, ...] = ()
    """The only places to ask, once each, where a deadline has chosen them."""
    last_try_at: float | None = None
    """None of those may be asked later."""
    tried_at: float | None = None
    """When the latest of those was asked."""
    is_borrowed: bool = False
    """Its cluster is a pool's worker, which outlives it."""
    is_set_up: bool = False
    script_seconds: float | None = None
    cloud: str = ""
    region: str = ""
    zone: str | None = None
    machine: str = ""
    kind: str = ""
    """Machines of one kind are taken to be equally fast."""
    per_hour: float = 0
    use_spot: bool = False
    ends_itself: bool = False
    """Its idle timer deletes it, so that its absence may mean that it finished."""
    job_id: int | None = None
    """In its cluster's queue."""
    listens: tuple[str, int] | None = None
    """A replica's host, by its own name, and its port there."""
    start_at: float | None = None
    seen_at: float | None = None
    """When it was last known to be unfinished."""
    leave_by: float | None = None
    end_at: float | None = None
    reason: str = ""
    duds: int = 0
    """Machines that came up for it, and never got ready."""
    failed_fetches: int = 0
    """Of its outputs."""
    is_past_limit: bool = False
    """Its budget's time had come when it was started again for its result."""
    is_silent: bool = False
    """None of its processes is left, so the next attempt need not wait for its deletion."""

    @property
    def changeover_from(self) -> float:
        return self.tried_at or self.began_at


class Run(Struct, kw_only=True, omit_defaults=True):
    job_id: int
    task_id: int
    template: int
    """Which of the job's tasks it runs."""
    name: str
    envs: Mapping[str, str] = {}
    priority: int = 0
    tries: tuple[Placement, ...] = ()
    """The only places that a replica asks, where its service has chosen them."""
    status: Status = Status.PENDING
    outcome: Status | None = None
    """Known before its machines have gone, and then its status."""
    reason: str = ""
    exit_code: int | None = None
    attempts: list[Attempt] = []
    recoveries: int = 0
    restarts: int = 0
    refused_at: dict[str, float] = {}
    end_at: float | None = None

    @property
    def item(self) -> Item:
        return run_item(self.job_id, self.task_id)

    def seconds_run(self, now: float) -> float:
        return sum((a.end_at or now) - a.start_at for a in self.attempts if a.start_at)


class Job(Struct, frozen=True, kw_only=True):
    name: str
    owner: str
    workspace: str
    submitted_at: float
    folder: str
    """Below `jobs/` in the home: its snapshot, logs and outputs."""
    header: Header
    tasks: tuple[Task, ...]
    """Their files are the snapshot's, and their secrets are sealed apart."""
    parents: tuple[tuple[int, ...], ...]
    config: str
    """The file below `jobs/configs/` that holds the settings of its submission."""
    budget: float | None = None
    places: tuple[Placement, ...] = ()
    """What the plan for the whole graph gave each task."""
    pool: str | None = None
    """The pool whose workers it runs on."""
    workers_of: str | None = None
    """The pool whose workers its runs are. Each `pool apply` makes such a job."""
    replicas_of: str | None = None
    """The service whose replicas its runs are. Each update that changes them makes such a job."""
    purse_id: str | None = None
    """Where several jobs share one budget."""
    member_of: int | None = None
    """The job that it is shown under, and cancelled with."""
    is_blue_green: bool = False
    """Earlier versions of its pool keep all their workers until all of its own are ready."""
    shuns_this_machine: bool = False
    """A cloud was enabled at its submission, so the last resort is none for it."""
    estimates: str | None = None
    """The task under which its runs' times are kept, if it is a benchmark."""
    id: int = 0

    @property
    def purse(self) -> Purse:
        return Purse(self.purse_id or log_name(self.id), self.budget)

    def label(self, run: Run) -> str:
        """With what tells it from the rest of its sweep."""
        varied = (f"{name}={run.envs.get(name)}" for name in self.tasks[run.template].matrix)
        return wording.one_line(" ".join([run.name, *varied]), 200)

    @property
    def is_group(self) -> bool:
        return self.header.execution == "parallel" and not (any(self.parents) or self.estimates)


def job_item(job_id: int) -> Item:
    return Item("job", str(job_id))


def run_item(job_id: int, task_id: int) -> Item:
    return Item("run", f"{job_id}/{task_id}")


def service_item(name: str) -> Item:
    return Item("service", name)


def pool_wish(pool: str) -> str:
    """What a run that waits for one of its workers is short of."""
    return f"pool {pool}"


def log_name(job_id: int) -> str:
    """Its name among the events, which no cluster can have."""
    return f"managed job {job_id}"


_JOB, _RUN = msgspec.json.Decoder(Job), msgspec.json.Decoder(Run)


class Jobs:
    """A run's body is written only by the step that holds it. Others write its columns."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.agenda = Agenda(database)

    def add(self, job: Job, runs: list[Run], sealed_secrets: str | None) -> int:
        run = self.database.run
        with self.database.transaction():
            job_id: int = run("SELECT COALESCE(MAX(id), 0) + 1 FROM jobs")[0][0]
            body = _encode(msgspec.structs.replace(job, id=job_id))
            run(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?)",
                *(
                    job_id,
                    job.name,
                    job.owner,
                    job.workspace,
                    job.submitted_at,
                    sealed_secrets,
                    job.workers_of,
                    job.replicas_of,
                    job.member_of,
                    body,
                ),
            )
            for each in runs:
                each.job_id = job_id
                self.add_run(each)
            self.agenda.wake(job_item(job_id), max((each.priority for each in runs), default=0))
        return job_id

    def replace(self, job: Job) -> None:
        self.database.run("UPDATE jobs SET body = ? WHERE id = ?", _encode(job), job.id)

    def add_run(self, run: Run) -> None:
        self.database.run(
            "INSERT INTO runs (job, task, status, priority, body) VALUES (?, ?, ?, ?, ?)",
            *(run.job_id, run.task_id, run.status.value, run.priority, _encode(run)),
        )

    def job(self, job_id: int) -> Job:
        rows = self.database.run("SELECT body FROM jobs WHERE id = ?", min(job_id, 2**62))
        if not rows:
            raise JobNotFoundError(
                f"There is no managed job {job_id}.", "`skyhop jobs queue` lists them."
            )
        return _JOB.decode(rows[0][0])

    def run(self, job_id: int, task_id: int) -> tuple[Run, bool, str | None]:
        """With whether it has been admitted, and why it was cancelled if it was."""
        ((body, admitted, cancelled),) = self.database.run(
            "SELECT body, admitted, cancelled FROM runs WHERE job = ? AND task = ?", job_id, task_id
        )
        return _RUN.decode(body), bool(admitted), cancelled

    def runs(self, job_id: int) -> list[Run]:
        rows = self.database.run("SELECT body FROM runs WHERE job = ? ORDER BY task", job_id)
        return [_RUN.decode(row[0]) for row in rows]

    def has_run(self, job_id: int) -> bool:
        """Whether any of its runs is running, or has succeeded."""
        sql = "SELECT 1 FROM runs WHERE job = ? AND status IN ('RUNNING', 'SUCCEEDED') LIMIT 1"
        return bool(self.database.run(sql, job_id))

    def may_write_to(self, path_part: str) -> bool:
        """Whether outputs may yet come there. Runs deliver before they end; jobs close later."""
        ended = [status.value for status in Status if status.is_terminal()]
        slots = ", ".join("?" * len(ended))
        return bool(
            self.database.run(
                "SELECT 1 FROM jobs WHERE ended_at IS NULL AND body LIKE ? AND EXISTS ("
                f"SELECT 1 FROM runs WHERE job = id AND status NOT IN ({slots})) LIMIT 1",
                *(f"%{path_part}%", *ended),
            )
        )

    def some_runs(self, job_id: int, first_task: int, most: int) -> list[Run]:
        rows = self.database.run(
            "SELECT body FROM runs WHERE job = ? AND task >= ? ORDER BY task LIMIT ?",
            *(job_id, first_task, most),
        )
        return [_RUN.decode(row[0]) for row in rows]

    def save(self, run: Run) -> None:
        self.database.run(
            "UPDATE runs SET status = ?, outcome = ?, body = ? WHERE job = ? AND task = ?",
            *(run.status.value, run.outcome and run.outcome.value, _encode(run)),
            *(run.job_id, run.task_id),
        )

    def admit(self, job_id: int, task_id: int, priority: int) -> None:
        with self.database.transaction():
            self.database.run(
                "UPDATE runs SET admitted = 1 WHERE job = ? AND task = ?", job_id, task_id
            )
            self.agenda.wake(run_item(job_id, task_id), priority)

    def cancel(self, job_id: int, task_id: int, reason: str, grace: float | None = None) -> None:
        with self.database.transaction():
            if grace is not None:
                Notes(lambda: self.database).write(f"{log_name(job_id)}/{task_id}", "grace", grace)
            self.database.run(
                "UPDATE runs SET cancelled = ? WHERE job = ? AND task = ? AND cancelled IS NULL",
                *(reason, job_id, task_id),
            )
            self.agenda.wake(run_item(job_id, task_id))

    def grace_of(self, run: Run) -> float | None:
        """The seconds that it has from TERM to its end, where its cancellation gave any."""
        notes = Notes(lambda: self.database).read(f"{log_name(run.job_id)}/{run.task_id}")
        return notes.get("grace")

    def set_short_of(self, run: Run, machine: str | None) -> None:
        self.database.run(
            "UPDATE runs SET short_of = ? WHERE job = ? AND task = ?",
            machine,
            run.job_id,
            run.task_id,
        )

    def ahead_in_line(self, run: Run, machine: str) -> int | None:
        """A job of higher priority that is waiting for the same machine."""
        rows = self.database.run(
            "SELECT job FROM runs WHERE short_of = ? AND priority > ? LIMIT 1",
            machine,
            run.priority,
        )
        return int(rows[0][0]) if rows else None

    def wake_the_waiting(self, most: int, short_of: str | None = None) -> None:
        rows = self.database.run(
            "SELECT job, task FROM runs WHERE short_of = COALESCE(?, short_of) "
            "ORDER BY priority DESC, job, task LIMIT ?",
            short_of,
            most,
        )
        for row in rows:
            self.agenda.wake(run_item(*row))


def _encode(value: Any) -> str:
    return msgspec.json.encode(value).decode()
