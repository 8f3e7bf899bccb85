"""A gigabyte from SeaweedFS to an sshd host, beside a bare rclone on that host."""

import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import time

from benchmarks.bench import CONSTANT_MEMORY, resident
from tests.lab import hosts, stores

FILES = 8
WAYS = {"links": "narrowest", "rclone": "own"}
"""The `storage.credentials` that gives each, with a store whose key can't be narrowed."""

obstacle = stores.obstacle


def run(bench):
    (bench.folder / "store").mkdir()
    with (
        contextlib.closing(hosts.Lab(bench.folder / "storage-lab")) as lab,
        contextlib.closing(stores.Seaweed(bench.folder / "store")) as store,
    ):
        user, host = bench.new_user("storage"), lab.add_host()
        lab.write_pools(user.state, lab=[host])
        stores.install_rclone(host)
        user.environment |= store.variables()
        sizes = 200, 1000 * bench.scale
        for megabytes in sizes:
            fill(user, store, megabytes)
        for way, credentials in WAYS.items():
            settings = f"storage: {{rclone: {stores.RCLONE}, credentials: {credentials}}}"
            (user.state / "config.yaml").write_text(settings)
            copies(bench, user, host, store, sizes[1], way)
            found = [peaks(user, host, megabytes) for megabytes in sizes]
            for megabytes, (own, rclone) in zip(sizes, found, strict=True):
                what = f"COPY of {megabytes:,} MB by {way}"
                bench.report_memory(f"{what}: client and agent, peak", own)
                if way == "rclone":
                    bench.report_memory(f"{what}: rclone, peak", rclone)
            what = f"client and agent by {way}: the second peak, to the first"
            bench.report_count(what, found[1][0] / found[0][0], CONSTANT_MEMORY)
        user("down", "-y", "box")


def fill(user, store, megabytes):
    for number in range(FILES):
        user.write(f"data/{number}", os.urandom(megabytes * 10**6 // FILES))
    store.rclone("copy", user.work / "data", f"lab:data{megabytes}")
    shutil.rmtree(user.work / "data")
    user.write(f"{megabytes}.yaml", f"file_mounts: {{~/data: 's3://data{megabytes}'}}\nrun: 'true'")


def launch(entry):
    return "launch", "-y", "-c", "box", "--infra", "ssh", entry


def copies(bench, user, host, store, megabytes, way):
    """By turns, so that a change in the machine's load falls on all alike."""
    settings = [f"{name}={value}" for name, value in store.environment.items()]
    copy = "-q", "copy", f"lab:data{megabytes}", "data"
    bare = shlex.join(["env", *settings, ".local/bin/rclone", *copy])
    ssh = ["ssh", "-F", str(user.home / ".ssh/config"), "box"]

    def seconds(*arguments, copied=0, **options):
        shutil.rmtree(host.home / "data", ignore_errors=True)
        os.sync()
        began = time.perf_counter()
        user(*arguments, **options)
        taken = time.perf_counter() - began
        assert sum(path.stat().st_size for path in host.home.glob("data/*")) == copied
        return taken

    rounds = [
        (
            seconds(*launch(f"{megabytes}.yaml"), copied=megabytes * 10**6),
            seconds(*launch("true")),
            seconds(bare, program=ssh, copied=megabytes * 10**6),
            seconds("true", program=ssh),
        )
        for _ in range(bench.runs + 1)
    ]
    whole, launching, through_ssh, login = map(statistics.median, zip(*rounds[1:], strict=True))
    bench.report(f"launch with a COPY of {megabytes:,} MB by {way}", whole, floor=through_ssh)
    bench.report("what the COPY adds to a launch", whole - launching, floor=through_ssh - login)
    bench.report_count("that, to bare rclone", (whole - launching) / (through_ssh - login), 1.2)


def peaks(user, host, megabytes):
    shutil.rmtree(host.home / "data", ignore_errors=True)
    client = user.start(*launch(f"{megabytes}.yaml"), stdout=subprocess.DEVNULL)
    deadline, own, rclone = time.monotonic() + 600, 0, 0
    while client.poll() is None and time.monotonic() < deadline:
        running = host.processes().items()
        agents = [pid for pid, line in running if " serve " in line or " fetch " in line]
        own = max(own, sum(map(resident, [client.pid, *agents])))
        rclone = max([rclone, *(resident(pid) for pid, line in running if " copy " in line)])
        time.sleep(0.05)
    client.kill()
    errors = client.communicate()[1]
    assert not client.returncode, errors
    return own, rclone
