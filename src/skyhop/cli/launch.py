"""`launch` and `exec`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from skyhop.base import wording
from skyhop.cli import cluster_jobs, entry, options, terminal

if TYPE_CHECKING:
    from skyhop.client.previews import Preview
    from skyhop.clusters.broker import Broker

_detach = click.option("-d", "--detach-run", is_flag=True, help="Return once the job is queued.")


@click.command(cls=entry.TakesACommand)
@entry.argument
@click.option(
    "-c",
    "--cluster",
    multiple=True,
    callback=entry.one_cluster,
    shell_complete=options.cluster_names,
    help="A new or existing cluster.",
)
@entry.task_flags
@options.idle
@_detach
@click.option("--dryrun", is_flag=True, help="Show the plan, and stop there.")
@click.option("--no-setup", is_flag=True, help="Skip setup.")
@click.option("--force-setup", is_flag=True, help="Run setup even if it is unchanged.")
@cluster_jobs.exit_code
@options.ignored("--fast")
@click.option("--resize", is_flag=True, help="Add or remove workers, to match --num-nodes.")
@options.refused("--clone-disk-from", "--clone", advice="Move files with `skyhop download`.")
@options.refused("--docker", is_flag=True, advice="To run on this machine, use --infra local.")
@options.workspace
@options.background
@options.yes
def launch(cluster: str | None, dryrun: bool, yes: bool, background: bool, **flags: Any) -> None:
    """Run a task on a new or existing cluster.

    ENTRY is a task file or a command. One argument is a shell script; several are a program and
    its arguments, best put after --.
    """
    from skyhop.client.clusters import ending, launching, standing, work
    from skyhop.client.tasks import Request, idle_timer, single
    from skyhop.clusters.launch import LaunchOptions
    from skyhop.clusters.names import new_name

    broker = options.broker()
    words = flags["entry"]
    is_bare = cluster is None and len(words) == 1 and "--" not in sys.argv
    if is_bare and not entry.is_task_file(words[0]) and words[0] in standing.select(broker, ()):
        raise entry.bare_name_error(words[0])
    name = new_name() if cluster is None else cluster
    idle, wait_for = flags["idle_seconds"], flags["wait_for"]
    request = Request("launch", name, dryrun, idle, flags["down"], wait_for)
    task = single(entry.load(broker, flags["entry"], flags, request))
    implied = idle_timer(None, None, True, wait_for)  # by --down alone
    has_own_timer = idle is not None or any(r.autostop != implied for r in task.resources)
    preview = launching.preview(broker, task, name, dryrun=dryrun, resize=flags["resize"])
    question = _show_preview(preview, name, dryrun)
    if dryrun:
        return
    if question and not yes:
        terminal.confirm(question)
    if background:
        options.go_to_background(broker)
    settings = {key: flags[key] for key in ("retry_until_up", "no_setup", "force_setup", "resize")}
    try:
        job_id = launching.launch(
            broker, task, name, LaunchOptions(**settings, command=entry.history(sys.argv[1:]))
        )
    except KeyboardInterrupt:
        terminal.say(
            f"\nInterrupted. `skyhop launch -c {name} ...` resumes it, "
            f"and `skyhop down {name}` clears it."
        )
        sys.exit(130)
    if (
        flags["detach_run"]
        and task.outputs
        and any(r.autostop and r.autostop.down for r in task.resources)
    ):
        terminal.say(
            f"Autodown keeps {name} until `skyhop download {name}` or `down` fetches its outputs."
        )
    code = _attend(broker, name, job_id, flags)
    if flags["down"] and not (has_own_timer or flags["detach_run"]):
        if work.queue(broker, name, unfinished=True):
            terminal.say(f"{name} has other jobs, and goes down a minute after the last.")
        else:
            ending.down(broker, name)
    elif not any(resources.autostop for resources in task.resources):
        terminal.say(f"{name} stays up. `skyhop down {name}` gives it back.")
    sys.exit(code)


@click.command("exec", cls=entry.TakesACommand)
@click.argument(
    "arguments",
    metavar="CLUSTER ENTRY...",
    nargs=-1,
    required=True,
    shell_complete=options.cluster_names,
)
@click.option("-c", "--cluster", multiple=True, callback=entry.one_cluster, hidden=True)
@entry.task_flags
@_detach
@cluster_jobs.exit_code
@options.background
@options.ignored("-y", "--yes")
def execute(
    arguments: tuple[str, ...], cluster: str | None, background: bool, **flags: Any
) -> None:
    """Queue a task on a cluster that is up, without setup.

    ENTRY is a task file or a command, as for launch. Files are synced only if that file, or
    --workdir, names a workdir.
    """
    from skyhop.client.clusters import launching
    from skyhop.client.tasks import Request, single

    name, words = (cluster, arguments) if cluster else (arguments[0], arguments[1:])
    if not words:
        raise click.UsageError("Give a task file or a command after the cluster's name.")
    broker = options.broker()
    task = single(entry.load(broker, words, flags, Request("exec", name)), mounts=False)
    if background:
        options.go_to_background(broker)
    sys.exit(_attend(broker, name, launching.exec(broker, task, name), flags))


def _attend(broker: "Broker", name: str, job_id: int | None, flags: dict[str, Any]) -> int:
    if job_id is None:
        return 0
    terminal.say(f"Job {job_id} submitted.")
    if flags["detach_run"]:
        terminal.say(f"`skyhop logs {name} {job_id}` follows it.")
        return 0
    return cluster_jobs.follow(broker, name, job_id, own_code=flags["exit_code"])


def _show_preview(preview: "Preview", name: str, dryrun: bool) -> str | None:
    """Returns what to ask, unless the launch adds nothing to the bill."""
    from skyhop.cli import plans

    tell = terminal.show if dryrun else terminal.say  # a real launch keeps stdout for the job
    if existing := preview.existing:
        price = wording.dollars(existing.price_per_hour)
        tell(f"Using {name}: {existing.resources} in {existing.infra}, at {price}/h.")
        return None if existing.status == "UP" else f"Bring {name} up at {price}/h?"
    assert preview.plan
    terminal.show_table(plans.HEADINGS, plans.rows(preview.plan, None), is_result=dryrun)
    tell("\n".join(["", *plans.footnotes(preview.plan), ""]))
    best = preview.plan.candidates[0].total_per_hour
    dearest = f" (up to {wording.dollars(preview.dearest_per_hour)}/h on failover)"
    return (
        f"Launch {name} at {wording.dollars(best)}/h{dearest * (preview.dearest_per_hour > best)}?"
    )
