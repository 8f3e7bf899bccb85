"""How a running controller gives way to a newer Skyhop, whose records it would not keep whole.

Releases speak to each other through these two files, so their names and contents never change.
"""

import contextlib
import os
import re
import sys
from pathlib import Path

from skyhop.agent.disk import write_atomically
from skyhop.base.home import Home
from skyhop.base.version import VERSION


class Succession:
    def __init__(self, home: Home, post: str) -> None:
        self._release = home.folder("locks") / f"{post}.release"
        self._successor = home.folder("locks") / f"{post}.successor"

    def take_office(self) -> None:
        self._successor.unlink(missing_ok=True)
        write_atomically(self._release, VERSION.encode())

    def ask_if_older(self) -> None:
        if (running := _read(self._release)) and _numbers(running) < _numbers(VERSION):
            write_atomically(self._successor, os.fsencode(sys.executable))

    def successor(self) -> str | None:
        """The interpreter of the newer Skyhop that has asked, if one has."""
        python = _read(self._successor)
        return python if os.access(python, os.X_OK) else None


def _read(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.fsdecode(path.read_bytes())
    return ""


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)[:3]]
