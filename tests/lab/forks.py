"""Starts a Python script by forking an interpreter that has its imports done.

Importing is most of what a short command costs, above all with a cloud's SDK. The script still has
a process, environment, folder and pipes of its own. The first to need a module imports it itself,
and the server then does so for all later ones.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import abc

_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_")
_HOME = 255
"""Each fork opens its home as this descriptor, so a path that an import worked out leads there."""
_ENVIRONMENT = {
    "HOME": f"/proc/self/fd/{_HOME}",
    "LANG": "C.UTF-8",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}
_SOURCES = sys.prefix, sys.base_prefix, os.path.abspath(f"{__file__}/../../../src")
_starting = threading.Lock()


def run(argv, environment, folder, seconds, with_sdks):
    """Its status, stdout and stderr, or None if that environment needs a new interpreter.

    The large SDKs have a server apart, since they double the cost of a short command's fork.
    """
    with _starting:
        _, control = _server(with_sdks)
    with contextlib.ExitStack() as stack:
        near, far = map(stack.enter_context, socket.socketpair())
        pipes = [os.pipe(), os.pipe()]
        for reading, _ in pipes:
            stack.callback(os.close, reading)
        socket.send_fds(control, [b"."], [far.fileno(), *(writing for _, writing in pipes)])
        far.close()
        for _, writing in pipes:
            os.close(writing)
        near.sendall(pickle.dumps((argv, environment, folder)))
        received = _read_all([near.fileno(), *(reading for reading, _ in pipes)], seconds)
    if received is None:
        raise subprocess.TimeoutExpired(argv, seconds)
    status, out, err = received
    assert status, f"The fork server died running {argv}."
    return None if status == b"declined" else (int(status), out, err)


@functools.cache
def _server(_with_sdks):
    """It ends when this process does."""
    near, far = socket.socketpair()
    with far:
        argv = [sys.executable, "-I", __file__, str(far.fileno())]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(argv, env=_ENVIRONMENT, pass_fds=[far.fileno()], **quiet), near


def _read_all(descriptors, seconds):
    deadline, poll = time.monotonic() + seconds, select.poll()
    chunks, unfinished = {each: [] for each in descriptors}, len(descriptors)
    for each in descriptors:
        poll.register(each, select.POLLIN)
    while unfinished:
        if (left := deadline - time.monotonic()) < 0:
            return None
        for each, _ in poll.poll(left * 1000):
            chunks[each].append(os.read(each, 1 << 16))
            if not chunks[each][-1]:
                poll.unregister(each)
                unfinished -= 1
    return [b"".join(each) for each in chunks.values()]


class _Server:
    def __init__(self, control):
        self._control = control
        self._running = {}
        self._consulted = set()
        """The variables that imports have read, and that a fork can therefore not change."""

    def serve(self):
        while True:
            callers = {caller: pid for pid, caller, _ in self._running.values()}
            ready = select.select([self._control, *self._running, *callers], [], [])[0][0]
            if ready in self._running:
                self._finish(ready)
            elif ready in callers:  # it has given up
                os.kill(callers[ready], signal.SIGKILL)
                time.sleep(0.01)
            elif descriptors := socket.recv_fds(self._control, 1, 3)[1]:
                self._start(socket.socket(fileno=descriptors[0]), descriptors[1:])
            else:
                break
        for pid in callers.values():
            os.kill(pid, signal.SIGKILL)

    def _start(self, caller, outputs):
        with caller.makefile("rb") as request:
            argv, environment, folder = pickle.load(request)
        environment = {k: v for k, v in os.environ.items() if k not in _ENVIRONMENT} | environment
        differing = {name for name, _ in os.environ.items() ^ environment.items()} - {
            "HOME",
            "PATH",
        }
        if any(name in self._consulted or name.startswith(_READ_AT_START) for name in differing):
            with caller:
                caller.sendall(b"declined")
        else:
            imported = os.memfd_create("imported")
            if not (pid := os.fork()):
                _become(argv, environment, folder, outputs, imported)
            self._running[os.pidfd_open(pid)] = pid, caller, imported
        for each in outputs:
            os.close(each)

    def _finish(self, watch):
        pid, caller, imported = self._running.pop(watch)
        os.close(watch)
        with caller, contextlib.suppress(BrokenPipeError):
            caller.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        with open(imported) as file:
            file.seek(0)
            self._learn(file.read().split())

    def _learn(self, modules):
        """Skyhop's own go first, since they prepare the way for the SDKs."""
        environ = type(os.environ)
        read = environ.__getitem__
        environ.__getitem__ = lambda own, name: self._consulted.add(name) or read(own, name)
        for name in sorted(modules, key=lambda name: not name.startswith("skyhop")):
            with contextlib.suppress(ImportError):  # an alias, which has no file of its name
                importlib.import_module(name)
        environ.__getitem__ = read
        if modules:
            _fill_type_caches()
            _pack_agent()
        gc.freeze()


def _fill_type_caches():
    """The first such question walks every subclass, and Azure's SDK has thousands."""
    for value in (None, True, 0, 0.0, "", b"", (), [], set(), (_ for _ in ()), iter([]), zip()):
        for kind in (abc.Mapping, abc.MutableMapping, abc.Iterable, abc.Sized):
            isinstance(value, kind)


def _pack_agent():
    """Or every launch would."""
    if bundle := sys.modules.get("skyhop.transport.bundle"):
        bundle._agent()
        for own_machine in (False, True):
            bundle.archive(own_machine)


def _become(argv, environment, folder, outputs, imported):
    status = 1
    try:
        for number, each in enumerate(outputs, 1):
            os.dup2(each, number)
        os.closerange(3, imported)
        os.closerange(imported + 1, 1024)
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
        sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
        with contextlib.suppress(KeyError, OSError):  # it has none
            os.dup2(os.open(environment["HOME"], os.O_PATH), _HOME, inheritable=False)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.argv, before = argv, set(sys.modules)
        gc.enable()
        status = _run_to_the_end(argv[0])
        paths = {name: vars(sys.modules[name]).get("__file__") for name in _added_since(before)}
        lasting = [name for name, path in paths.items() if str(path).startswith(_SOURCES)]
        os.write(imported, " ".join(lasting).encode())
    except BaseException:  # noqa: BLE001 - shown as Python would, and never back into the server
        traceback.print_exc()
    finally:
        os._exit(status)


def _added_since(before):
    return [name for name, each in sys.modules.items() if each and name not in before]


def _run_to_the_end(script):
    """As the interpreter does, short of freeing every object."""
    status = 0
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        status = end.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    gc.disable()
    _Server(socket.socket(fileno=int(sys.argv[1]))).serve()
