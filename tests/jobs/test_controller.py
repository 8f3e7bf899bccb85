"""The controller's loop through faults of its own, and through an upgrade."""

import sys
import threading

import pytest

from skyhop.base.home import Home
from skyhop.controller import loop, succession
from skyhop.controller.process import ensure_running
from skyhop.state.agenda import Agenda, Item
from tests.lab.user import eventually, is_alive


def test_no_fault_goes_untold_and_giving_up_is_tried_until_it_works(broker, monkeypatch):
    notes, steps, surrenders, stop = [], [], [], threading.Event()
    agenda = Agenda(broker.database)

    class Broken:
        def step(self, subject):
            steps.append(subject)
            agenda.wake(Item("job", subject))  # or it would wait longer each time
            raise KeyError("in a step")

        def give_up(self, subject, reason):
            surrenders.append(reason)
            if len(surrenders) == 1:
                raise KeyError("in giving up")

    monkeypatch.setattr(broker.reporter, "note", notes.append)
    agenda.wake(Item("job", "1"))
    agenda.wake(Item("novelty", "2"))
    thread = threading.Thread(target=loop.Loop(broker, {"job": Broken()}).run, args=(60, stop))
    thread.start()
    try:
        eventually(lambda: len(steps) > 10)
    finally:
        stop.set()
        thread.join()
    assert len(surrenders) == 2 and "in a step" in surrenders[1]
    assert sum("in giving up" in note for note in notes) == 1
    assert any(note.startswith("novelty 2:") for note in notes) and agenda.holders() == []


@pytest.mark.sandbox
def test_it_gives_way_to_a_newer_skyhop_and_to_no_other(user, broker, monkeypatch):
    user.submit("-d", "-n", "long", f"echo started; until [ -e {user.work}/go ]; do sleep .1; done")
    eventually(lambda: user("jobs", "logs", "--no-follow").out)
    assert "until `skyhop jobs cancel 1`" in user("logs", "long", code=1).err
    first = int((user.state / "controller.pid").read_text())
    user.write("python", f'#!/bin/sh\ntouch {user.work}/used; exec {sys.executable} "$@"')
    (user.work / "python").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(user.work / "python"))

    for version in ("0.0.10", succession.VERSION, "10.0.0"):
        assert not succession.Succession(Home(), "controller").successor()
        monkeypatch.setattr(succession, "VERSION", version)
        ensure_running(broker.home, broker.database)
    eventually(lambda: (user.work / "used").exists() and not is_alive(first))
    user.write("go")
    assert user("jobs", "logs").out == "started\n" and user.nodes() == []
