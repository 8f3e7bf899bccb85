"""`skyhop storage` and `skyhop volumes`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skyhop.base import wording
from skyhop.base.errors import InputError, SkyhopError
from skyhop.cli import options, terminal

if TYPE_CHECKING:
    from skyhop.client.storage import BucketView, VolumeView
    from skyhop.clusters.broker import Broker

_View = TypeVar("_View", "BucketView", "VolumeView")

_listing = options.together(
    click.option("-v", "--verbose", is_flag=True, help="Add more columns."),
    options.output,
)
_deleting = options.together(
    click.argument("names", nargs=-1),
    click.option("-a", "--all", "everything", is_flag=True, help="Every one."),
    options.all_users,
    options.background,
    options.yes,
)


@click.group()
def storage() -> None:
    """List and delete the buckets that tasks have named."""


@storage.command("ls")
@_listing
def list_buckets(verbose: bool, output: str) -> None:
    """List the named buckets."""
    from skyhop.client import storage

    broker = options.broker()
    views = storage.buckets(broker)
    columns: dict[str, Callable[[BucketView], str]] = {
        "NAME": lambda view: view.name,
        **terminal.whose(broker, views),
        "URL": lambda view: view.url,
        "STATUS": lambda view: view.status.value,
        "MADE BY": lambda view: "Skyhop" if view.made_by_skyhop else "you",
        "PERSISTENT": lambda view: "yes" if view.persistent else "no",
        "USED BY": lambda view: wording.some(list(view.used_by), 3),
        "USED": lambda view: terminal.ago(view.used_at),
    }
    if verbose:
        columns["SOURCE"] = lambda view: ", ".join(view.source)
    if any(view.folder for view in views):
        columns["FOLDER"] = lambda view: view.folder
    terminal.show_listing(output, views, columns, "No buckets.")


@storage.command("delete")
@click.option("-p", "--purge", is_flag=True, help="Only drop the record, and ask no store.")
@_deleting
def delete_buckets(purge: bool, **flags: Any) -> None:
    """Delete buckets, with all that they hold. One that Skyhop did not make is only forgotten."""
    from skyhop.client import storage

    broker = options.broker()
    views = _within_reach(broker, storage.buckets(broker), flags)
    urls = {view.name: [v.url for v in views if v.name == view.name] for view in views}
    urls |= {view.url: [view.url] for view in views}
    chosen = _chosen("bucket", list(urls), flags)
    _delete_each(
        broker,
        "bucket",
        list(dict.fromkeys(url for name in chosen for url in urls[name])),
        lambda url: storage.delete_bucket(broker, url, purge=purge),
        flags,
    )


@click.group()
def volumes() -> None:
    """Make, list and delete disks that outlast clusters."""


@volumes.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("-n", "--name", help="What tasks call it.")
@click.option("--infra", help="Where it lies, such as k8s/CONTEXT.")
@click.option("--type", help="Such as k8s-pvc.")
@click.option("--size", help="Such as 100Gi.")
@click.option("--use-existing/--no-use-existing", default=None, help="Take one that is there.")
@options.ignored("--async/--no-async")
@options.yes
def apply(file: Path | None, yes: bool, **flags: Any) -> None:
    """Make a volume, from a file or the flags."""
    from skyhop.client import storage
    from skyhop.spec.document import read_documents
    from skyhop.spec.nodes import from_python, overlay
    from skyhop.spec.problems import Location, Problems
    from skyhop.spec.volume_format import read_volume

    broker, problems = options.broker(), Problems()
    given = {key: value for key, value in flags.items() if value is not None}
    document = from_python(given, Location("the flags"))
    if file:
        if len(documents := read_documents(file, problems)) != 1:
            raise InputError(f"{file} must describe one volume.", "It needs a name and a type.")
        document = overlay(documents[0], document) if given else documents[0]
    wanted = read_volume(document, broker.registry, problems)
    if not yes:
        terminal.confirm(f"{'Use' if wanted.use_existing else 'Make'} the volume {wanted.name}?")
    view = storage.apply_volume(broker, wanted)
    terminal.say(
        f"The volume {view.name} is {view.status.value} in {view.infra}. {view.reason}".strip()
    )


@volumes.command("ls")
@click.option("-r", "--refresh", is_flag=True, help="Ask the clouds first.")
@_listing
def list_volumes(refresh: bool, verbose: bool, output: str) -> None:
    """List the volumes, as they were last seen."""
    from skyhop.client import storage

    broker = options.broker()
    views = storage.volumes(broker, refresh=refresh)
    columns: dict[str, Callable[[VolumeView], str]] = {
        "NAME": lambda view: view.name,
        **terminal.whose(broker, views),
        "TYPE": lambda view: view.type,
        "INFRA": lambda view: view.infra,
        "SIZE": lambda view: view.size or "",
        "STATUS": lambda view: view.status.value,
        "USED BY": lambda view: wording.some(view.usedby_clusters, 3),
        "MADE": lambda view: terminal.ago(view.launched_at),
    }
    if verbose:
        columns["CONFIG"] = lambda view: " ".join(f"{k}={v}" for k, v in view.config.items())
    if any(view.reason for view in views):
        columns["REASON"] = lambda view: view.reason
    terminal.show_listing(output, views, columns, "No volumes.")


@volumes.command("delete")
@click.option("-p", "--purge", is_flag=True, help="Drop the record even if the deletion fails.")
@_deleting
def delete_volumes(purge: bool, **flags: Any) -> None:
    """Delete volumes, with all that they hold. One that Skyhop did not make is only forgotten."""
    from skyhop.client import storage

    broker = options.broker()
    views = _within_reach(broker, storage.volumes(broker), flags)
    names = _chosen("volume", [view.name for view in views], flags)
    _delete_each(
        broker,
        "volume",
        names,
        lambda n: storage.delete_volume(broker, n, purge=purge),
        flags,
    )


def _within_reach(broker: "Broker", views: "list[_View]", flags: dict[str, Any]) -> "list[_View]":
    """On a team server, --all stands for one's own."""
    from skyhop.client.accounts import whoami

    if not (broker.login and flags["everything"]) or flags["all_users"]:
        return views
    name = whoami(broker).name
    return [view for view in views if view.owner == name]


def _chosen(kind: str, names: list[str], flags: dict[str, Any]) -> list[str]:
    from skyhop.client.storage import select

    if bool(flags["names"]) == flags["everything"]:
        raise click.UsageError(f"Either name the {kind}s, or add --all.")
    return names if flags["everything"] else select(kind, names, flags["names"])


def _delete_each(
    broker: "Broker", kind: str, names: list[str], act: Callable[[str], None], flags: dict[str, Any]
) -> None:
    """One failure does not spare the others."""
    if not names:
        terminal.say(f"No {kind}s.")
        return
    if not flags["yes"]:
        terminal.confirm(f"Delete {wording.some(names, 20)}, and the data there?", default=False)
    if flags["background"]:
        options.go_to_background(broker)
    code = 0
    for name in names:
        try:
            act(name)
        except SkyhopError as error:
            terminal.say(f"Error: {error}")
            code = 1
    sys.exit(code)
