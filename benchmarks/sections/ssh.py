"""Commands against real sshd hosts."""

import contextlib
import subprocess
import time

from benchmarks.bench import CONSTANT_MEMORY, resident
from skyhop.base import wording
from skyhop.base.home import Home
from skyhop.providers.interface import Context
from skyhop.providers.ssh.hosts import Hosts
from skyhop.providers.ssh.pools import read_pools
from skyhop.spec.config import Config
from skyhop.spec.problems import Problems
from tests.lab import hosts
from tests.lab.user import eventually

FILES = 20_000

obstacle = hosts.obstacle


def run(bench):
    with contextlib.closing(hosts.Lab(bench.folder / "lab")) as lab:
        launches(bench, lab)


def launches(bench, lab):
    booted = [lab.add_host() for _ in range(16 * bench.scale)]
    login = [f"-i{lab.key}", "-Fnone", f"-l{hosts.USER}", "-oStrictHostKeyChecking=no"]
    login += ["-oUserKnownHostsFile=/dev/null", booted[0].address, "true"]
    bare = bench.time(bench.user, *login, program=["ssh"])

    for count, share in ((1, 0.6), (len(booted), 2.5)):
        user = bench.new_user(f"ssh{count}")
        lab.write_pools(user.state, lab=booted[:count])
        launch = ("launch", "-y", "-c", "box", "--infra", "ssh", "--num-nodes", str(count), "true")

        def clear(user=user):
            user("down", "-y", "--all")
            disconnect(user)

        def forget(user=user, count=count):
            clear(user)
            stale = [user.state / "cache", *(host.home / ".skyhop-node" for host in booted[:count])]
            subprocess.run(["rm", "-rf", *stale], check=True)

        name = f"launch on {wording.count(count, 'host')}"
        for state, before in (("first contact", forget), ("known, not connected", clear)):
            bench.report(f"{name}, {state}", bench.time(user, *launch, before=before), share, bare)
        if count == 1:
            on_a_cluster(bench, user, booted[0], bare)
        clear()


def disconnect(user):
    """Closes the connections that Skyhop keeps for reuse."""
    home = Home(user.state)
    pool = Hosts(Context(home, Config(), None, None, None))
    for login in read_pools(home, Problems())["lab"]:
        pool.transport(login).reset()


def on_a_cluster(bench, user, host, bare):
    bench.report("exec true", bench.time(user, "exec", "box", "true"), 1 / 5, bare)
    cold = bench.time(user, "exec", "box", "true", before=lambda: disconnect(user))
    bench.report("exec true, not connected", cold, 1 / 5, bare)

    files = FILES * bench.scale
    for number in range(files):
        user.write(f"tree/{number // 100}/{number}.py", f"print({number})\n")
    user.write("tree/.gitignore", "*.pyc\n__pycache__/\n/build\n*.egg-info/\ndata/**/*.bin\n")
    user("launch", "-y", "-c", "box", "--workdir", "tree")
    rsync = ["-a", "-e", f"ssh -F {user.home}/.ssh/config", "tree/", "box:copy"]
    floor = bench.time(user, *rsync, program=["rsync"])
    seconds = bench.time(user, "exec", "box", "--workdir", "tree", "-d", "true")
    bench.report(f"exec -d with {files:,} unchanged files", seconds, floor=floor, limit=1)

    peaks = []
    for megabytes in (10, 1000 * bench.scale):
        user(
            "exec", "box", f"yes {'x' * 99} | head -c {megabytes}000000", stdout=subprocess.DEVNULL
        )
        reader = user.start("logs", "box")
        peak = 0
        while reader.stdout.read(1 << 20):
            agents = [pid for pid, line in host.processes().items() if " serve " in line]
            peak = max(peak, sum(map(resident, [reader.pid, *agents])))
        reader.communicate()
        bench.report_memory(f"logs of {megabytes:,} MB: client and agent, peak", peak)
        peaks.append(peak)
    bench.report_count("the second peak, to the first", peaks[1] / peaks[0], CONSTANT_MEMORY)

    user("autostop", "box", "-i", "60", "--down")
    eventually(lambda: len(host.processes()) == 1)
    time.sleep(2)
    bench.report_memory("agent, idle with a timer", sum(map(resident, host.processes())), 25)
