"""`skyhop jobs`: managed jobs, which the controller recovers from preemption."""

import os
import re
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from skyhop.base import wording
from skyhop.base.errors import BudgetError, ResourcesUnavailableError
from skyhop.cli import entry, options, terminal
from skyhop.cli.cluster_jobs import exit_code, follow_and_tail
from skyhop.cli.dashboard import dashboard
from skyhop.cli.job_plans import show_plan
from skyhop.cli.pools import pool as pool_commands

if TYPE_CHECKING:
    from skyhop.clusters.broker import Broker
    from skyhop.jobs.listing import JobView, RunView
    from skyhop.jobs.planning import JobPlan
    from skyhop.spec.task import TaskFile

_ID = r"([0-9]{1,18})(?:/(.+))?"
_name = click.option("-n", "--name", help="The job's name, in place of its id.")
_refresh = click.option("-r", "--refresh", is_flag=True, help="Start a stopped controller's node.")


@click.group(cls=options.Advising, advice=dict.fromkeys(["status", "ls", "list"], "Use `queue`."))
def jobs() -> None:
    """Run jobs that survive preemption, and give their machines back."""


@jobs.command(cls=entry.TakesACommand)
@entry.argument
@entry.task_flags
@click.option("-d", "--detach-run", is_flag=True, help="Return once the job is submitted.")
@click.option("--job-recovery", metavar="STRATEGY", help="EAGER_NEXT_REGION or FAILOVER.")
@click.option("--num-jobs", type=click.IntRange(1), default=1, metavar="N", help="Run N copies.")
@click.option("--matrix", multiple=True, metavar="NAME=A,B", help="Run every combination.")
@click.option("--max-concurrent", metavar="N", help="The most runs at once.")
@click.option("--deadline", metavar="TIME", help="End within this time, on spot while it can.")
@click.option("--hold-on-failure", metavar="TIME", help="Keep a failed job's machines this long.")
@click.option("--dryrun", is_flag=True, help="Show the plan, and stop there.")
@click.option("-c", "--cluster", multiple=True, callback=entry.one_cluster, hidden=True)
@click.option("-p", "--pool", help="Run on this pool's warm workers.")
@click.option("--job-group", metavar="JOB", help="Show it under that job, and cancel it with it.")
@options.ignored("--no-job-group")
@click.option("--async/--no-async", "background", hidden=True)
@exit_code
@options.workspace
@options.yes
def launch(num_jobs: int, dryrun: bool, yes: bool, **flags: Any) -> None:
    """Submit a task, a sweep, or a file of several tasks."""
    from skyhop.client import jobs, tasks
    from skyhop.client.remote.routing import has_node

    broker, name = options.broker(), flags["name"] or flags["cluster"]
    request = tasks.Request("jobs.launch", dryrun=dryrun)
    found = tasks.complete(entry.load(broker, flags["entry"], flags | {"name": None}, request))
    planned, pool = None, flags["pool"]
    try:
        if not pool:
            planned = jobs.plan(broker, found, num_jobs)
            _warn_of_earlier_results(broker, found, planned)
            show_plan(planned, dryrun, yes)
    except (ResourcesUnavailableError, BudgetError) as error:
        # A script gets a job, which fails its prechecks with these reasons.
        if dryrun or not yes or isinstance(error, BudgetError) or len(found.tasks) > 1:
            raise
    if dryrun:
        return
    job_id = jobs.launch(broker, found, name, num_jobs, planned, pool, flags["job_group"])
    where = "runs on this machine, so nothing is recovered while that sleeps"
    if broker.login:
        where = "runs on the server, so this machine may sleep"
    elif has_node(broker, "jobs"):
        where = "has a node of its own, so this machine may sleep"
    terminal.say(f"Managed job {job_id} submitted. Its controller {where}.")
    if (flags["detach_run"] or flags["background"]) and (planned or pool):
        terminal.say(f"`skyhop jobs logs {job_id}` follows it.")
    else:
        _follow(broker, job_id, None, True, 0, flags["exit_code"])


