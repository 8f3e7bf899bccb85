"""A launch on a real Slurm, against `srun true` over SSH."""

import contextlib
import itertools
import time

from skyhop.base.home import Home
from skyhop.providers.interface import Context
from skyhop.providers.slurm.login import LoginNode
from skyhop.spec.config import Config
from tests.lab.slurm import site as lab_site
from tests.lab.slurm.mounts import beside, share
from tests.lab.user import eventually

ALLOWANCE_SECONDS = 1.5
NODES = 2

obstacle = lab_site.obstacle


def run(bench):
    with contextlib.closing(lab_site.Site(bench.folder / "slurm-site")) as site:
        user = bench.new_user("slurm")
        site.admit(user)
        config = user.home / ".slurm/config"
        login = [f"-F{config}", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        bare = bench.time(user, *login, "lab", "srun true", program=["ssh"])
        context = Context(Home(user.state), Config(), None, None, None)
        # Slurm starts batch jobs on a tick of one second, so the runs are spread evenly over it.
        phases = itertools.cycle(step / bench.runs for step in range(bench.runs))

        def clear():
            user("down", "-y", "--all")
            LoginNode(context, "lab", config.read_text()).reset()
            time.sleep((next(phases) - time.time()) % 1)

        launch = ("launch", "-y", "-c", "box", "--infra", "slurm")
        seconds = bench.time(user, *launch, "true", before=clear)
        bench.report("launch on Slurm", seconds, floor=bare, limit=bare + ALLOWANCE_SECONDS)
        bench.report("exec true on Slurm", bench.time(user, "exec", "box", "true"), floor=bare)
        clear()

        nodes = NODES * bench.scale
        partition = "main" if nodes == NODES else add_partition(site, nodes)
        srun = f"srun --partition {partition} --nodes {nodes} true"
        bare = bench.time(user, *login, "lab", srun, program=["ssh"])
        many = (*launch[:-1], f"slurm/lab/{partition}", "--num-nodes", str(nodes), "true")
        seconds = bench.time(user, *many, before=clear)
        bench.report(f"launch on Slurm, {nodes} nodes", seconds, floor=bare)
        clear()


def add_partition(site, count):
    """Boots that many more nodes, as the site boots its own, and gives their partition's name."""
    nodes = [site.lab.add_host() for _ in range(count)]
    names = ",".join(f"host{node.number}" for node in nodes)
    site.admin(
        f"cat >>/etc/slurm/slurm.conf <<END\nNodeName={names} CPUs=16 RealMemory=65536\n"
        f"PartitionName=wide Nodes={names}\nEND"
    )
    addresses = "".join(f"{node.address} host{node.number}\n" for node in nodes)
    site.admin(f"cat >>/etc/hosts <<END\n{addresses}END")
    settings = site.admin("tar c -C /etc hosts munge slurm | base64")
    for node in nodes:
        node.as_root(f"base64 -d <<END | tar x -C /etc\n{settings}\nEND\n{lab_site._MUNGE}")
        share(node, site.scratch, "/scratch", "rw")
        share(node, site.home, lab_site.HOME, "rw")
    site.admin("scontrol shutdown slurmctld")  # it learns of nodes only as it starts
    eventually(lambda: not any("slurmctld" in line for line in site.login.processes().values()))
    site.admin("slurmctld >/dev/null 2>&1")
    for node in nodes:
        beside(node, lab_site._START_NODE)
    states = "sinfo --partition wide --noheader --format '%D %t' 2>/dev/null || true"
    eventually(lambda: site.admin(states).strip() == f"{count} idle", 120)
    return "wide"
