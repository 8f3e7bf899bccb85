"""Commands for the jobs and files of a cluster that is up."""

import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.cli import options, terminal

if TYPE_CHECKING:
    from skyhop.clusters.broker import Broker
    from skyhop.clusters.jobs import Job

exit_code = click.option("--exit-code", is_flag=True, help="Exit with the job's own code, not 100.")
follow_and_tail = options.together(
    click.option(
        "--follow/--no-follow", default=True, help="Wait for the job to end.  [default: follow]"
    ),
    click.option(
        "--tail", type=click.IntRange(0), default=0, metavar="N", help="Start N lines from the end."
    ),
)
_node = click.option(
    "-w", "--worker", type=click.IntRange(0), metavar="N", help="A node; the head is 0."
)


@click.command()
@options.clusters
@click.option("-s", "--skip-finished", is_flag=True, help="Only jobs that wait or run.")
@options.with_others
@options.output
def queue(clusters: tuple[str, ...], skip_finished: bool, output: str) -> None:
    """List the jobs of clusters."""
    from msgspec.structs import asdict

    from skyhop.base.parallel import in_parallel
    from skyhop.client.clusters import standing, work

    broker = options.broker()
    failures: list[SkyhopError] = []

    def jobs_of(name: str) -> "list[tuple[str, Job]]":
        try:
            return [(name, job) for job in work.queue(broker, name, unfinished=skip_finished)]
        except SkyhopError as error:
            failures.append(error)
            return []

    names = [
        view.name for view in standing.status(broker, clusters) if clusters or view.status == "UP"
    ]
    rows = [row for found in in_parallel(jobs_of, names) for row in found]
    if output == "json":
        terminal.show_json([{"cluster": name, **asdict(job)} for name, job in rows])
    elif rows:
        headings = (
            "CLUSTER",
            "ID",
            "NAME",
            "SUBMITTED",
            "DURATION",
            "NODES",
            "GPUS",
            "STATUS",
            "NOTE",
        )
        terminal.show_table(headings, [[name, *_cells(job)] for name, job in rows])
    elif not failures and (names or not clusters):
        terminal.say("No jobs.")
    if failures:
        raise SkyhopError("\n".join(map(str, failures)))
    sys.exit(1 if clusters and not names else 0)


def _cells(job: "Job") -> list[str]:
    return [
        str(job.job_id),
        job.job_name or wording.one_line(job.command, 30),
        terminal.ago(job.submitted_at),
        wording.duration((job.end_at or time.time()) - job.start_at) if job.start_at else "",
        str(job.num_nodes),
        f"{job.gpus:g}",
        job.status.value,
        job.reason,
    ]


@click.command()
@options.cluster
@click.argument("job_ids", nargs=-1)
@follow_and_tail
@click.option("--status", is_flag=True, help="Only give the job's status, also as the exit code.")
@click.option("-s", "--sync-down", is_flag=True, help="Save the logs under ~/sky_logs.")
@click.option("--provision", is_flag=True, help="Show how the cluster was provisioned.")
@click.option(
    "--hook", type=click.Choice(["stop", "preemption", "down"]), help="Show the hooks' output."
)
@click.option("--autostop", is_flag=True, hidden=True)
@_node
@exit_code
def logs(
    cluster: str, job_ids: tuple[str, ...], worker: int | None, tail: int, **flags: Any
) -> None:
    """Show a job's output, the latest job's by default; `*` is every job.

    With --worker, shows what that node has written so far, byte for byte and without labels.
    """
    from skyhop.client.clusters import standing, work

    broker = options.broker()
    if flags["provision"]:
        terminal.show_events(standing.provision_log(broker, cluster)[-tail:])
        return
    if flags["hook"] or flags["autostop"]:
        work.node_log(
            broker, cluster, worker or 0, flags["hook"] or "stop", terminal.write, tail=tail
        )
        return
    codes = [0]
    chosen: list[int | None] = [click.INT(word) for word in job_ids if word != "*"]
    if "*" in job_ids:
        chosen += [job.job_id for job in reversed(work.queue(broker, cluster))]
    for job_id in chosen or [None]:
        if flags["status"]:
            job = work.job(broker, cluster, job_id)
            terminal.show(f"Job {job.job_id}: {job.status.value}")
            codes.append(_code(job, flags["exit_code"]))
        elif flags["sync_down"]:
            terminal.show(
                str(work.save_log(broker, cluster, job_id, Path("~/sky_logs").expanduser()))
            )
        elif worker is not None:
            work.node_log(
                broker,
                cluster,
                worker,
                work.job(broker, cluster, job_id).job_id,
                terminal.write,
                tail=tail,
            )
        elif flags["follow"]:
            codes.append(follow(broker, cluster, job_id, own_code=flags["exit_code"], tail=tail))
        else:
            job = work.logs(broker, cluster, job_id, terminal.write, follow=False, tail=tail)
            codes.append(_code(job, flags["exit_code"]) if job.status.is_terminal() else 0)
    sys.exit(next(filter(None, codes), 0))