def _warn_of_earlier_results(broker: "Broker", found: "TaskFile", planned: "JobPlan") -> None:
    for task, plan in zip(found.tasks, planned.tasks, strict=True):
        for path in (each.local for each in task.outputs if plan.runs > 1):
            if os.path.lexists(path):
                broker.reporter.warn(
                    f"{path} exists, and the runs write over {path}/0 and so on. Move it first."
                )


@jobs.command()
@click.argument("job_ids", nargs=-1, type=int)
@click.option("-l", "--limit", type=click.IntRange(1), default=50, help="[default: 50]")
@click.option("-a", "--all", "everything", is_flag=True, help="Every job, not only the latest.")
@click.option("--skip-finished", is_flag=True, help="Only jobs that have not ended.")
@click.option("-s", "--status", "statuses", multiple=True, help="Only jobs with this status.")
@options.seconds("--since", help="Only jobs submitted in this time.")
@click.option("--after", type=click.DateTime(), help="Only jobs submitted after this.")
@click.option("--before", type=click.DateTime(), help="Only jobs submitted before this.")
@click.option("--infra", help="Only jobs that last ran there.")
@click.option("-v", "--verbose", is_flag=True, help="A line for each run, of sweeps too.")
@_refresh
@options.with_others
@options.output
def queue(job_ids: tuple[int, ...], output: str, **flags: Any) -> None:
    """List managed jobs, the latest first."""
    from skyhop.client import jobs
    from skyhop.jobs.records import Status

    choice = click.Choice([status.value for status in Status], case_sensitive=False)
    statuses = {choice(word) for given in flags["statuses"] for word in given.split(",")}
    wanted = jobs.JobFilter(statuses=tuple(statuses), infra=(flags["infra"] or "").strip("/"))
    broker = options.broker()
    if flags["refresh"]:
        jobs.wake_controller(broker)
    since = time.time() - flags["since"] if flags["since"] else 0
    views = jobs.queue(
        broker,
        job_ids,
        limit=None if flags["everything"] else flags["limit"],
        wanted=wanted,
        unfinished=flags["skip_finished"],
        since=max(since, flags["after"].timestamp() if flags["after"] else 0),
        until=flags["before"] and flags["before"].timestamp(),
    )
    if output == "json":
        terminal.show_json(views)
    elif not views:
        terminal.say("No managed jobs.")
    else:
        whose = terminal.whose(broker, views)
        headings = "ID", "NAME", *whose, "INFRA", "RESOURCES", "SUBMITTED", "RAN FOR", "RECOVERIES"
        views.sort(key=lambda view: (-(view.member_of or view.job_id), view.job_id))
        rows = [
            [label, name, *(cell(view) for cell in whose.values()), *rest]
            for view in views
            for label, name, *rest in _rows(view, flags["verbose"] or bool(job_ids))
        ]
        terminal.show_table((*headings, "COST", "STATUS", "NOTE"), rows)


def _rows(view: "JobView", every_run: bool) -> list[list[str]]:
    def row(label: str, name: str, run: "RunView | None", of: "JobView | RunView") -> list[str]:
        seconds = run.job_duration if run else sum(each.job_duration for each in view.tasks)
        where = [run.infra, run.resources] if run else ["", wording.count(len(view.tasks), "run")]
        counts = [
            terminal.ago(view.submitted_at),
            wording.duration(seconds),
            str(of.recovery_count),
        ]
        outcome = [wording.dollars(of.cost), of.status.value, wording.one_line(of.reason, 200)]
        return [label, name, *where, *counts, *outcome]

    only = view.tasks[0] if len(view.tasks) == 1 else None
    label = f"{view.job_id} (in {view.member_of})" if view.member_of else str(view.job_id)
    rows = [row(label, view.name, only, view)]
    if not only and (every_run or len(view.tasks) <= 10):
        for run in view.tasks:
            name = " ".join([run.task_name, *(f"{k}={v}" for k, v in run.variables.items())])
            rows.append(row(f"{view.job_id}/{run.task_id}", name, run, run))
    return rows


