"""Starts the controller in the background, whenever there is work and none is running."""

import os
import sys
from typing import TYPE_CHECKING

from skyhop.agent.disk import is_locked, try_lock, wait_until, write_atomically
from skyhop.base.home import Home
from skyhop.controller.succession import Succession
from skyhop.state.agenda import Agenda
from skyhop.state.database import Database

if TYPE_CHECKING:
    import subprocess

KEPT = "keeper.lock"
POST_VARIABLE = "SKYHOP_CONTROLLER_POST"
"""Servers that share a home each keep a controller of their own, under a name of its own."""
_EXIT_SECONDS = 30
_LARGEST_LOG = 10 << 20


def post_name() -> str:
    return os.environ.get(POST_VARIABLE) or "controller"


def take_post(home: Home) -> int | None:
    """The lock that the one background controller holds."""
    return try_lock(home.folder("locks") / post_name())


def await_exit(home: Home) -> None:
    """Of a controller whose database has gone from under it."""
    wait_until(lambda: not is_locked(home.folder("locks") / post_name()), _EXIT_SECONDS)


def ensure_running(home: Home, database: Database, python: str | None = None) -> None:
    """On a controller's own node, that is left to its keeper."""
    if not (home.root / KEPT).exists():
        start(home, database, python)


def start(
    home: Home, database: Database, python: str | None = None
) -> "subprocess.Popen[bytes] | None":
    if Agenda(database).is_empty():
        return None
    if (post := take_post(home)) is None:
        Succession(home, post_name()).ask_if_older()
        return None
    import subprocess

    path = home.folder("logs") / "controller.log"
    if path.exists() and path.stat().st_size > _LARGEST_LOG:
        path.replace(f"{path}.1")
    try:
        with path.open("ab") as log:
            process = subprocess.Popen(
                [python or sys.executable, "-m", __package__, str(post)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home.folder("locks"),  # where no module of the user's can be imported
                env={**os.environ, **absolute_paths(), "SKYHOP_HOME": str(home.root)},
                pass_fds=[post],
                start_new_session=True,
            )
        write_atomically(home.root / f"{post_name()}.pid", f"{process.pid}\n".encode())
    finally:
        os.close(post)
    return process


def absolute_paths() -> dict[str, str]:
    names = (
        "SKYHOP_CATALOG_DIR",
        "SKYHOP_CONFIG",
        "SKYPILOT_GLOBAL_CONFIG",
        "SKYPILOT_PROJECT_CONFIG",
    )
    given = {name: os.environ[name] for name in names if os.environ.get(name)}
    return {name: os.path.abspath(os.path.expanduser(path)) for name, path in given.items()}
