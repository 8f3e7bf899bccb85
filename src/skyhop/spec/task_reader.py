"""Documents, and the flags over them, to tasks."""

import os
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from skyhop.base.errors import nearest, suggestion
from skyhop.spec.alternatives import expand
from skyhop.spec.mounts import GitWorkdir, Output, Storage, Transfer, node_path, url_scheme
from skyhop.spec.nodes import Entries, Entry, Node, is_null, overlay, rewrite
from skyhop.spec.problems import Location, Problems, quoted
from skyhop.spec.shapes import Fields
from skyhop.spec.task import Header, Missing, Task, TaskFile
from skyhop.spec.task_format import HEADER, TASK
from skyhop.spec.variables import (
    SERVER_SECRET,
    Secret,
    Variable,
    looks_secret,
    read_variables,
    settle,
    substitute,
)
from skyhop.spec.vocabulary import Vocabulary

_SUBSTITUTED = ("file_mounts", "service", "workdir", "volumes", "outputs")
AS_WRITTEN = (
    *("name", "num_nodes", "setup", "run", "max_duration", "estimated_duration"),
    *("budget", "deadline", "changeover", "hold_on_failure", "max_concurrent"),
    *("service", "pool", "event_callback", "api_server_access"),
)
_PLACE = ("infra", "cloud", "region", "zone")
_REGISTRY_LOGIN = {f"SKYPILOT_DOCKER_{part}" for part in ("USERNAME", "PASSWORD", "SERVER")}


class Overrides(Struct, frozen=True, kw_only=True):
    """What the caller sets over the file."""

    fields: Mapping[str, Node] = {}
    resources: Mapping[str, Node] = {}
    envs: Sequence[Variable] = ()
    secrets: Sequence[Variable] = ()
    secret_files: Sequence[str] = ()


def read_tasks(
    documents: Sequence[Node], overrides: Overrides, names: Vocabulary, problems: Problems
) -> TaskFile:
    """Mistakes go to `problems`, and the result is whole only if there are none."""
    header: Header | None = None
    if len(documents) > 1 and _is_header(documents[0]):
        header = HEADER.read(documents[0], "", problems)
    bodies = documents[1:] if header else documents
    if len(bodies) > 1:
        overrides = _for_several(overrides, problems)
        if header and "budget" in overrides.fields:
            header = replace(header, budget=None)
    reader = _TaskReader(overrides, names, problems)
    tasks = tuple(reader.read(body) for body in bodies)
    if header and header.execution == "parallel":
        _check_group(header, tasks, documents[0].at, problems)
    _check_dependencies(tasks, bodies, problems)
    return TaskFile(tasks, header, tuple(dict.fromkeys(reader.missing)))


def _for_several(overrides: Overrides, problems: Problems) -> Overrides:
    """What limits the bill holds for every task: a rehearsal must never reach a real cloud."""
    limits = (*_PLACE, "budget", "max_duration", "max_hourly_cost")
    for key, node in {**overrides.fields, **overrides.resources}.items():
        if key not in limits:
            problems.warn(node.at, "It is left out, as the file has several tasks. Set it in each.")
    return replace(
        overrides,
        fields={key: node for key, node in overrides.fields.items() if key in limits},
        resources={key: node for key, node in overrides.resources.items() if key in limits},
    )


def _is_header(document: Node) -> bool:
    if not isinstance(document, Entries):
        return False
    keys = set(document.entries)
    return "execution" in keys or (bool(keys) and keys <= HEADER.fields.keys())


def _check_group(header: Header, tasks: Sequence[Task], at: Location, problems: Problems) -> None:
    names = {task.name for task in tasks}
    if None in names or len(names) < len(tasks):
        problems.error(at, "Each task of a job group needs a name of its own.")
    for name in set(header.primary_tasks) - names:
        problems.error(at, f"primary_tasks names {quoted(name)}, which is not a task here.")


