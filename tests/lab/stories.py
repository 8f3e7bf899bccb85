"""What happens alike on every cloud whose machines are the lab's hosts."""

import socket

import pytest

from tests.lab.user import all_bytes, eventually

MARK = "echo kept >~/mark"
"""Part of the task of a cluster that `live` gets."""
_PORT = 9100

# Each marks one story that several clouds tell.
PRIVATE_NODES = pytest.mark.sampled(2)
SPOT_NOTICE = pytest.mark.sampled(1)


def answers(address, port):
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True


def proxy_through(lab, bastion):
    options = "-Fnone -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=ERROR"
    return f"ssh {options} -i {lab.key} -W %h:%p {bastion.user}@{bastion.address}"


def live(user, head, worker, *, is_stopped, secret):
    """Takes the cluster `box` through a port's opening and closing, a stop and a start."""
    user.run(f"python3 -m http.server {_PORT}", "-d")
    eventually(lambda: f":{_PORT}" in head.as_root("ss -ltn"))
    assert not answers(head.address, _PORT)
    worker.as_root(f"timeout 20 bash -c ': </dev/tcp/{head.address}/{_PORT}'")
    user("ports", "box", "--open", str(_PORT))
    eventually(lambda: answers(head.address, _PORT))
    user("ports", "box", "--close", str(_PORT))
    assert not answers(head.address, _PORT)

    user("stop", "-y", "box")
    assert is_stopped() and not head.is_on and not worker.is_on
    user("start", "-y", "box")
    assert user.run("cat ~/mark", "--num-nodes", "2").out.count("kept") == 2
    # The boot has not armed the dead-man timer again.
    assert not list(head.root.glob("var/lib/skyhop/**/*armed"))
    assert secret not in all_bytes(user.state) + all_bytes(head.home)


def end_by_itself(user, *, machines, holdings):
    user("autostop", "-y", "box", "-i", "0", "--down")
    eventually(lambda: machines() == [])
    user("gc", "-y")
    assert holdings() == [] and user.statuses() == {}