@jobs.command()
@click.argument("job", required=False)
@click.argument("task", required=False)
@_name
@follow_and_tail
@click.option("--controller", is_flag=True, help="Show what the controller did for the job.")
@click.option("-s", "--sync-down", is_flag=True, help="Save the logs under ~/sky_logs.")
@_refresh
@exit_code
def logs(job: str | None, task: str | None, name: str | None, tail: int, **flags: Any) -> None:
    """Show a job's output over all its attempts, the latest job's by default.

    JOB is an id, a name, or ID/TASK as the queue shows it.
    """
    from skyhop.client import jobs

    job_id = None
    if numbered := re.fullmatch(_ID, job or ""):
        job_id, task = int(numbered[1]), numbered[2] or task
    elif job and name:
        task = job
    elif job:
        name = job
    broker = options.broker()
    if flags["refresh"]:
        jobs.wake_controller(broker)
    job_id = jobs.find(broker, job_id, name)
    if flags["controller"]:
        terminal.show_events(jobs.events(broker, job_id)[-tail:])
    elif flags["sync_down"]:
        terminal.show(jobs.save_log(broker, job_id, task, "~/sky_logs"))
    else:
        _follow(broker, job_id, task, flags["follow"], tail, flags["exit_code"])


def _follow(
    broker: "Broker", job_id: int, task: str | None, follow: bool, tail: int, own_code: bool
) -> None:
    from skyhop.client import jobs

    try:
        view = jobs.logs(broker, job_id, task, terminal.write, follow=follow, tail=tail)
    except KeyboardInterrupt:
        terminal.say(f"\nThe job goes on. `skyhop jobs cancel {job_id}` ends it.")
        sys.exit(130)
    judged = view.of_task(task)
    terminal.say(f"Managed job {job_id} {judged.status.value}. {judged.reason}".strip())
    if own_code and judged.exit_code is not None:
        sys.exit(judged.exit_code)
    sys.exit(judged.status.outcome_code if judged.status.is_terminal() else 0)


@jobs.command()
@click.argument("given", metavar="[JOB_IDS]...", nargs=-1)
@_name
@click.option("-p", "--pool", help="Every job on this pool.")
@click.option("--task", help="Only this task of the job, by name or number.")
@click.option("-a", "--all", "everything", is_flag=True, help="Every job that has not ended.")
@click.option("--graceful", is_flag=True, help="Give it longer than 10 s to end after its TERM.")
@options.seconds("--graceful-timeout", help="How long.  [default: 60s]")
@options.all_users
@options.yes
def cancel(
    given: tuple[str, ...], name: str | None, task: str | None, yes: bool, **flags: Any
) -> None:
    """End managed jobs, and give their machines back."""
    from skyhop.client import jobs, tasks

    ids = [found for word in given if (found := re.fullmatch(_ID, word))]
    if len(ids) < len(given) or (len(ids) > 1 and any(found[2] for found in ids)):
        raise click.UsageError("Give ids, or one ID/TASK. For a name, use --name.")
    job_ids, task = [int(found[1]) for found in ids], (ids and ids[0][2]) or task
    broker, everything = options.broker(), flags["everything"] or flags["all_users"]
    if sum(map(bool, (job_ids, name, flags["pool"], everything))) != 1:
        raise click.UsageError("Give ids, --name, --pool or --all: one of them.")
    chosen = job_ids or jobs.in_progress(broker, flags["pool"], name)
    if chosen and not yes:
        terminal.confirm(f"Cancel {f'task {task} of ' * bool(task)}{_named(chosen)}?")
    grace = tasks.grace(flags["graceful"], flags["graceful_timeout"])
    if ended := jobs.cancel(broker, chosen, task, grace):
        terminal.say(f"Cancelling {_named(ended)}.")
    else:
        terminal.say("Nothing was left to cancel.")


def _named(job_ids: Sequence[int]) -> str:
    return f"managed job{'s' * (len(job_ids) > 1)} {wording.some(list(map(str, job_ids)), 20)}"


jobs.add_command(pool_commands)
jobs.add_command(dashboard)
