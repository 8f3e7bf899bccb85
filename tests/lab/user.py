"""Runs the installed command as a user with an empty home would."""

import contextlib
import fcntl
import functools
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from skyhop.agent.disk import locked
from skyhop.base.home import Home
from tests.lab import forks

COMMAND = str(Path(sys.executable).with_name("skyhop"))
REPOSITORY = Path(__file__).parents[2]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"


class User:
    def __init__(self, folder, may_fork=False, patience=150):
        """With `may_fork`, a command that is waited for is spared its imports: see `forks`."""
        self.may_fork, self._patience = may_fork, patience
        self.needs_sdk = False
        self.as_admin = {}
        """The variables with which the sandbox is looked into and upset, on a team server."""
        self.home = folder / "home"
        self.state = folder / "state"
        self.work = folder / "work"
        self.catalogs = folder / "catalogs"
        for each in (self.home, self.state, self.work, self.catalogs):
            each.mkdir(parents=True)
        self.environment = {
            "PATH": f"{Path(COMMAND).parent}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "USER": "tester",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "HOME": str(self.home),
            "SKYHOP_HOME": str(self.state),
            "SKYHOP_CATALOG_DIR": str(self.catalogs),
        }

    def start(self, *arguments, program=(COMMAND,), env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*program, *map(os.fspath, arguments)],
            env=self.environment | (env or {}),
            cwd=self.work,
            **pipes | options,
        )

    def __call__(self, *arguments, code=0, answer=None, **options):
        """`code=None` accepts any exit status."""
        if arguments[:1] == ("sandbox",) and self.as_admin:
            options["env"] = self.as_admin | options.get("env", {})
        if answer is not None:
            options["stdin"] = subprocess.PIPE
        status, data, errors = self._fork(arguments, **options) or self._execute(
            arguments, answer, **options
        )
        done = Done(status, data, (errors or b"").decode(errors="replace"))
        assert "Traceback" not in done.err and "has a bug" not in done.err, done.err
        assert code in (None, done.code), f"exit {done.code}\n{done.out[-2000:]}\n{done.err}"
        return done

    def _fork(self, arguments, program=(COMMAND,), env=None, **options):
        argv = [os.fsdecode(each) for each in (*program, *arguments)]
        is_script = argv[:2] == [sys.executable, "-I"] and argv[2].endswith(".py")
        if options or not self.may_fork or not (is_script or argv[0] == COMMAND):
            return None
        environment = {k: os.fsdecode(v) for k, v in (self.environment | (env or {})).items()}
        script = argv[2 * is_script :]
        return forks.run(script, environment, str(self.work), self._patience, self.needs_sdk)

    def _execute(self, arguments, answer, **options):
        process = self.start(*arguments, **options)
        try:
            output = process.communicate(answer, timeout=self._patience)
        finally:
            process.kill()
        return process.returncode, *output

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).data)

    def write(self, name, content=""):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        path.write_bytes(textwrap.dedent(content).encode() if is_text else content)
        return path

    def launch(self, *arguments, name="box", infra="sandbox", **options):
        return self("launch", "-y", "-c", name, "--infra", infra, *arguments, **options)

    def run(self, script, *flags, name="box", **options):
        return self("exec", name, *flags, "--", script, **options)

    def statuses(self, *flags):
        return {cluster["name"]: cluster["status"] for cluster in self.json("status", *flags)}

    def jobs(self, name="box"):
        return {job["job_id"]: job for job in self.json("queue", name)}

    def submit(self, *arguments, infra="sandbox", **options):
        return self(
            "jobs", "launch", "-y", *["--infra", infra] * bool(infra), *arguments, **options
        )

    def managed(self, job_id=1):
        return self.json("jobs", "queue", str(job_id))[0]

    def without_controller(self):
        """Holds its post, so that no command starts one."""
        return locked(Home(self.state).folder("locks") / "controller")

    def kill_controller(self):
        for path in self.state.glob("controller*.pid"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                pid = int(path.read_text())
                path.unlink()
                os.kill(pid, signal.SIGKILL)
                eventually(lambda pid=pid: not is_alive(pid))

    def nodes(self):
        return self.json("sandbox", "nodes")

    def node_home(self, rank=0):
        (folder,) = self.state.glob(f"*/nodes/*-{rank}")
        return folder / "home"

    def leave(self):
        """Ends whatever a test left running on this machine."""
        from skyhop.agent.node import NODE_VARIABLE
        from skyhop.agent.processes import family, kill

        self.kill_controller()
        for lock in (*self.state.glob("balancers/*/lock"), *self.state.glob("tunnels/*")):
            with contextlib.suppress(FileNotFoundError), lock.open() as file:
                lock.unlink()  # its holder then ends by itself, and can revive no controller
                fcntl.flock(file, fcntl.LOCK_SH)
        self.kill_controller()
        for folder in self.state.glob("*/nodes/*"):
            kill(functools.partial(family, NODE_VARIABLE, folder.name))


class Done:
    def __init__(self, code, data, err):
        self.code, self.data, self.err = code, data or b"", err
        self.out = self.data.decode(errors="replace")


def eventually(condition, seconds=60):
    """The dearer the question, the less often it is asked."""
    asked = time.monotonic()
    deadline = asked + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(min(max(0.1, 3 * (time.monotonic() - asked)), 0.5))
        asked = time.monotonic()
    return value


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def all_bytes(folder):
    """Of the files below it, some of which a controller or an agent may be replacing just now."""
    contents = []
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(FileNotFoundError):
            contents += [path.read_bytes()] if path.is_file() else []
    return b"".join(contents)
