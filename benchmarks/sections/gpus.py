"""The listing of a large Kubernetes' GPUs, beside kubectl."""

import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks import multiplier
from benchmarks.sections.kubernetes import KUBECTL, bare_pod
from tests.lab.kubernetes import machines
from tests.lab.kubernetes.cluster import Cluster
from tests.lab.kubernetes.tenant import Tenant, write_kubeconfig
from tests.lab.user import COMMAND

NODES, PODS_ON_EACH = 1000, 20
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)

obstacle = machines.obstacle


def run(bench):
    user, nodes = bench.new_user("gpus"), NODES * bench.scale
    what = f"gpus list of {nodes:,} nodes and {nodes * PODS_ON_EACH:,} pods"
    with contextlib.closing(Cluster(number=20, nodes={})) as cluster:
        tenant = Tenant(cluster)
        tenant.move_in(user)
        tenant.make("serviceaccounts", "default")
        if bench.scale == 1:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda number: add_node(tenant, f"node-{number}"), range(nodes)))
            listing(bench, user, nodes, what)
        else:
            add_node(tenant, multiplier.ORIGINAL)
            with multiplier.serving(cluster, nodes) as url:
                write_kubeconfig(user, lab=({"server": url}, {"token": "none"}, tenant.namespace))
                listing(bench, user, nodes, f"{what}, from a stand-in")


def add_node(tenant, name):
    status = {
        "capacity": {"cpu": "96", "memory": "1000Gi", "nvidia.com/gpu": "8"},
        "conditions": [{"type": "Ready", "status": "True"}],
        "images": [{"names": [f"localhost/image-{n}@sha256:{n:064}"]} for n in range(50)],
    }
    metadata = {"name": name, "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}}
    tenant.cluster.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
    for index in range(PODS_ON_EACH):
        gpus = {"nvidia.com/gpu": str(int(index < 5))}
        pod = bare_pod(f"{name}-{index}", gpus, nodeName=name)
        pod["spec"]["containers"][0]["resources"]["limits"] = gpus
        tenant.cluster.call("POST", tenant.path("pods"), pod)


def listing(bench, user, nodes, what):
    def with_peak(*command):
        done = user("-c", _PEAK, *command, program=[sys.executable])
        return done.out, int(done.err.split()[-1]) / 1000

    ours, bare = ("gpus", "list", "--infra", "k8s", "-o", "json"), ("get", "nodes,pods", "-A")
    shown, peak = with_peak(COMMAND, *ours)
    (found,) = json.loads(shown)
    assert (found["total"], found["free"]) == (8 * nodes, 3 * nodes), found
    shown, bare_peak = with_peak(*KUBECTL, *bare)
    assert (shown.count("node/"), shown.count("pod/")) == (nodes, nodes * PODS_ON_EACH)
    bench.report(what, bench.time(user, *ours), floor=bench.time(user, *bare, program=KUBECTL))
    bench.report_memory(f"{what}, peak", peak, 200)
    bench.report_memory("kubectl's listing of those, peak", bare_peak)
