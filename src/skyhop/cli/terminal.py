"""How commands talk: results on stdout, everything else on stderr, and no decoration in a pipe."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.base.reporter import Reporter

if TYPE_CHECKING:
    from rich.status import Status

    from skyhop.clusters.broker import Broker

T = TypeVar("T")

_QUIET_SECONDS = 0.4


class TerminalReporter(Reporter):
    """Shows a wait only once it has lasted: as a spinner on a terminal, and elsewhere as a line."""

    def __init__(self) -> None:
        super().__init__()
        self._turn = threading.RLock()
        self._timer: threading.Timer | None = None
        self._spinner: Status | None = None
        self._pending: tuple[str, str] | None = None

    def note(self, text: str) -> None:
        self.rest()
        super().note(text)

    def working(self, activity: str, detail: str = "") -> None:
        with self._turn:
            self._pending = activity, detail
            if self._timer is None:
                self._timer = threading.Timer(_QUIET_SECONDS, self._show)
                self._timer.daemon = True
                self._timer.start()

    def rest(self) -> None:
        with self._turn:
            self._pending = None
            if self._spinner:
                self._spinner.stop()
                self._spinner = None

    def _show(self) -> None:
        with self._turn:
            self._timer = None
            if self._pending is None:
                return
            activity, detail = self._pending
            if not sys.stderr.isatty():
                super().working(activity)
                return
            from rich.console import Console
            from rich.text import Text

            text = Text(f"{activity} {detail}".strip())
            if self._spinner is None:
                self._spinner = Console(stderr=True).status(text)
                self._spinner.start()
            self._spinner.update(text)

    def _write(self, line: str) -> None:
        with self._turn:
            if line.startswith("Warning:"):
                line = click.style("Warning:", fg="yellow") + line.removeprefix("Warning:")
            if self._spinner:
                self._spinner.stop()
            try:
                click.echo(line, err=True)
            except OSError:  # nobody reads on, which is no reason to leave a launch half done
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
            if self._spinner:
                self._spinner.start()


def say(text: str) -> None:
    reporter().note(text)


def reporter() -> Reporter:
    context = click.get_current_context().find_root()
    if "reporter" not in context.meta:
        context.meta["reporter"] = TerminalReporter()
        context.call_on_close(context.meta["reporter"].rest)
    found: Reporter = context.meta["reporter"]
    return found


def write(data: bytes) -> None:
    reporter().rest()
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # as after `| head`: end in silence, as other tools do
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def show(text: str) -> None:
    write(f"{text}\n".encode(errors="backslashreplace"))


def show_json(value: object) -> None:
    import msgspec

    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        import json

        data = json.dumps(msgspec.to_builtins(value)).encode()
    write(msgspec.json.format(data) if sys.stdout.isatty() else data)
    write(b"\n")


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], *, is_result: bool = True
) -> None:
    stream, tell = (sys.stdout, show) if is_result else (sys.stderr, say)
    if stream.isatty():
        from skyhop.cli.tables import for_terminal

        width = os.get_terminal_size(stream.fileno()).columns or sys.maxsize
        tell(for_terminal(headings, rows, width, coloured=not os.environ.get("NO_COLOR")))
    else:
        tell(wording.table(headings, rows))


def show_listing(
    output: str, items: Sequence[T], columns: dict[str, Callable[[T], str]], empty: str
) -> None:
    if output == "json":
        show_json(items)
    elif items:
        show_table(list(columns), [[cell(item) for cell in columns.values()] for item in items])
    else:
        say(empty)


def whose(broker: "Broker", views: Sequence[Any]) -> dict[str, Callable[[Any], str]]:
    """The columns that tell a team's things apart. One who works alone gets none."""
    columns: dict[str, Callable[[Any], str]] = {}
    if broker.login or len({view.owner for view in views}) > 1:
        columns["USER"] = lambda view: view.owner
    if any(view.workspace != "default" for view in views):
        columns["WORKSPACE"] = lambda view: view.workspace
    return columns


def show_events(events: Sequence[tuple[float, str]]) -> None:
    for at, text in events:
        show(f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(at))}  {text}")


def ago(moment: float | None) -> str:
    return f"{wording.duration(time.time() - moment).split()[0]} ago" if moment else ""


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}" if value < 1000 else f"{value:.0f}"


def confirm(question: str, *, default: bool = True) -> None:
    reporter().rest()
    try:
        agreed = click.confirm(question, default=default, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise SkyhopError("There is no terminal to answer that.", "Add -y to go ahead.") from None
    if not agreed:
        raise click.Abort


def ask_secret(name: str) -> str:
    """Unseen on a terminal, and otherwise all of stdin, without its last line's end."""
    if sys.stdin.isatty():
        return str(click.prompt(name, hide_input=True, err=True))
    return sys.stdin.read().removeprefix("\ufeff").removesuffix("\n").removesuffix("\r")