def _check_dependencies(tasks: Sequence[Task], bodies: Sequence[Node], problems: Problems) -> None:
    if not any(task.depends_on for task in tasks):
        return
    import graphlib

    names = [task.name for task in tasks if task.name]
    for task, body in zip(tasks, bodies, strict=True):
        for name in task.depends_on:
            if names.count(name) != 1:
                fault = (
                    "Several tasks have that name." if name in names else suggestion(name, names)
                )
                at = body.entries["depends_on"].at if isinstance(body, Entries) else body.at
                problems.error(at, f"depends_on can't name {quoted(name)}. {fault}".strip())
    try:
        graphlib.TopologicalSorter({task.name: task.depends_on for task in tasks}).prepare()
    except graphlib.CycleError as error:
        problems.error(
            bodies[0].at, f"These tasks wait for each other: {' > '.join(error.args[1])}."
        )


class _TaskReader:
    def __init__(self, overrides: Overrides, names: Vocabulary, problems: Problems) -> None:
        self._overrides = overrides
        self._names = names
        self._problems = problems
        self.missing: list[Missing] = []

    def read(self, document: Node) -> Task:
        problems = self._problems
        if not isinstance(document, Entries):
            problems.error(document.at, "A task is a mapping with keys such as resources and run.")
            return Task()
        flags = {key: Entry(node.at, node) for key, node in self._overrides.fields.items()}
        merged = overlay(document, Entries(document.at, flags))
        assert isinstance(merged, Entries)
        entries = merged.entries
        envs, secrets, held = self._variables(entries)
        values = {n: v.value for n, v in (envs | secrets).items() if v.value is not None}
        for key in entries.keys() & _SUBSTITUTED:
            value = rewrite(entries[key].value, lambda text: substitute(text, values))
            entries[key] = Entry(entries[key].at, value)
        fields: Fields = TASK.read(Entries(document.at, entries), "", problems)
        fields.exclude("service", "pool", problems)
        if fields.get("volume_mounts"):
            problems.warn(fields.at("volume_mounts"), "volume_mounts has no effect. Use volumes.")
        if fields.get("api_server_access"):
            warning = "api_server_access has no effect: a job can't submit others."
            problems.warn(fields.at("api_server_access"), warning)

        section = fields.get("resources", Fields(document.at))
        alternatives = expand(section, self._overrides.resources, self._names, problems)
        if "pool" in fields and any(each.ports for each in alternatives.resources):
            problems.error(fields.at("pool"), "A pool can't open ports. Remove resources.ports.")
        config = self._config(fields)
        files, storage = self._mounts(fields.get("file_mounts", Fields(document.at)))
        outputs = fields.get("outputs", ())
        for item in fields.get("managed_secrets", ()):
            held += [item] if isinstance(item, str) else item.locations
        return Task(
            **{key: fields[key] for key in AS_WRITTEN if key in fields},
            resources=alternatives.resources,
            ordered=alternatives.ordered,
            envs={name: variable.value or "" for name, variable in envs.items()},
            secrets={name: Secret(variable.value or "") for name, variable in secrets.items()},
            secret_files=tuple(
                os.path.realpath(_absolute(p)) for p in self._overrides.secret_files
            ),
            managed_secrets=tuple(held),
            workdir=self._workdir(fields),
            file_mounts=files,
            storage_mounts=storage,
            volumes=dict(fields.get("volumes", {})),
            outputs=tuple(
                Output(each.remote, _absolute(each.local))
                for each in outputs
                if isinstance(each, Output)
            ),
            reads=tuple(Transfer(*pair) for pair in fields.get("inputs", {}).items()),
            writes=tuple(each for each in outputs if isinstance(each, Transfer)),
            depends_on=tuple(fields.get("depends_on", ())),
            matrix=self._matrix(fields.get("matrix", Fields(document.at)), envs),
            hooks=(*config.pop("hooks", ()), *alternatives.hooks),
            config=config,
        )

    def _variables(
        self, entries: dict[str, Entry]
    ) -> tuple[dict[str, Variable], dict[str, Variable], list[str]]:
        """The plain variables, the secrets, and the names of secrets that a server holds."""
        envs = settle([*self._declared(entries, "envs"), *self._overrides.envs], self._problems)
        declared = self._declared(entries, "secrets")
        held = [
            v.name.removeprefix(SERVER_SECRET) for v in declared if v.name.startswith(SERVER_SECRET)
        ]
        inline = [v for v in declared if not v.name.startswith(SERVER_SECRET)]
        secrets = settle([*inline, *self._overrides.secrets], self._problems)
        for name in envs.keys() & secrets.keys():
            plain = envs.pop(name)
            if secrets[name].value is None:  # declared a secret and given by --env: still a secret
                secrets[name] = plain
        for way, variables in (
            ("--env {}=...", envs),
            ("--secret {}, once it is exported.", secrets),
        ):
            self.missing += [
                Missing(name, f"{at}: {name} has no value. Give it one with {way.format(name)}")
                for name, value, at in variables.values()
                if value is None
            ]
        for name, value, at in envs.values():
            if value and looks_secret(name):
                advice = "Give it under secrets or with --secret, to keep it out of logs and disks."
                self._problems.warn(at, f"{name} looks like a secret. {advice}")
        login = (envs | secrets).keys() & _REGISTRY_LOGIN
        if login and login != _REGISTRY_LOGIN:
            lacking = " and ".join(sorted(_REGISTRY_LOGIN - login))
            at = (envs | secrets)[min(login)].at
            self._problems.error(at, f"A registry login also needs {lacking}.")
        return envs, secrets, held

    def _declared(self, entries: dict[str, Entry], key: str) -> list[Variable]:
        entry = entries.pop(key, None)
        if entry is None or is_null(entry.value):
            return []
        return read_variables(entry.value, key, self._problems)

    def _matrix(self, matrix: Fields, declared: Collection[str]) -> dict[str, tuple[str, ...]]:
        for name, values in matrix.items():
            settle([Variable(name, value, matrix.at(name)) for value in values], self._problems)
            if not values:
                self._problems.error(matrix.at(name), f"matrix.{name} needs at least one value.")
            if name not in declared and (near := nearest(name, set(declared) - matrix.keys())):
                self._problems.warn(matrix.at(name), f"envs has no {name}. Did you mean {near}?")
        return {name: tuple(values) for name, values in matrix.items()}

    def _config(self, fields: Fields) -> Fields:
        config = Fields(fields.location)
        if "experimental" in fields:
            self._problems.warn(
                fields.at("experimental"),
                "'experimental.config_overrides' is an older spelling. Write 'config'.",
            )
            config.update(fields["experimental"].get("config_overrides", {}))
        config.update(fields.get("config", {}))
        return config

    def _workdir(self, fields: Fields) -> str | GitWorkdir | None:
        workdir: str | GitWorkdir | None = fields.get("workdir")
        if not isinstance(workdir, str):
            return workdir
        path = self._local(workdir, fields.at("workdir"), is_mount=False)
        if os.path.isfile(path):
            self._problems.error(
                fields.at("workdir"), f"workdir {quoted(workdir)} is not a folder."
            )
        return path

    def _mounts(self, mounts: Fields) -> tuple[dict[str, str], dict[str, Storage]]:
        files, storage = {}, {}
        for written, source in mounts.items():
            at, target = mounts.at(written), node_path(written)
            if target == "/" or not target.startswith(("/", "~")) or "\0" in target:
                self._problems.error(
                    at, f"Can't mount at {quoted(written)}. Name a path below / or ~."
                )
            elif isinstance(source, Storage):
                paths = (p if url_scheme(p) else self._local(p, at) for p in source.source)
                storage[target] = replace(source, source=tuple(paths))
            elif url_scheme(source):
                storage[target] = Storage(source=(source,), mode="COPY")
            else:
                files[target] = self._local(source, at)
        return files, storage

    def _local(self, path: str, at: Location, is_mount: bool = True) -> str:
        # An empty path, as an empty variable leaves, must not come to mean the current folder.
        if not path or not os.path.exists(_absolute(path)):
            where = "" if path.startswith(("/", "~")) else f" (from {os.getcwd()})"
            self.missing.append(Missing(path, f"{at}: {path!r} does not exist{where}.", is_mount))
        return _absolute(path)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
