"""The broker's half of file sync, and of fetching files back."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from skyhop.agent import transfer
from skyhop.agent.disk import FOLDER
from skyhop.agent.transfer import Piece
from skyhop.agent.wire import AgentError
from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.base.parallel import in_parallel
from skyhop.base.reporter import Reporter
from skyhop.clusters.broker import Broker
from skyhop.clusters.jobs import as_job
from skyhop.clusters.records import Cluster
from skyhop.clusters.scan import Tree, scan
from skyhop.spec.mounts import REMOTE_WORKDIR, GitWorkdir
from skyhop.spec.task import Task
from skyhop.state.locks import cluster_lock
from skyhop.transport.link import Link, RemoteFileMissingError

_FETCHING_SECONDS = 24 * 3600


@contextlib.contextmanager
def sources(broker: Broker, task: Task) -> Iterator[dict[str, Tree]]:
    """By target. Read before any machine is rented, so that a mistake here costs nothing."""
    with contextlib.ExitStack() as held:
        paths = {}
        if isinstance(task.workdir, GitWorkdir):
            from skyhop.clusters.git import checkout

            paths[REMOTE_WORKDIR] = held.enter_context(
                checkout(broker.home, task.workdir, broker.reporter)
            )
        elif task.workdir:
            paths[REMOTE_WORKDIR] = task.workdir
        if paths.keys() & task.file_mounts.keys():
            raise SkyhopError(f"Both workdir and a file mount fill {REMOTE_WORKDIR}.", "Keep one.")
        paths |= task.file_mounts
        never = str(broker.home.root)
        trees = {target: scan(path, never=never) for target, path in sorted(paths.items())}
        for target, tree in trees.items():
            _leave_out(
                tree,
                [inner[len(target) + 1 :] for inner in trees if inner.startswith(f"{target}/")],
            )
            for path in task.secret_files:
                if (name := os.path.relpath(path, tree.root)) in tree.stamps:
                    _leave_out(tree, [name])
                    tree.warnings.append(f"{path} is not sent as a file: it holds your secrets.")
        for warning in (warning for tree in trees.values() for warning in tree.warnings):
            broker.reporter.warn(warning)
        yield trees


def _leave_out(tree: Tree, paths: list[str]) -> None:
    """So a mount inside another always wins."""
    prefixes = tuple(f"{path}/" for path in paths)
    for name in [name for name in tree.stamps if f"{name}/".startswith(prefixes)] if paths else ():
        del tree.stamps[name]


def sync(links: Sequence[Link], trees: dict[str, Tree], reporter: Reporter) -> None:
    def sync_node(link: Link) -> int:
        return sum(_sync_tree(link, target, tree, reporter) for target, tree in trees.items())

    if trees and (sent := max(in_parallel(sync_node, links))):
        reporter.note(f"Synced {wording.count(sent, 'file')}.")


def _sync_tree(link: Link, target: str, tree: Tree, reporter: Reporter) -> int:
    needs = link.call("compare", target=target, files=tree.stamps)
    if needs["edited"]:
        edited = wording.some([transfer.join(target, name) for name in needs["edited"]])
        reporter.warn(f"Changed on the node, and kept: {edited}. Touch your copy to send it again.")
    wanted = {name: tree.stamps[name] for name in needs["wanted"]}
    if wanted:
        link.call(
            "put",
            lambda: _with_progress(_read(tree, list(wanted)), f"Syncing {target}", reporter),
            target=target,
            files=wanted,
        )
    return sum(stamp != FOLDER for stamp in wanted.values())


def copy(tree: Tree, destination: str) -> None:
    """What a sync would send, to a path on this machine."""
    names = list(tree.stamps) if "" in tree.stamps else ["", *tree.stamps]
    for _ in transfer.receive(destination, _read(tree, names)):
        pass


def _read(tree: Tree, names: list[str]) -> Iterator[Piece]:
    try:
        for item, data in transfer.send(tree.root, names):
            if item.get("link", "").startswith(f"{tree.root}/"):  # absolute, but inside the tree
                folder = os.path.dirname(transfer.join(tree.root, item["name"]))
                item["link"] = os.path.relpath(item["link"], folder)
            yield item, data
    except OSError as error:
        raise SkyhopError(
            f"Can't read {error.filename}: {error.strerror}.",
            "Mend that, or list it in .skyignore.",
        ) from error


def _with_progress(pieces: Iterator[Piece], activity: str, reporter: Reporter) -> Iterator[Piece]:
    moved = shown = 0
    for piece in pieces:
        moved += len(piece[1])
        if moved > shown + 1_000_000:
            shown = moved
            reporter.working(activity, wording.size(moved))
        yield piece


def download(link: Link, source: str, destination: str, reporter: Reporter) -> None:
    """`destination` becomes a copy of `source`. What else a folder there holds is kept."""
    pieces = _with_progress(link.stream("get", source=source), f"Fetching {source}", reporter)
    try:
        receive(source, destination, pieces, reporter)
    except SkyhopError:
        link.close()
        raise


def receive(source: str, destination: str, pieces: Iterator[Piece], reporter: Reporter) -> None:
    def checked() -> Iterator[Piece]:
        for item, data in pieces:
            if not item["name"] and "link" in item:  # what comes next would go through it
                raise AgentError("the node sent a link in its place")
            yield item, data

    was_there = os.path.lexists(destination)
    try:
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        for _ in transfer.receive(os.path.realpath(destination), checked()):
            pass
    except (OSError, AgentError) as error:
        raise SkyhopError(f"Can't fetch {source} to {destination}: {error}") from error
    reporter.note(f"Fetched {source} to {destination}{', over what was there' * was_there}.")


def collect_outputs(broker: Broker, cluster: Cluster, only: int | None = None) -> list[int]:
    """Of the jobs that have finished and still owe theirs. Returns which those were."""
    # Of two streams into one folder, the second could put a link in the way of the first.
    with cluster_lock(broker.home, f"the outputs of {cluster.name}", _FETCHING_SECONDS):
        now = broker.clusters.find(cluster.name)
        is_same = now and now.launched_at == cluster.launched_at
        return _collect(
            broker, replace(cluster, outputs=now.outputs if now and is_same else {}), only
        )


def _collect(broker: Broker, cluster: Cluster, only: int | None) -> list[int]:
    links = broker.links(cluster)
    by_rank = {node.rank: link for node, link in zip(cluster.nodes, links, strict=True)}
    jobs = [as_job(record) for record in reversed(links[0].call("queue"))]
    owing = [
        job
        for job in jobs
        if job.token in cluster.outputs and job.status.is_terminal() and only in (None, job.job_id)
    ]
    for job in owing:
        for output in cluster.outputs[job.token] if job.start_at else ():
            try:
                if job.seats[0].node not in by_rank:
                    raise SkyhopError(f"The node that ran job {job.job_id} is gone.")
                download(by_rank[job.seats[0].node], output.remote, output.local, broker.reporter)
            except RemoteFileMissingError:
                broker.reporter.warn(f"Job {job.job_id} did not write its output {output.remote}.")
        if later := [each for each in jobs if (each.start_at or 0) > (job.end_at or math.inf)]:
            broker.reporter.warn(
                f"Job {later[0].job_id} has run since job {job.job_id}, "
                "and may have changed its outputs."
            )
        links[0].call("collected", token=job.token)
        broker.clusters.set_outputs(cluster.name, job.token, ())
    return [job.job_id for job in owing]
