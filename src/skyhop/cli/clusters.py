"""Commands for the life of clusters."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.cli import options, terminal

if TYPE_CHECKING:
    from skyhop.client.views import ClusterView
    from skyhop.clusters.broker import Broker
    from skyhop.spec.resources import Autostop

_selection = options.together(
    options.clusters,
    click.option("-a", "--all", "everything", is_flag=True, help="Every cluster."),
    options.all_users,
    options.background,
    options.yes,
)
_graceful = options.together(
    click.option("--graceful", is_flag=True, help="Let running jobs finish up after a TERM."),
    options.seconds("--graceful-timeout", help="For how long.  [default: 60s]"),
)


@click.command()
@options.clusters
@click.option("-r", "--refresh", is_flag=True, help="Ask the clouds and nodes first.")
@click.option("--ip", is_flag=True, help="Print the address of one cluster's head.")
@click.option("--endpoints", is_flag=True, help="Print the open ports of one cluster.")
@click.option("--endpoint", type=int, metavar="PORT", help="Print the address of one port.")
@click.option("-v", "--verbose", is_flag=True, help="Add each cluster's address and command.")
@options.together(
    *(options.ignored(f"--show-{x}/--no-show-{x}") for x in ("managed-jobs", "services", "pools"))
)
@options.with_others
@options.output
def status(clusters: tuple[str, ...], refresh: bool, output: str, **flags: Any) -> None:
    """List clusters, as they were last seen."""
    from skyhop.client.clusters import standing

    broker = options.broker()
    views = standing.status(broker, clusters, refresh=refresh)
    if flags["ip"] or flags["endpoints"] or flags["endpoint"] is not None:
        _show_address(broker, views, flags["ip"], flags["endpoint"], output)
        return
    columns: dict[str, Callable[[ClusterView], str]] = {
        "NAME": lambda view: view.name,
        **terminal.whose(broker, views),
        "INFRA": lambda view: view.infra,
        "RESOURCES": lambda view: view.resources,
        "STATUS": lambda view: view.status.value,
        "PRICE/H": lambda view: wording.dollars(view.billed_per_hour),
        "AUTOSTOP": lambda view: _timer(view.autostop),
        "LAUNCHED": lambda view: terminal.ago(view.launched_at),
    }
    if flags["verbose"]:
        columns["HEAD"] = lambda view: "".join(view.node_ips[:1])
        columns["COMMAND"] = lambda view: view.command
    terminal.show_listing(output, views, columns, "None match." if clusters else "No clusters.")
    if output == "table":
        for view in (view for view in views if view.reason):
            terminal.show(f"{view.name}: {wording.one_line(view.reason)}")
        if not refresh and any(
            view.status == "UP" and (view.autostop or view.use_spot) for view in views
        ):
            terminal.say(
                "An idle or spot cluster may have gone since. `skyhop status -r` finds out."
            )
    if output == "table" and not clusters:
        for line in _managed_work(broker):
            terminal.show(line)
    if leftovers := standing.unconfirmed_deletions(broker):
        terminal.reporter().warn(
            f"{wording.some(leftovers)} may still be billing. Run `skyhop gc`."
        )


def _managed_work(broker: "Broker") -> list[str]:
    from skyhop.client.clusters import standing

    jobs, pools, services = standing.managed_work(broker)
    lines = {
        f"{wording.count(jobs, 'managed job')} in progress: `skyhop jobs queue`.": jobs,
        f"{wording.count(pools, 'pool')} of workers: `skyhop jobs pool status`.": pools,
        f"{wording.count(services, 'service')}: `skyhop serve status`.": services,
    }
    return [line for line, count in lines.items() if count]


def _show_address(
    broker: "Broker", views: "list[ClusterView]", ip: bool, port: int | None, output: str
) -> None:
    from skyhop.client.clusters import standing

    if len(views) != 1:
        raise SkyhopError(f"This needs exactly one cluster, and {len(views)} match.", "Name one.")
    endpoints = standing.endpoints(broker, views[0].name, port)
    answer = views[0].node_ips[0] if ip else endpoints if port is None else endpoints[str(port)]
    if output == "json":
        terminal.show_json(answer)
    elif isinstance(answer, str):
        terminal.show(answer)
    else:
        terminal.show("\n".join(f"{port}: {address}" for port, address in answer.items()))


@click.command()
@options.cluster
@click.option("--open", "opening", multiple=True, metavar="PORTS", help="Such as 80 or 90-99.")
@click.option("--close", "closing", multiple=True, metavar="PORTS", help="The same, to close.")
@options.output
def ports(cluster: str, opening: tuple[str, ...], closing: tuple[str, ...], output: str) -> None:
    """List, open and close a cluster's TCP ports."""
    from skyhop.client.clusters import standing

    broker = options.broker()
    if opening or closing:
        standing.change_ports(broker, cluster, opening, closing)
    terminal.show_listing(
        output,
        [
            {"name": span, "status": "OPEN", "endpoint": endpoint}
            for span, endpoint in standing.endpoints(broker, cluster).items()
        ],
        {"PORTS": lambda row: row["name"], "ENDPOINT": lambda row: row["endpoint"]},
        "No port is open.",
    )


