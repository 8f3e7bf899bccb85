"""`Resources`: what a task asks of its machines."""

from collections.abc import Callable, Mapping
from typing import Any

from skyhop.base.errors import InputError
from skyhop.client import tasks
from skyhop.client.clusters import launching
from skyhop.client.opening import open_broker
from skyhop.clouds import Cloud
from skyhop.spec import resources as spec
from skyhop.spec.nodes import from_python
from skyhop.spec.problems import Location
from skyhop.spec.task import Task, TaskFile
from skyhop.spec.task_reader import Overrides
from skyhop.spec.task_writer import as_config

_PLACE = ("cloud", "region", "zone")


def read_config(config: Mapping[str, object], source: str) -> TaskFile:
    with open_broker() as broker:
        return tasks.read(broker, lambda _: ([from_python(config, Location(source))], Overrides()))


class Resources:
    """Takes the keys of a task file's `resources`, and checks them at once."""

    def __init__(
        self,
        cloud: object = None,
        instance_type: str | None = None,
        cpus: float | str | None = None,
        memory: float | str | None = None,
        accelerators: object = None,
        **fields: Any,
    ) -> None:
        fields |= {"cpus": cpus, "memory": memory, "accelerators": accelerators}
        given = {"cloud": cloud, "instance_type": instance_type, **fields}
        self._config = {key: value for key, value in given.items() if value is not None}
        alternatives = read_config({"resources": self._config}, "Resources").tasks[0].resources
        if len(alternatives) > 1:
            raise InputError(
                "One Resources is one alternative.", "Give set_resources a list or set."
            )
        self._spec = alternatives[0]
        self._on_change: Callable[[], object] = lambda: None

    @classmethod
    def from_yaml_config(
        cls, config: Mapping[str, Any] | None
    ) -> "set[Resources] | list[Resources]":
        return of_task(read_config({"resources": config}, "Resources").tasks[0])

    def to_yaml_config(self) -> dict[str, Any]:
        return as_config(self._spec) | (
            {"hooks": self._config["hooks"]} if "hooks" in self._config else {}
        )

    def copy(self, **override: Any) -> "Resources":
        config = self.to_yaml_config()
        if "infra" in override:
            config = {key: value for key, value in config.items() if key not in _PLACE}
        return Resources(**config | override)

    def override_autostop_config(
        self, down: bool = False, idle_minutes: float | None = None, wait_for: object = None
    ) -> None:
        """In place, and so also for the task whose `resources` gave this one."""
        if down or idle_minutes is not None:
            given = {"down": down or None, "idle_minutes": idle_minutes, "wait_for": wait_for}
            timer = self.autostop or {}
            new = self.copy(autostop=timer | {k: v for k, v in given.items() if v is not None})
            self._config, self._spec = new._config, new._spec
            self._on_change()

    def get_cost(self, seconds: float) -> float:
        """Of one node's compute, at the cheapest offer that fits."""
        task = Task(resources=(self._spec,))
        with open_broker() as broker:
            plan = launching.plan(broker, task, all_clouds=True)
        plan.require_fit(task)
        return plan.candidates[0].compute_per_hour * seconds / 3600

    @property
    def cloud(self) -> Cloud | None:
        name = self._spec.cloud
        kinds = (kind for kind in Cloud.__subclasses__() if kind() == name)
        return next(kinds, Cloud)(name) if name else None

    @property
    def accelerators(self) -> dict[str, float] | None:
        wanted = self._spec.accelerator
        return {wanted.name: wanted.count} if wanted else None

    @property
    def disk_size(self) -> int:
        return self._spec.disk_gb

    @property
    def use_spot(self) -> bool:
        return self._spec.use_spot

    def __getattr__(self, name: str) -> Any:
        if name not in (*spec.Resources.__struct_fields__, "image_id"):
            raise AttributeError(name)
        return self.to_yaml_config().get(name)

    def __repr__(self) -> str:
        return f"Resources({self._spec})"


def of_task(task: Task) -> "set[Resources] | list[Resources]":
    """A list when they are in order of preference, and otherwise a set."""
    found = [Resources(**as_config(each)) for each in task.resources]
    return found if task.ordered else set(found)
