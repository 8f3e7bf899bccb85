"""The calls of `skyhop.serve`."""

import enum
from collections.abc import Sequence
from typing import TextIO

from msgspec.structs import asdict

from skyhop.base.errors import InputError, suggestion
from skyhop.client import services, tasks
from skyhop.client.opening import open_broker
from skyhop.sdk.admission import admit
from skyhop.sdk.results import Record
from skyhop.sdk.streams import as_text
from skyhop.sdk.task import Dag, Task, source_of
from skyhop.serve.records import ReplicaStatus as ReplicaStatus
from skyhop.serve.records import ServiceStatus as ServiceStatus
from skyhop.serve.records import UpdateMode as UpdateMode


class ServiceComponent(str, enum.Enum):
    CONTROLLER = services.CONTROLLER
    LOAD_BALANCER = services.LOAD_BALANCER
    REPLICA = services.REPLICA


def up(task: Task | Dag, service_name: str | None = None) -> tuple[str, str]:
    """The service's name and its endpoint, which holds requests until a replica is ready."""
    with open_broker() as broker:
        read = tasks.single(admit(broker, source_of(task), tasks.Request("serve.up")))
        services.plan(broker, read)
        done = services.up(broker, read, service_name or read.name)
    return done.name, done.endpoint


def update(
    task: Task | Dag, service_name: str, mode: UpdateMode | str = UpdateMode.ROLLING
) -> None:
    chosen = UpdateMode(_one_of(UpdateMode, mode))
    with open_broker() as broker:
        read = tasks.single(admit(broker, source_of(task), tasks.Request("serve.update")))
        services.plan(broker, read)
        services.update(broker, service_name, read, chosen)


def status(service_names: str | Sequence[str] | None = None) -> list[Record]:
    """A record for each service, with one for each of its replicas in `replica_info`."""
    with open_broker() as broker:
        views = services.status(broker, _listed(service_names))
    replicas = [[Record(asdict(each)) for each in view.replicas] for view in views]
    return [
        Record(asdict(view), replicas=own, replica_info=own)
        for view, own in zip(views, replicas, strict=True)
    ]


def down(
    service_names: str | Sequence[str] | None = None, all: bool = False, purge: bool = False
) -> None:
    """Returns once their machines have gone."""
    if bool(service_names) == all:
        raise InputError("Give service_names or all: one of them.")
    with open_broker() as broker:
        chosen = services.select(broker, _listed(service_names))
        for name in chosen:
            services.down(broker, name, purge)
        for name in chosen:
            services.wait_until_down(broker, name)


def terminate_replica(service_name: str, replica_id: int, purge: bool = False) -> None:
    with open_broker() as broker:
        services.dismiss_replica(broker, service_name, replica_id)


def tail_logs(
    service_name: str,
    target: ServiceComponent | str,
    replica_id: int | None = None,
    follow: bool = True,
    output_stream: TextIO | None = None,
    tail: int | None = None,
) -> None:
    part, chosen = _one_of(ServiceComponent, target), [] if replica_id is None else [replica_id]
    with open_broker() as broker, as_text(output_stream) as write:
        services.logs(broker, service_name, part, chosen, write, follow=follow, tail=tail or 0)


def sync_down_logs(
    service_name: str,
    local_dir: str = "~/sky_logs",
    *,
    targets: str | Sequence[str] | None = None,
    replica_ids: Sequence[int] | None = None,
    tail: int | None = None,
) -> str:
    """The folder that holds the files."""
    parts = [_one_of(ServiceComponent, each) for each in _listed(targets) or ServiceComponent]
    with open_broker() as broker:
        return services.save_logs(
            broker, service_name, parts, replica_ids or (), local_dir, tail or 0
        )


def _listed(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def _one_of(kind: type[enum.Enum], given: str) -> str:
    choices: list[str] = [each.value for each in kind]
    if given not in choices:
        raise InputError(f"{given!r} is no {kind.__name__}. {suggestion(given, choices)}")
    return choices[choices.index(given)]
