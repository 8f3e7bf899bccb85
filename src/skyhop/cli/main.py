"""The `skyhop` command. Only the module of the command that is named gets loaded."""

import gc
import importlib
import os
import sys
from typing import Any

import click

from skyhop.base.errors import InputError, JobNotFoundError, SkyhopError
from skyhop.base.version import VERSION
from skyhop.cli import options

_SECTIONS = {
    "Run": "launch exec jobs serve plan validate",
    "Jobs": "queue logs cancel download ssh",
    "Clusters": "status stop start down autostop ports",
    "Data": "storage volumes",
    "Money": "cost-report gc bench gpus catalog",
    "Insight": "dashboard timeline metrics debug-dump",
    "Team": "api workspace",
    "Set-up": "check sandbox state schema completion",
}
_MODULES = {
    "api": "api workspace",
    "bills": "cost-report gc",
    "cluster_jobs": "queue logs cancel download ssh",
    "clusters": "status stop start down autostop ports",
    "dashboard": "dashboard",
    "jobs": "jobs",
    "launch": "launch exec",
    "markets": "check gpus catalog show-gpus",
    "observing": "timeline metrics debug-dump",
    "sandbox": "sandbox",
    "services": "serve",
    "state": "state",
    "storage": "storage volumes",
    "tasks": "plan validate schema completion",
    "trials": "bench",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}
_SKYPILOT_ONLY = {
    "local": "`--infra local` runs on this machine as it is, and `--infra k8s` on a kind cluster.",
    "status-kubernetes": "Use `skyhop status`, or `skyhop gpus list --infra k8s`.",
    "ui": "Use `skyhop dashboard`.",
}


class _Skyhop(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names.split()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULE_OF and cmd_name not in self.commands:
            module = importlib.import_module(f"skyhop.cli.{_MODULE_OF[cmd_name]}")
            commands = (each for each in vars(module).values() if isinstance(each, click.Command))
            own = (each for each in commands if each.name == cmd_name)
            self.add_command(options.with_common(next(own)))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names.split()))
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:11}", c.get_short_help_str(70)) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            sys.exit(130)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] in _SKYPILOT_ONLY and not ctx.resilient_parsing:
            raise SkyhopError(f"Skyhop has no `{args[0]}` command.", _SKYPILOT_ONLY[args[0]])
        if args[0] == "volume":
            args = ["volumes", *args[1:]]
        for name in _MODULE_OF if args[0] not in _MODULE_OF else ():  # for click to suggest from
            self.get_command(ctx, name)
        return super().resolve_command(ctx, args)


@click.group(
    cls=_Skyhop, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(VERSION, prog_name="skyhop")
@click.option("--debug", is_flag=True, help="Show a traceback when something fails.")
def cli(debug: bool) -> None:
    """Run a task at the cheapest place that can, and leave nothing billing."""
    if debug:
        os.environ["SKYHOP_DEBUG"] = "1"


def _keep(error: Exception) -> None:
    from skyhop.base import failures
    from skyhop.base.home import Home

    command = next((word for word in sys.argv[1:] if word in _MODULE_OF), "")
    failures.keep(Home(), f"skyhop {command}", error, sys.argv)


def main() -> None:
    gc.set_threshold(100_000)  # a command is short, and collecting during imports only slows it
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="skyhop")
    except Exception as error:
        if os.environ.get("SKYHOP_DEBUG"):
            raise
        message = str(error)
        if not isinstance(error, InputError):  # it may quote what was typed
            _keep(error)
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}.\nMend that, or give another path."
        if not isinstance(error, SkyhopError | OSError):
            message = f"Skyhop has a bug: {error!r}\nRun `skyhop --debug ...` for the traceback."
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {message}", err=True)
        sys.exit(102 if isinstance(error, JobNotFoundError) else 1)
    finally:
        gc.freeze()  # spares the exit a last look at every object
