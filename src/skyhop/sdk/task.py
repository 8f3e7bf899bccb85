"""`Task` and `Dag`: builders that are read afresh at each launch, so a late change counts."""

import contextvars
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from skyhop.base.errors import InputError
from skyhop.client import tasks
from skyhop.client.opening import open_broker
from skyhop.sdk.gaps import refuse
from skyhop.sdk.resources import Resources, of_task, read_config
from skyhop.sdk.storage import Storage
from skyhop.spec.nodes import Entries, Node, from_python, to_python
from skyhop.spec.problems import Location, Problems
from skyhop.spec.task import TaskFile
from skyhop.spec.task_reader import Overrides
from skyhop.spec.variables import Secret, read_variables

Pairs = Mapping[str, Any] | Iterable[tuple[str, Any]]

_SOURCE = Location("Task")
_current_dag: contextvars.ContextVar["Dag | None"] = contextvars.ContextVar("dag", default=None)


def source_of(task: "Task | Dag") -> tasks.Source:
    if not isinstance(task, Task | Dag):
        raise InputError(
            f"A Task is needed here, not a {type(task).__name__}.",
            "Make one with Task(run=...) or Task.from_yaml(path).",
        )
    return task._source


class _Key:
    """An attribute that is a key of the task file. Until it is touched, it stays as written."""

    def __init__(self, default: object = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, task: "Task", owner: type) -> Any:
        value = to_python(from_python(task._config.get(self._name), _SOURCE))
        return self._default if value is None else value

    def __set__(self, task: "Task", value: object) -> None:
        task._config[self._name] = value


