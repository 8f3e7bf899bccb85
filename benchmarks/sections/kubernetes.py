"""Commands against a real Kubernetes, beside kubectl."""

import contextlib
import json
import statistics
import time

from tests.lab.kubernetes import images, machines
from tests.lab.kubernetes.cluster import Cluster
from tests.lab.kubernetes.tenant import Tenant
from tests.lab.user import eventually

PODS = 20
KUBECTL = [machines.PROGRAMS / "kubectl"]

obstacle = machines.obstacle


def run(bench):
    with contextlib.closing(Cluster()) as cluster:
        launches(bench, Tenant(cluster))


def launches(bench, tenant):
    user, pods = bench.new_user("kubernetes"), PODS * bench.scale
    tenant.move_in(user)
    kubectl = [*KUBECTL, f"--kubeconfig={tenant.cluster.kubeconfig}", "-n", tenant.namespace]
    cpus, mebibytes = f"{2 / pods:g}", 5120 // pods  # the lab's nodes don't grow with the scale
    launch = ("launch", "-y", "-c", "box", "--infra", "k8s", "--cpus", cpus)
    launch += ("--memory", f"{mebibytes / 1024:g}")
    patience = 60 * bench.scale

    def clear():
        user("down", "-y", "--all")
        tenant.cluster.call("DELETE", tenant.path("pods"))
        eventually(lambda: not tenant.list("pods"), patience)
        time.sleep(1)  # the kubelets tidy up after the pods have gone

    bare = ("run", "bare", f"--image={images.PYTHON}", "--restart=Never", "--attach", "--", "true")
    floor = bench.time(user, *bare, program=kubectl, before=clear)
    seconds = bench.time(user, *launch, "true", before=clear)
    bench.report("launch on Kubernetes", seconds, floor=floor, limit=floor + 1.5)
    floor = bench.time(user, "exec", _head(tenant), "--", "true", program=kubectl)
    bench.report("exec true on Kubernetes", bench.time(user, "exec", "box", "true"), floor=floor)

    requests = {"cpu": cpus, "memory": f"{mebibytes}Mi"}
    items = [bare_pod(f"bare-{number}", requests) for number in range(pods)]
    user.write("pods.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    samples = []
    for _ in range(bench.runs + 1):
        clear()
        began = time.perf_counter()
        user("apply", "-f", "pods.json", program=kubectl)
        # `kubectl wait` takes the pods one at a time, and would flatter Skyhop.
        eventually(lambda: sum(map(_is_ready, tenant.list("pods"))) == pods, patience)
        samples.append(time.perf_counter() - began)
    floor = statistics.median(samples[1:])
    many = (*launch, "--num-nodes", str(pods))
    seconds = bench.time(user, *many, before=clear)
    bench.report(f"{pods} pods, up and ready for jobs", seconds, floor=floor, limit=1.5 * floor)
    seconds = bench.time(user, *many, "true", before=clear)
    bench.report(f"{pods} pods, and `true` on each", seconds, floor=floor)


def bare_pod(name, requests, **spec):
    container = {
        "name": "main",
        "image": images.PYTHON,
        "command": ["sleep", "3600"],
        "resources": {"requests": requests},
    }
    spec |= {"containers": [container], "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def _head(tenant):
    return tenant.of("box", "pods")[0]["metadata"]["name"]


def _is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
