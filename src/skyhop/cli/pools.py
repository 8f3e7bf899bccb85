"""`skyhop jobs pool`: warm workers, which are set up once and then run job after job."""

from typing import Any

import click

from skyhop.base import wording
from skyhop.cli import entry, job_plans, options, terminal


@click.group()
def pool() -> None:
    """Keep workers ready for jobs."""


@pool.command()
@entry.argument
@click.option("-p", "--pool", "pool_name", required=True, help="A new or existing pool.")
@click.option("--workers", type=click.IntRange(0, 10_000), metavar="N", help="Exactly this many.")
@click.option(
    "--mode",
    type=click.Choice(["rolling", "blue_green"]),
    default="rolling",
    help="How new workers replace the old.  [default: rolling]",
)
@entry.task_flags
@options.ignored("--async/--no-async")
@options.yes
def apply(pool_name: str, workers: int | None, yes: bool, **flags: Any) -> None:
    """Make or update a pool. With only --workers, change its size."""
    from msgspec.structs import replace

    from skyhop.client import jobs, pools, tasks

    broker = options.broker()
    if workers is not None and not flags["entry"] and pools.exists(broker, pool_name):
        if not yes:
            terminal.confirm(f"Give {pool_name} {wording.count(workers, 'worker')}?")
        pools.resize(broker, pool_name, workers)
    else:
        found = entry.load(broker, flags["entry"], flags, tasks.Request("jobs.pool_apply"))
        task = pools.as_workers(tasks.single(found), workers)
        assert task.pool
        alone = replace(found, tasks=(replace(task, pool=None),))
        job_plans.show_plan(jobs.plan(broker, alone, max(1, task.pool.max_workers)), False, yes)
        pools.apply(broker, pool_name, task, flags["mode"] == "blue_green")
    terminal.say(
        f"`skyhop jobs launch -p {pool_name} ...` uses it. It bills until `jobs pool down`."
    )


@pool.command()
@click.argument("names", nargs=-1)
@options.ignored("-a", "--all")
@options.ignored("-v", "--verbose")
@options.output
def status(names: tuple[str, ...], output: str) -> None:
    """List pools and their workers."""
    from skyhop.client import pools

    views = pools.status(options.broker(), names)
    if output == "json":
        terminal.show_json(views)
        return
    rows = []
    for view in views:
        rows.append(
            [
                view.name,
                "",
                "",
                f"{view.min_workers} to {view.max_workers} workers",
                view.status,
                view.reason,
            ]
        )
        rows += [[view.name, w.name, w.infra, w.machine, w.status, w.reason] for w in view.workers]
    if rows:
        terminal.show_table(("POOL", "WORKER", "INFRA", "RESOURCES", "STATUS", "NOTE"), rows)
    else:
        terminal.say("No pools.")


@pool.command()
@click.argument("name")
@click.argument("workers", nargs=-1, type=int)
@click.option("--controller", is_flag=True, help="Show what the controller did for the pool.")
@click.option(
    "--tail", type=click.IntRange(0), default=0, metavar="N", help="Only the last N lines."
)
@click.option("-s", "--sync-down", is_flag=True, help="Save all its logs under ~/sky_logs.")
@click.option("--follow/--no-follow", help="Go on as one worker writes more.")
def logs(
    name: str, workers: tuple[int, ...], controller: bool, tail: int, sync_down: bool, follow: bool
) -> None:
    """Show what the workers' setup has written so far."""
    from skyhop.client import jobs, pools

    if follow and (len(workers) != 1 or controller or sync_down):
        raise click.UsageError(f"--follow is for one worker's log, as in `{name} 0 --follow`.")
    broker = options.broker()
    job_id = pools.find(broker, name)
    if sync_down:
        terminal.show(jobs.save_log(broker, job_id, None, "~/sky_logs"))
        return
    if controller:
        terminal.show_events(jobs.events(broker, job_id)[-tail:])
        return
    chosen: list[str | None] = [*map(str, workers)] or [None]
    for worker in chosen:
        jobs.logs(broker, job_id, worker, terminal.write, follow=follow, tail=tail)


@pool.command()
@click.argument("names", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every pool.")
@options.ignored("-p", "--purge")
@options.ignored("--async/--no-async")
@options.yes
def down(names: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Give pools' workers back, and cancel their jobs."""
    from skyhop.client import jobs, pools

    broker = options.broker()
    if bool(names) == everything:
        raise click.UsageError("Name the pools, or add --all.")
    chosen = [view.name for view in pools.status(broker, names)]
    if chosen and not yes:
        terminal.confirm(f"Take {wording.some(chosen)} down?")
    for name in chosen:
        jobs.cancel(broker, jobs.in_progress(broker, name))
        pools.down(broker, name)
        terminal.say(f"Taking {name} down.")
