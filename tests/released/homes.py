"""A home as two texts, its database and its files, and the way back."""

import contextlib
import fnmatch
import json
import re
import secrets
import sqlite3
import sys

_FOLDER, _PYTHON = "<FOLDER>", "<PYTHON>"
_LEFT_OUT = (
    *("*/state.db*", "*lock", "*/locks", "*/cache", "*/servers", "*/socket"),
    *("state/logs", "*/log", "*/agent.log"),
    # A pid would be another process's by the time it is restored.
    *("*pid", "*.session"),
    # One node is enough, without its programs.
    *("*/nodes/job-*", "*.pyz", "*/python-*", "*/agent", "*/tools/bin", "*/tools/env", "*/reserve"),
)
_HEADING = re.compile(r"^==> (.+?)( in hex)? <==\n", re.MULTILINE)


def dump_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])


def dump_files(root, paths):
    """Each under a heading. Keys are random bytes, which only hex can show."""
    text = ""
    for path in sorted(paths):
        name = path.relative_to(root).as_posix()
        if any(fnmatch.fnmatch(name, each) for each in _LEFT_OUT):
            continue
        if path.is_dir():
            text += dump_files(root, path.iterdir()) or f"==> {name}/ <==\n"
        elif re.fullmatch(rb"[ -~\n]*", data := path.read_bytes()):
            text += f"==> {name} <==\n{data.decode()}\n"
        else:
            text += f"==> {name} in hex <==\n{data.hex()}\n"
    return text


def without_machine(text, folder):
    text = text.replace(str(folder), _FOLDER)
    text = re.sub(rf'{re.escape(sys.prefix)}/bin/python[^"]*', _PYTHON, text)
    text = re.sub(r'(?<="listens":\[")[^"]*', "a-host", text)
    return re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a-boot-id", text)


def restore(release, user):
    """Returns the moment of its recording, and what the commands answered then."""
    folder = user.state.parent
    # A node's processes are found, and ended, by its id. So no two copies may share one.
    order = re.search(r"\bbox-[0-9a-f]{10}", (release / "state.sql").read_text())[0]
    own = {order: f"box-{secrets.token_hex(5)}", _FOLDER: str(folder), _PYTHON: sys.executable}

    def read(name):
        return re.sub("|".join(own), lambda found: own[found[0]], (release / name).read_text())

    with contextlib.closing(sqlite3.connect(user.state / "state.db")) as database:
        database.executescript(read("state.sql"))
    _, *parts = _HEADING.split(read("files.txt"))
    for name, is_hex, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path = folder / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(bytes.fromhex(text) if is_hex else text[:-1].encode())
    recorded = json.loads(read("answers.json"))
    return recorded["moment"], recorded["answers"]
