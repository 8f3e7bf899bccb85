"""What every operation works with. Each part is opened on first use, so a command pays only for
those that it needs."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from skyhop.base.callers import Caller, Login, Role, find_login
from skyhop.base.errors import ClusterDoesNotExist, PermissionDeniedError, SkyhopError, nearest
from skyhop.base.home import Home, user_name
from skyhop.base.reporter import Reporter
from skyhop.clusters.ledger import Ledger, Phase
from skyhop.clusters.records import Cluster, Clusters
from skyhop.providers.values import Order
from skyhop.state.database import Database, open_database
from skyhop.state.notes import Notes

if TYPE_CHECKING:
    from skyhop.catalog.store import Catalogs
    from skyhop.clusters.timeline import Timelines
    from skyhop.providers.interface import Provider
    from skyhop.providers.registry import Registry
    from skyhop.spec.config import Config
    from skyhop.spec.nodes import Node
    from skyhop.spec.problems import Problems
    from skyhop.storage.registry import Stores
    from skyhop.transport.link import Link

_LOCK_SECONDS = 3600
MOST_OPEN_LINKS = 24
"""Each takes three descriptors, of the 256 that macOS allows. The rest connect for each call."""


class Broker:
    def __init__(self, home: Home, reporter: Reporter, config_flags: Sequence[str] = ()) -> None:
        self.home = home
        self.reporter = reporter
        self._config_flags = config_flags
        self.config_layers: Sequence[Node] = ()
        """As written, once `config` has been read."""
        self._links: dict[tuple[str, str | None], Link] = {}
        self.caller: Caller | None = None
        """Only in a team server."""
        self.all_users = False

    @functools.cached_property
    def login(self) -> Login | None:
        """With one, operations run on that team server."""
        return find_login(self.home)

    @property
    def user(self) -> str:
        return self.caller.name if self.caller else user_name()

    def may_see(self, owner: str, workspace: str) -> bool:
        return not self.caller or self.caller.may_see(owner, workspace)

    def may_touch(self, owner: str) -> bool:
        return not self.caller or self.caller.may_touch(owner)

    def lists(self, owner: str, workspace: str) -> bool:
        """Whether a listing that names nothing shows it."""
        return self.may_see(owner, workspace) and (self._lists_others or owner == self.user)

    def listed(self) -> tuple[str, tuple[str, ...]]:
        """`lists`, as an SQL condition and its parameters."""
        caller = self.caller
        if not caller or (self._lists_others and caller.role is Role.ADMIN):
            return "1 = 1", ()
        shared = caller.workspaces if self._lists_others else ()
        condition = " OR ".join(["owner = ?", *["workspace = ?"] * len(shared)])
        return f"({condition})", (caller.name, *shared)

    @property
    def _lists_others(self) -> bool:
        return not self.caller or self.all_users or self.caller.role is Role.VIEWER

    def remember(self, what: str, value: object) -> None:
        """In the transaction that does it, in case the server dies and the request comes again."""
        if self.caller and self.caller.request:
            self.notes.write(self.caller.request, what, msgspec.to_builtins(value))

    def recalled(self, what: str) -> Any:
        request = self.caller and self.caller.request
        return self.notes.read(request).get(what) if request else None

    def require_own(self, what: str, owner: str) -> None:
        if not self.may_touch(owner):
            raise PermissionDeniedError(
                f"{what} belongs to another user.", "Only its owner or an admin may do that."
            )

    @functools.cached_property
    def database(self) -> Database:
        return open_database(self.home)

    @property
    def clusters(self) -> Clusters:
        return Clusters(self.database)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.database)

    @property
    def timelines(self) -> "Timelines":
        from skyhop.clusters.timeline import Timelines

        return Timelines(self.database)

    @property
    def notes(self) -> Notes:
        return Notes(lambda: self.database)

    @functools.cached_property
    def config(self) -> "Config":
        from skyhop.spec.config import config_layers
        from skyhop.spec.problems import Problems

        problems = Problems()
        self.config_layers = config_layers(self.home, self._config_flags, problems)
        return self._read_config(self.config_layers, problems)

    def reconfigure(self, settings: "Node") -> None:
        """In place of all the layers. What was made from the old config is made anew."""
        from skyhop.spec.problems import Problems

        self.config = self._read_config([settings], Problems())
        for name in ("catalogs", "registry", "stores"):
            self.__dict__.pop(name, None)

    def _read_config(self, layers: Sequence["Node"], problems: "Problems") -> "Config":
        from skyhop.providers.registry import config_keys, installed
        from skyhop.spec.config import Config, read_config

        config = Config()
        if layers:
            config = read_config(layers, installed(), config_keys, problems, _storage_clouds)
        if self.caller and self.caller.role is not Role.ADMIN:
            config = config.for_a_guest()
        for warning in problems.warnings:
            self.reporter.warn(warning)
        problems.raise_errors()
        return config

    @functools.cached_property
    def catalogs(self) -> "Catalogs":
        from skyhop.catalog.store import Catalogs

        return Catalogs(self.home, self.config.catalog_url, self.reporter)

    @functools.cached_property
    def registry(self) -> "Registry":
        from skyhop.providers.interface import Context
        from skyhop.providers.registry import Registry

        return Registry(Context(self.home, self.config, self.catalogs, self.reporter, self.notes))

    @functools.cached_property
    def stores(self) -> "Stores":
        from skyhop.storage.registry import Stores

        return Stores(self.registry.context)

    def sibling(self, config: "Config | None" = None) -> "Broker":
        """For another thread: it shares the database, and has links of its own."""
        other = Broker(self.home, self.reporter)
        shared = ("database", "config", "catalogs", "registry") if config is None else ("database",)
        other.__dict__ |= {name: getattr(self, name) for name in shared}
        if config is not None:
            other.config = config
        return other

    def in_workspace(self, name: str) -> "Broker":
        """With that workspace's accounts, if it still exists."""
        known = self.config.section("workspaces")
        if name == self.config.workspace or not known or name not in (*known, "default"):
            return self
        other = Broker(self.home, self.reporter, [f"active_workspace={json.dumps(name)}"])
        other.database, other.caller, other.login = self.database, self.caller, None
        other._links = self._links
        return other

    def provider(self, order: Order) -> "Provider":
        return self.registry.provider(order.placement.cloud)

    def cluster(self, name: str) -> Cluster:
        if cluster := name.isprintable() and self.clusters.find(name):
            if self.caller and self.caller.cluster == name:
                self.require_own(name, cluster.owner)
            return cluster
        known = [
            each.name for each in self.clusters.all() if self.lists(each.owner, each.workspace)
        ]
        match = nearest(name, known)
        advice = f"Did you mean {match!r}?" if match else "`skyhop status` lists the clusters."
        if name.isdecimal():
            advice = "For a managed job, use `skyhop jobs`."
        advice = self._namesake(name) or advice
        raise ClusterDoesNotExist(f"There is no cluster {name!r}.", advice)

    def _namesake(self, name: str) -> str | None:
        """Other work that the user may mean, and that bills until its own command ends it."""
        listed, whose = self.listed()
        found = name.isprintable() and self.database.run(
            "SELECT id, workers_of, replicas_of FROM jobs "
            f"WHERE ended_at IS NULL AND name = ? AND {listed} LIMIT 1",
            *(name, *whose),
        )
        if not found:
            return None
        ((job_id, pool, service),) = found
        if pool:
            kind, command = "pool", f"jobs pool down {name}"
        elif service:
            kind, command = "service", f"serve down {name}"
        else:
            kind, command = "managed job", f"jobs cancel {job_id}"
        return f"The {kind} of that name goes on until `skyhop {command}`."

    def close_entry(self, order: Order) -> None:
        """Only on proof that nothing of the order remains."""
        with self.database.transaction():
            self.ledger.update(order.id, phase=Phase.CLOSED)
            self.notes.clear(order.id)

    def record(self, name: str, text: str) -> None:
        """Says it now, and keeps it for `logs --provision`."""
        self.clusters.log(name, text)
        self.reporter.note(text)

    @contextlib.contextmanager
    def locked(self, name: str, *, interrupt: bool = False) -> Iterator[None]:
        from skyhop.state.locks import cluster_lock

        def waiting() -> None:
            self.reporter.working(f"Waiting for another command to finish with {name}")
            if interrupt:
                self.clusters.set_interrupted(name, True)

        with cluster_lock(self.home, name, _LOCK_SECONDS, waiting):
            if self.caller and self.clusters.find(name):
                self.cluster(name)  # another user may have taken the name during the wait
            self.clusters.set_interrupted(name, False)
            yield

    def give_way(self, name: str) -> None:
        if self.clusters.is_interrupted(name):
            raise SkyhopError(f"Another command is taking {name} down, so this one stops here.")

    def links(self, cluster: Cluster) -> list["Link"]:
        """One for each node, in rank order. Each connects on first use, until `close`."""
        from skyhop.transport.link import Link

        order = cluster.order
        assert order
        links = []
        for node in cluster.nodes:
            key = order.node_id(node.rank), node.address
            if key not in self._links:
                transport = self.provider(order).connect(order, node)
                self._links[key] = Link(
                    key[0],
                    transport,
                    self._python_for,
                    stays_open=len(self._links) < MOST_OPEN_LINKS,
                )
            links.append(self._links[key])
        return links

    def close_links(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    def __enter__(self) -> "Broker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.close_links()
        if database := self.__dict__.pop("database", None):
            database.close()

    def _python_for(self, platform: str) -> Path:
        from skyhop.transport.interpreter import python_archive

        return python_archive(
            self.home, platform, self.config.provision.python_archive, self.reporter
        )


def _storage_clouds() -> list[str]:
    from skyhop.storage.registry import installed

    return [point.load().cloud for point in installed().values()]
