"""Operations on the outputs that wait at the team server. Each is named `REQUEST/NUMBER`."""

import contextlib
from collections.abc import Callable, Sequence

from skyhop.agent import transfer
from skyhop.agent.disk import remove, remove_tree
from skyhop.base.errors import InputError
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.clusters.scan import scan
from skyhop.jobs.records import Jobs
from skyhop.team import outbox, pieces
from skyhop.team.requests import Requests


@served
def settled(broker: Broker, names: Sequence[str]) -> dict[str, bool]:
    """Those that nothing will write to any more, each with whether it exists."""
    # In the order in which the duty to write it passes on: request, then cluster or job.
    requests = Requests(broker.home, broker.database)
    still_open = {
        request.id
        for request in requests.select(
            "owner = ? AND status = 'RUNNING'", broker.user, limit=10_000
        )
    }
    owed = {
        output.local
        for cluster in broker.clusters.all()
        for outputs in cluster.outputs.values()
        for output in outputs
    }
    jobs = Jobs(broker.database)
    found = {}
    for name in names:
        path, request_id = outbox.place(broker.home, broker.user, name), name.partition("/")[0]
        is_open = request_id in still_open
        if not (is_open or str(path) in owed or jobs.may_write_to(f"/{request_id}/")):
            found[name] = path.exists()
    return found


@served
def read(broker: Broker, name: str, write: Callable[[bytes], object]) -> None:
    """As `clusters/read` gives a node's files."""
    if not settled(broker, [name]).get(name):
        raise InputError(f"You have no output {name} that is whole.")
    tree = scan(str(outbox.place(broker.home, broker.user, name)), whole=True)
    pieces.pack(transfer.send(tree.root, sorted({"", *tree.stamps})), write)


@served
def discard(broker: Broker, name: str) -> None:
    """Removes the server's copy, once the caller has its own."""
    path = outbox.place(broker.home, broker.user, name)
    if settled(broker, [name]):
        (remove_tree if path.is_dir() else remove)(path)
        with contextlib.suppress(OSError):  # others of its request are still there
            path.parent.rmdir()
