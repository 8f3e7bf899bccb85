"""Turns ENTRY and the task flags into a task."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skyhop.cli.options import together

if TYPE_CHECKING:
    from skyhop.client.tasks import Request
    from skyhop.clusters.broker import Broker
    from skyhop.spec.nodes import Node
    from skyhop.spec.problems import Problems
    from skyhop.spec.task import TaskFile
    from skyhop.spec.task_reader import Overrides

_FIELDS = (
    "name",
    "workdir",
    "num_nodes",
    "max_duration",
    "budget",
    "estimated_duration",
    "deadline",
    "hold_on_failure",
    "max_concurrent",
)
_RESOURCES = (
    *("infra", "cloud", "region", "zone", "gpus", "cpus", "memory", "instance_type", "use_spot"),
    *("disk_size", "disk_tier", "network_tier", "local_disk", "image_id", "ports"),
    *("max_hourly_cost", "priority", "job_recovery"),
)

argument = click.argument("entry", nargs=-1, type=click.Path(readable=False))
task_flags = together(
    click.option("-n", "--name", help="The task's name."),
    click.option("--workdir", type=click.Path(), help="A folder to sync to ~/sky_workdir."),
    click.option("--git-url", help="A git repository to use as the workdir."),
    click.option("--git-ref", help="Its branch, tag or commit."),
    click.option("--infra", metavar="CLOUD[/REGION[/ZONE]]", help="Where it may run."),
    *(click.option(f"--{older}", hidden=True) for older in ("cloud", "region", "zone")),
    click.option("--num-nodes", metavar="N", help="How many nodes, the head included."),
    click.option("--gpus", metavar="NAME[:N]", help="Accelerators on each node, such as A100:8."),
    click.option("--cpus", metavar="N[+]", help="vCPUs on each node: exactly, or with + at least."),
    click.option("--memory", metavar="GB[+]", help="Memory on each node."),
    click.option("-t", "--instance-type", help="An exact kind of machine."),
    click.option("--use-spot/--no-use-spot", default=None, help="Use spot machines."),
    click.option("--max-hourly-cost", metavar="USD", help="The most that one node may cost."),
    click.option("--disk-size", metavar="GB", help="The boot disk.  [default: 256]"),
    click.option("--disk-tier", metavar="TIER", help="low, medium, high, ultra or best."),
    click.option("--network-tier", metavar="TIER", help="standard or best."),
    click.option("--local-disk", metavar="MODE:GB[+]", help="Instance storage, such as nvme:500+."),
    click.option("--image-id", help="A machine image, or docker:IMAGE."),
    click.option("--ports", multiple=True, metavar="PORTS", help="Such as 8080 or 9000-9010."),
    click.option("--priority", hidden=True),
    click.option("--max-duration", metavar="TIME", help="Stop the job after this long."),
    click.option("--estimated-duration", metavar="TIME", help="How long it is likely to run."),
    click.option("--budget", metavar="USD", help="Stop once it has cost this much."),
    click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable."),
    click.option("--env-file", multiple=True, type=click.Path(), help="Read variables."),
    click.option("--secret", multiple=True, metavar="NAME[=VALUE]", help="Set a secret."),
    click.option("--secret-file", multiple=True, type=click.Path(), help="Read secrets."),
)


def one_cluster(_: click.Context, __: click.Parameter, names: Sequence[str]) -> str | None:
    """The second -c of `launch -c dev bash -c ls` would rent a cluster called ls."""
    if len(set(names)) > 1:
        raise click.UsageError("-c is given twice. If one is your command's, put -- before that.")
    return names[0] if names else None


def bare_name_error(word: str) -> click.UsageError:
    return click.UsageError(
        f"To name the cluster, write -c {word}. To run that as a command, put -- before it."
    )


class TakesACommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            advice = "If it is for your own command, put -- before that."
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None


def load(
    broker: "Broker",
    entry: Sequence[str],
    flags: Mapping[str, Any],
    request: "Request | None" = None,
) -> "TaskFile":
    from skyhop.client.tasks import Request
    from skyhop.client.tasks import read_for as read

    _check_arguments(entry, flags)
    if entry and "--" not in sys.argv:
        _check_bare_command(broker, entry)
    if broker.config.admin_policy:  # only then is the SDK worth its import
        from skyhop.sdk.admission import admit as read
    request = request or Request("launch")
    return read(broker, lambda p: (_documents(entry, p), _overrides(flags, p)), request)


def history(arguments: Sequence[str]) -> str:
    """The command as it can be pasted back, with secrets by name alone."""
    from skyhop.spec.variables import looks_secret

    words = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag, prefix, pair = before, "", word
        if word.startswith(("--secret=", "--env=")):
            flag, _, pair = word.partition("=")
            prefix = f"{flag}="
        name = pair.partition("=")[0]
        if flag == "--secret" or (flag == "--env" and looks_secret(name)):
            word = prefix + name
        words.append(re.sub(r"(https?://)[^/@\s]+@", r"\1", word))
    return shlex.join(["skyhop", *words])


def is_task_file(word: str) -> bool:
    """What looks like one is never run as a command, even when it is broken or absent."""
    if word.lower().endswith((".yaml", ".yml")) and not re.search(r"\s", word):
        return True
    if not os.path.exists(word) or os.path.isdir(word):
        return False
    is_yaml = word.lower().endswith((".yaml", ".yml"))
    return is_yaml or not (os.access(word, os.X_OK) or word.endswith((".sh", ".py")))


def _check_arguments(entry: Sequence[str], flags: Mapping[str, Any]) -> None:
    from skyhop.spec.variables import looks_secret

    if len(entry) < 2:
        return
    if is_task_file(entry[0]):
        strays = entry[1:]
    else:
        strays = entry[:1] if flags["env"] or flags["secret"] or is_task_file(entry[-1]) else ()
    for word in strays:
        if pair := re.match(r"([A-Za-z_][\w-]*)=", word):
            hidden = flags["secret"] or looks_secret(pair[1])
            shown, flag = (f"{pair[1]}=...", "--secret or --env") if hidden else (word, "--env")
            raise click.UsageError(f"{shown} needs its own {flag}.")
    if is_task_file(entry[0]):
        raise click.UsageError(f"{entry[0]} is a task file, so it takes no further arguments.")


def _check_bare_command(broker: "Broker", entry: Sequence[str]) -> None:
    import shutil

    if "/" not in entry[0] and entry[0].endswith((".py", ".sh")) and os.path.isfile(entry[0]):
        program = "python" if entry[0].endswith(".py") else "bash"
        raise click.UsageError(
            f"To send {entry[0]} and run it, end with `--workdir . -- {program} {entry[0]}`."
        )
    if len(entry) == 1:
        return
    is_yaml = entry[1].lower().endswith((".yaml", ".yml")) and os.path.isfile(entry[1])
    if len(entry) == 2 and is_yaml and not shutil.which(entry[0]):
        raise bare_name_error(entry[0])
    given = (
        sys.argv[len(sys.argv) - sys.argv[::-1].index(entry[0]) :] if entry[0] in sys.argv else []
    )
    if taken := [word.partition("=")[0] for word in given if word.startswith("-")]:
        broker.reporter.warn(
            f"Skyhop took {' '.join(taken)} for itself. For a command's flags, put -- before it."
        )


def _documents(entry: Sequence[str], problems: "Problems") -> "list[Node]":
    from skyhop.client.tasks import file_documents
    from skyhop.spec.nodes import from_python
    from skyhop.spec.problems import Location

    if len(entry) == 1 and is_task_file(entry[0]):
        return file_documents(Path(entry[0]).expanduser(), problems)
    # One argument is a script. Several are a program and its arguments, each kept whole.
    script = entry[0] if len(entry) == 1 else shlex.join(entry)
    return [from_python({"run": script or None}, Location("the command"))]


def _overrides(flags: Mapping[str, Any], problems: "Problems") -> "Overrides":
    from skyhop.spec.nodes import from_python
    from skyhop.spec.problems import Location
    from skyhop.spec.task_reader import Overrides
    from skyhop.spec.variables import Variable, read_env_file, read_flags

    def given(names: Sequence[str]) -> "dict[str, Node]":
        return {
            name: from_python(flags[name], Location(f"--{name.replace('_', '-')}"))
            for name in names
            if flags.get(name) not in (None, ())
        }

    def variables(kind: str) -> list[Variable]:
        files = (read_env_file(Path(path).expanduser(), problems) for path in flags[f"{kind}_file"])
        return [
            *(each for file in files for each in file),
            *read_flags(f"--{kind}", flags[kind], problems),
        ]

    fields, resources = given(_FIELDS), given(_RESOURCES)
    if pairs := [pair.partition("=") for pair in flags.get("matrix", ())]:
        matrix: dict[str, list[str]] = {
            name: values.split(",") if values else [] for name, _, values in pairs
        }
        if len(matrix) < len(pairs):
            raise click.UsageError("--matrix has a name twice. Give its values once, with commas.")
        fields["matrix"] = from_python(matrix, Location("--matrix"))
    if flags["git_url"] and flags["workdir"]:
        raise click.UsageError("--workdir and --git-url can't both be given.")
    if flags["git_url"]:
        repository = {"url": flags["git_url"], "ref": flags["git_ref"]}
        fields["workdir"] = from_python(repository, Location("--git-url"))
    elif flags["git_ref"]:
        fields["workdir"] = from_python({"ref": flags["git_ref"]}, Location("--git-ref"))
    return Overrides(
        fields=fields,
        resources=resources,
        envs=variables("env"),
        secrets=variables("secret"),
        secret_files=flags["secret_file"],
    )
