"""The same commands on Skyhop, SkyPilot and dstack. Launches go to one real Slurm, by turns."""

import contextlib
import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks import chart
from benchmarks.peers import Skyhop
from skyhop.base import wording
from tests.lab.slurm import site as lab_site
from tests.lab.user import REPOSITORY

_LAUNCH = "launch -y -c box --infra slurm"
_A_CLUSTERS_LIFE = {
    "launch --dryrun": f"{_LAUNCH} --dryrun true",
    "launch, new cluster": f"{_LAUNCH} true",
    "launch, existing cluster": f"{_LAUNCH} true",
    "exec": "exec box true",
    "queue": "queue box",
    "logs": "logs box",
    "down": "down -y box",
}
_SETTLING_SECONDS = 10

obstacle = lab_site.obstacle


def run(bench):
    ours = Skyhop()
    seconds, megabytes = defaultdict(dict), defaultdict(dict)
    for broker in (ours, bench.skypilot, bench.dstack):
        alone(bench, broker, seconds, megabytes)
    on_slurm(bench, [ours, bench.skypilot], seconds)
    names = ours.name, bench.skypilot.name, bench.dstack.name
    rows = [_row(what, found, names, chart.label) for what, found in seconds.items()]
    rows += [_row(what, found, names, "{:,.0f} MB".format) for what, found in megabytes.items()]
    print(wording.table(("WHAT", *names), rows), end="\n\n")
    picture = REPOSITORY / "results/speed.svg"
    picture.parent.mkdir(exist_ok=True)
    picture.write_text(chart.bars(seconds))
    print(f"The chart is {picture}.\n")


def alone(bench, broker, seconds, megabytes):
    user, name = broker.user(bench.folder / f"{broker.command}-alone"), broker.name
    seconds["--help"][name] = bench.time(user, "--help", program=broker.program)
    starts = []
    for _ in range(bench.runs):
        with broker.server(user) as (_, waited):
            starts.append(waited)
    with broker.server(user) as (process, _):
        seconds["status"][name] = bench.time(user, broker.listing, program=broker.program)
        time.sleep(_SETTLING_SECONDS)
        megabytes["idle server"][name] = _shared_fairly(process.pid)
    seconds["server start"][name] = median(starts)


def on_slurm(bench, brokers, seconds):
    samples = defaultdict(list)
    users = {each: each.user(bench.folder / f"{each.command}-slurm") for each in brokers}
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(contextlib.closing(lab_site.Site(bench.folder / "peers-site")))
        bench.skypilot.provide_for(site)
        for user in users.values():
            site.admit(user)
        stack.enter_context(bench.skypilot.server(users[bench.skypilot]))
        for broker, user in users.items():
            user("check", "slurm", program=broker.program)
        for _ in range(bench.runs):
            for broker, user in users.items():
                for what, command in _A_CLUSTERS_LIFE.items():
                    began = time.perf_counter()
                    user(*command.split(), program=broker.program, stdout=subprocess.DEVNULL)
                    samples[what, broker.name].append(time.perf_counter() - began)
    for (what, name), taken in samples.items():
        seconds[what][name] = median(taken)


def _row(what, found, names, show):
    own = found[names[0]]
    theirs = [
        f"{show(found[name])}, {found[name] / own:.1f} x" if name in found else ""
        for name in names[1:]
    ]
    return [what, show(own), *theirs]


def _shared_fairly(leader):
    """The proportional set size of a session's processes, in MB."""
    kilobytes = 0
    for path in Path("/proc").glob("[0-9]*/smaps_rollup"):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError, IndexError):  # it has ended
            if os.getsid(int(path.parent.name)) == leader:
                kilobytes += int(path.read_text().split("Pss:")[1].split()[0])
    return kilobytes / 1000