def follow(
    broker: "Broker", cluster: str, job_id: int | None, *, own_code: bool, tail: int = 0
) -> int:
    """Streams the job's log to its end, and gives the command's exit status."""
    from skyhop.client.clusters import work

    try:
        job = work.logs(broker, cluster, job_id, terminal.write, follow=True, tail=tail)
    except KeyboardInterrupt:
        which = f"{cluster} {job_id or ''}".strip()
        terminal.say(
            f"\nThe job goes on. `skyhop logs {which}` follows it, `skyhop cancel {which}` ends it."
        )
        sys.exit(130)
    terminal.say(f"Job {job.job_id} {job.status.value}. {job.reason}".strip())
    return _code(job, own_code)


def _code(job: "Job", own: bool) -> int:
    return job.exit_code if own and job.exit_code is not None else job.outcome_code


@click.command()
@options.cluster
@click.argument("job_ids", nargs=-1, type=int)
@click.option("-a", "--all", "everything", is_flag=True, help="Every job that waits or runs.")
@options.seconds("--grace", help="The time between TERM and KILL.  [default: 10s]")
@options.all_users
@options.background
@options.yes
def cancel(cluster: str, job_ids: tuple[int, ...], yes: bool, **flags: Any) -> None:
    """End jobs and all their processes.

    With no ids, ends the latest job that is running.
    """
    from skyhop.client.clusters import work

    broker = options.broker()
    chosen: list[int] | None = list(job_ids)
    if flags["everything"] or flags["all_users"]:
        chosen = None
    elif not chosen:
        chosen = work.latest_running(broker, cluster)
    if chosen == []:
        terminal.say("No job is running.")
        return
    which = "every job" if chosen is None else f"job {', '.join(map(str, chosen))}"
    if not yes:
        terminal.confirm(f"Cancel {which} on {cluster}?")
    if flags["background"]:
        options.go_to_background(broker)
    ended = work.cancel(broker, cluster, chosen, grace=flags["grace"])
    terminal.say(
        f"Cancelled job {', '.join(map(str, ended))}." if ended else "Nothing was left to cancel."
    )


@click.command()
@options.cluster
@click.argument("source", required=False)
@click.argument("destination", default=".", type=click.Path())
@_node
def download(cluster: str, source: str | None, destination: str, worker: int | None) -> None:
    """Fetch a file or folder from a cluster.

    A relative SOURCE is taken from the workdir. With none, the declared outputs of finished jobs
    are fetched.
    """
    from skyhop.client.clusters import work

    broker = options.broker()
    if source is None:
        if not work.collect_outputs(broker, cluster):
            terminal.say("No finished job has outputs left to fetch. Name a path to fetch it.")
        return
    home = os.path.expanduser("~")
    if source.startswith(f"{home}/"):  # the shell has expanded a ~ that was meant for the node
        source = f"~{source.removeprefix(home)}"
    work.download(broker, cluster, source, destination, node=worker or 0)


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@options.cluster
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@_node
@click.option("-t", "terminal_wanted", is_flag=True, help="Give the command a terminal.")
def ssh(cluster: str, command: tuple[str, ...], worker: int | None, terminal_wanted: bool) -> None:
    """Open a shell on a cluster, or run a command there as ssh would."""
    from skyhop.client.clusters import standing, work

    if cluster.startswith("-") or any(word in ("-L", "-R", "-D") for word in command[:1]):
        raise click.UsageError(
            "It takes none of ssh's flags. To forward a port, use `ssh -L ... CLUSTER` itself. "
            "Nodes on this machine need no forwarding."
        )
    broker = options.broker()
    if cluster in ("up", "down") and cluster not in standing.select(broker, ()):
        terminal.say("SSH pools are used as they are, so there is nothing to install or remove.")
        return
    alias = re.fullmatch(r"(.+)-worker([0-9]{1,5})", cluster)
    if alias and worker is None and cluster not in standing.select(broker, ()):
        cluster, worker = alias[1], int(alias[2])
    script = " ".join(command[1:] if command[:1] == ("--",) else command)
    wants_terminal = terminal_wanted or (not script and sys.stdin.isatty())
    argv = work.shell_command(broker, cluster, script, node=worker or 0, terminal=wants_terminal)
    broker.close()
    os.execvp(argv[0], argv)