class Task:
    name = _Key()
    setup = _Key()
    run = _Key()
    workdir = _Key()
    num_nodes = _Key(1)
    file_mounts = _Key()
    volumes = _Key()
    outputs = _Key()
    max_duration = _Key()
    service = _Key()
    estimated_duration = _Key()
    deadline = _Key()
    budget = _Key()
    matrix = _Key()

    def __init__(
        self,
        name: str | None = None,
        *,
        envs: Pairs | None = None,
        secrets: Pairs | None = None,
        resources: Resources | Iterable[Resources] | None = None,
        storage_mounts: Mapping[str, Storage] | None = None,
        docker_image: str | None = None,
        blocked_resources: None = None,
        **keys: Any,
    ) -> None:
        """`keys` are those of a task file: `run`, `setup`, `workdir`, `num_nodes` and the rest."""
        refuse(blocked_resources=blocked_resources)
        self._config: dict[str, Any] = {"name": name, **keys}
        self.envs: dict[str, Any] = dict(envs or {})
        self.secrets: dict[str, Any] = {}
        self.update_secrets(secrets or {})
        self.update_storage_mounts(storage_mounts or {})
        if resources is not None:
            self.set_resources(resources)
        if docker_image:
            self.set_resources_override({"image_id": f"docker:{docker_image}"})
        self.best_resources: Resources | None = None
        self.time_estimator: Callable[[Resources], float] | None = None
        if (dag := _current_dag.get()) is not None:
            dag.add(self)

    @classmethod
    def from_yaml(cls, yaml_path: str | os.PathLike[str]) -> "Task":
        problems = Problems()
        return cls._of(tasks.file_documents(Path(yaml_path).expanduser(), problems), problems)

    @classmethod
    def from_yaml_str(cls, yaml_str: str) -> "Task":
        from skyhop.spec.document import parse_documents

        problems = Problems()
        return cls._of(parse_documents(yaml_str, "<string>", problems), problems)

    @classmethod
    def from_yaml_config(
        cls,
        config: Mapping[str, Any],
        env_overrides: Pairs | None = None,
        secrets_overrides: Pairs | None = None,
    ) -> "Task":
        task = cls._of([from_python(config, _SOURCE)], Problems())
        return task.update_envs(env_overrides or {}).update_secrets(secrets_overrides or {})

    @classmethod
    def _of(cls, documents: list[Node], problems: Problems) -> "Task":
        documents = documents or [from_python({}, _SOURCE)]
        problems.raise_errors()
        with open_broker() as broker:
            tasks.single(tasks.read(broker, lambda _: (documents, Overrides())), complete=False)
        document = documents[-1]
        assert isinstance(document, Entries)
        return cls._of_keys({key: entry.value for key, entry in document.entries.items()})

    @classmethod
    def _of_keys(cls, keys: dict[str, Any]) -> "Task":
        def variables(section: str) -> dict[str, str | None]:
            node = from_python(keys.pop(section, None) or {}, _SOURCE)
            return {v.name: v.value for v in read_variables(node, section, problems)}

        problems = Problems()
        task = cls(envs=variables("envs"), secrets=variables("secrets"))
        problems.raise_errors()
        task._config.update(keys)
        return task

    def to_yaml_config(self) -> dict[str, Any]:
        """Secrets appear by name only."""
        config = to_python(from_python(self._config, _SOURCE))
        config |= {"envs": dict(self.envs), "secrets": dict.fromkeys(self.secrets)}
        return {key: value for key, value in config.items() if value not in (None, {})}

    def validate(self) -> None:
        tasks.single(self._read())

    def _read(self) -> TaskFile:
        return read_config(self._document(), "Task")

    def _source(self, _: Problems) -> tuple[list[Node], Overrides]:
        return [from_python(self._document(), _SOURCE)], Overrides()

    def _document(self) -> dict[str, Any]:
        if callable(self._config.get("run")):
            raise InputError("run must be a script.", "Branch on $SKYPILOT_NODE_RANK inside it.")
        return {**self._config, "envs": self.envs, "secrets": self.secrets}

    @property
    def resources(self) -> set[Resources] | list[Resources]:
        found = of_task(self._read().tasks[0])
        for each in found:
            each._on_change = lambda: self.set_resources(found)
        return found

    def get_resource_config(self) -> dict[str, Any]:
        """The `resources` section, to change and give to `set_resources`."""
        return dict(self.to_yaml_config().get("resources", {}))

    def is_controller_task(self) -> bool:
        """Admin policies ask this. No controller is ever made from a `Task`."""
        return False

    def set_resources(
        self, resources: Resources | Iterable[Resources] | Mapping[str, Any]
    ) -> "Task":
        """A list is an order of preference; a set leaves the choice to the planner."""
        if isinstance(resources, Mapping):
            self._config["resources"] = dict(resources)
            return self
        key = "ordered" if isinstance(resources, list) else "any_of"
        alternatives = [resources] if isinstance(resources, Resources) else list(resources)
        configs = [each.to_yaml_config() for each in alternatives]
        self._config["resources"] = configs[0] if len(configs) == 1 else {key: configs}
        return self

    def set_resources_override(self, override: Mapping[str, Any]) -> "Task":
        current = self.resources
        return self.set_resources(type(current)(each.copy(**override) for each in current))

    def update_envs(self, envs: Pairs) -> "Task":
        self.envs.update(envs)
        return self

    def update_secrets(self, secrets: Pairs) -> "Task":
        self.secrets.update({k: None if v is None else Secret(v) for k, v in dict(secrets).items()})
        return self

    def update_workdir(
        self, workdir: str | None = None, git_url: str | None = None, git_ref: str | None = None
    ) -> "Task":
        self.workdir = {"url": git_url, "ref": git_ref} if git_url else workdir or self.workdir
        return self

    def set_file_mounts(self, file_mounts: Mapping[str, Any] | None) -> "Task":
        return self._replace_mounts(file_mounts or {}, storage=False)

    def update_file_mounts(self, file_mounts: Mapping[str, Any]) -> "Task":
        self.file_mounts = {**(self.file_mounts or {}), **file_mounts}
        return self

    def set_storage_mounts(self, storage_mounts: Mapping[str, Storage] | None) -> "Task":
        return self._replace_mounts({}, storage=True).update_storage_mounts(storage_mounts or {})

    def update_storage_mounts(self, storage_mounts: Mapping[str, Storage]) -> "Task":
        mounts = {path: vars(storage) for path, storage in storage_mounts.items()}
        return self.update_file_mounts(mounts) if mounts else self

    def set_volumes(self, volumes: Mapping[str, Any]) -> "Task":
        self.volumes = dict(volumes)
        return self

    def update_volumes(self, volumes: Mapping[str, Any]) -> "Task":
        return self.set_volumes({**(self.volumes or {}), **volumes})

    def set_service(self, service: Mapping[str, Any] | None) -> "Task":
        self.service = service
        return self

    def set_time_estimator(self, estimator: Callable[[Resources], float]) -> "Task":
        """It gives the seconds that the task takes on each of its alternatives."""
        self.time_estimator = estimator
        return self

    def set_inputs(self, inputs: str, estimated_size_gigabytes: float) -> "Task":
        self._config["inputs"] = {inputs: estimated_size_gigabytes}
        return self

    def set_outputs(self, outputs: str, estimated_size_gigabytes: float) -> "Task":
        self.outputs = {outputs: estimated_size_gigabytes}
        return self

    def _replace_mounts(self, mounts: Mapping[str, Any], storage: bool) -> "Task":
        """Both kinds share one key, and setting one kind leaves the other."""
        others = {
            k: v for k, v in (self.file_mounts or {}).items() if isinstance(v, dict) != storage
        }
        self.file_mounts = {**others, **mounts}
        return self

    def __rshift__(self, other: "Task") -> "Task":
        dag = _current_dag.get()
        if dag is None:
            raise InputError("`a >> b` only works inside `with Dag():`.")
        dag.add_edge(self, other)
        return other

    def __repr__(self) -> str:
        return f"Task({self.name or ''})"


class Dag:
    """Collects the tasks that are made inside its `with` block."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.execution = "serial"
        self.tasks: list[Task] = []
        self.edges: list[tuple[Task, Task]] = []

    def __enter__(self) -> "Dag":
        self._outer = _current_dag.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current_dag.reset(self._outer)

    def __len__(self) -> int:
        return len(self.tasks)

    def set_execution(self, execution: object) -> None:
        """`parallel` makes its tasks a job group."""
        self.execution = str(getattr(execution, "value", execution)).lower()

    def _source(self, _: Problems) -> tuple[list[Node], Overrides]:
        names = [task.name or f"task{index}" for index, task in enumerate(self.tasks)]
        documents: list[dict[str, Any]] = [{"name": self.name, "execution": self.execution}]
        for task, name in zip(self.tasks, names, strict=True):
            parents = [
                names[self.tasks.index(first)] for first, second in self.edges if second is task
            ]
            documents.append(
                {**task._document(), "name": name} | ({"depends_on": parents} if parents else {})
            )
        return [from_python(each, _SOURCE) for each in documents], Overrides()

    def add(self, task: Task) -> None:
        if task not in self.tasks:
            self.tasks.append(task)

    def remove(self, task: Task) -> None:
        self.tasks.remove(task)
        self.edges = [edge for edge in self.edges if task not in edge]

    def add_edge(self, first: Task, second: Task) -> None:
        self.add(first)
        self.add(second)
        self.edges.append((first, second))
