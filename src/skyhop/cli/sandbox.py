"""The rehearsal cloud's own view, and its faults."""

import click

from skyhop.cli import options, terminal


@click.group("sandbox")
def group() -> None:
    """Inspect and disturb the rehearsal cloud."""


@group.command()
@options.output
def nodes(output: str) -> None:
    """List the nodes that exist, whatever the broker believes."""
    from skyhop.client import sandbox

    terminal.show_listing(
        output,
        sandbox.nodes(options.broker()),
        {
            "NAME": lambda node: node.name,
            "CLUSTER": lambda node: node.cluster,
            "REGION": lambda node: node.region,
            "ZONE": lambda node: node.zone or "",
            "INSTANCE": lambda node: node.instance_type + " (spot)" * node.use_spot,
            "STATUS": lambda node: node.status,
        },
        "The sandbox has no nodes.",
    )


@group.command()
@click.argument("node", required=False)
@click.option("-a", "--all", "everything", is_flag=True, help="Every node.")
@options.seconds("--notice", default="3", help="Warning for spot nodes.  [default: 3s]")
def preempt(node: str | None, everything: bool, notice: float) -> None:
    """Take away a node, or all of a cluster's."""
    from skyhop.client import sandbox

    if bool(node) == everything:
        raise click.UsageError("Name a node or a cluster, or add --all.")
    victims = sandbox.preempt(options.broker(), node, notice)
    terminal.say(f"Preempted {', '.join(victims) or 'nothing'}.")


@group.command()
@click.argument("region")
@click.option("--clear", is_flag=True, help="End the outage.")
def outage(region: str, clear: bool) -> None:
    """Have a region or zone refuse new nodes."""
    from skyhop.client import sandbox

    sandbox.set_outage(options.broker(), region, not clear)
    terminal.say(f"{region} {'has capacity again' if clear else 'now refuses new nodes'}.")