def _timer(autostop: "Autostop | None") -> str:
    return (
        f"{wording.duration(autostop.idle_seconds)}{' (down)' * autostop.down}" if autostop else ""
    )


@click.command()
@click.option("--workers-only", is_flag=True, help="Leave the head running.")
@_graceful
@_selection
def stop(workers_only: bool, **flags: Any) -> None:
    """Stop clusters, and keep paying for their disks only."""
    from skyhop.client.clusters import ending

    broker = options.broker()
    _for_each(
        broker,
        flags,
        lambda names: f"Stop {names}?",
        lambda name: ending.stop(broker, name, grace=_grace(flags), keep_head=workers_only),
    )


@click.command()
@options.idle
@options.ignored("-f", "--force")
@_selection
def start(**flags: Any) -> None:
    """Start stopped clusters again."""
    from skyhop.client.clusters import launching, standing
    from skyhop.client.tasks import idle_timer

    broker = options.broker()
    timer = idle_timer(None, flags["idle_seconds"], flags["down"], flags["wait_for"])

    def question(names: str) -> str:
        price = sum(view.price_per_hour for view in standing.status(broker, flags["clusters"]))
        return f"Start {names} at {wording.dollars(price)}/h?"

    _for_each(
        broker,
        flags,
        question,
        lambda name: launching.start(broker, name, timer, retry_until_up=flags["retry_until_up"]),
    )


@click.command()
@click.option(
    "-p", "--purge", is_flag=True, help="Free the name even if deletion is not confirmed."
)
@click.option("--discard-outputs", is_flag=True, help="Don't fetch declared outputs first.")
@_graceful
@_selection
def down(purge: bool, discard_outputs: bool, **flags: Any) -> None:
    """Delete clusters, and all the data on them."""
    from skyhop.client.clusters import ending

    broker = options.broker()
    _for_each(
        broker,
        flags,
        lambda names: f"Delete {names}, and the files there?",
        lambda name: ending.down(
            broker, name, purge=purge, grace=_grace(flags), discard_outputs=discard_outputs
        ),
        absent_is_done=True,
    )
    if not flags["clusters"] and (lines := _managed_work(broker)):
        broker.reporter.warn(" ".join(["These go on, and may bill.", *lines]))


@click.command()
@options.seconds(
    "-i",
    "--idle-minutes",
    "idle_seconds",
    bare_unit="m",
    help="Minutes, or a time such as 2h.  [default: 5]",
)
@options.wait_for
@click.option("--down", is_flag=True, help="Take the cluster down instead.")
@click.option("--cancel", is_flag=True, help="Remove the timer.")
@_selection
def autostop(
    idle_seconds: float | None, wait_for: str | None, down: bool, cancel: bool, **flags: Any
) -> None:
    """Have idle clusters stop, even with this machine off."""
    from skyhop.client.clusters import ending
    from skyhop.spec.resources import Autostop

    if cancel and (idle_seconds is not None or down):
        raise click.UsageError("--cancel can't go with -i or --down.")
    idle = 300 if idle_seconds is None else idle_seconds
    timer = None if cancel else Autostop(idle, down, wait_for or "jobs_and_ssh")
    plan = (
        f"{'go down' if down else 'stop'} after {wording.duration(idle)} idle"
        if timer
        else "stay up when idle"
    )
    broker = options.broker()

    def apply(name: str) -> None:
        ending.autostop(broker, name, timer)
        terminal.say(f"{name} will {plan}.")

    # Scripts set a timer on one cluster without -y, as SkyPilot lets them.
    flags["yes"] = flags["yes"] or (len(flags["clusters"]) == 1 and not flags["everything"])
    _for_each(broker, flags, lambda names: f"Have {names} {plan}?", apply)


def _grace(flags: dict[str, Any]) -> float | None:
    from skyhop.client.tasks import grace

    return grace(flags["graceful"], flags["graceful_timeout"])


def _for_each(
    broker: "Broker",
    flags: dict[str, Any],
    question: Callable[[str], str],
    act: Callable[[str], None],
    *,
    absent_is_done: bool = False,
) -> None:
    """One cluster's failure does not spare the others."""
    from skyhop.base.parallel import in_parallel
    from skyhop.client.clusters import standing

    patterns: Sequence[str] = flags["clusters"]
    everything = flags["everything"] or flags["all_users"]
    if patterns and flags["everything"]:
        raise click.UsageError("Give names or --all, not both.")
    names = standing.select(broker, patterns)
    if not patterns and not everything and len(names) > 1:
        raise click.UsageError("Name the clusters, or add --all.")
    if names and not flags["yes"]:
        terminal.confirm(question(wording.some(names, 20)))
    if not names and not patterns:
        terminal.say("No clusters.")
    if names and flags["background"]:
        options.go_to_background(broker)
    context = click.get_current_context()

    def attempt(name: str) -> str:
        try:
            with context.scope(cleanup=False):
                act(name)
        except SkyhopError as error:
            return str(error)
        return ""

    if failures := list(filter(None, in_parallel(attempt, names))):
        raise SkyhopError("\n".join(failures))
    if not absent_is_done and any(
        name not in names and not set(name) & set("*?[") for name in patterns
    ):
        sys.exit(1)
