"""What goes wrong with pods is told in Kubernetes's own words, and leaves nothing behind."""

import contextlib
import json
import shlex

import pytest

from skyhop.base.errors import SkyhopError
from skyhop.clusters.names import new_order_id
from skyhop.clusters.offers import make_plan
from skyhop.providers.interface import Order
from tests.lab.kubernetes import images
from tests.lab.kubernetes.tenant import Tenant, configure, write_kubeconfig
from tests.lab.user import eventually
from tests.lab.worlds.kubernetes import Kubernetes

pytestmark = list(Kubernetes.marks)

TAKEN_AWAY = pytest.mark.sampled(1)
"""The cluster ends a pod, each time for another reason."""


def reason(user):
    (cluster,) = user.json("status", "--refresh")
    return cluster["reason"]


def test_when_one_pod_is_unschedulable_none_stays(kube, user):
    own = {"labelSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    pod_config = {"metadata": {"labels": {"a": "b"}}, "spec": {"affinity": affinity}}
    configure(user, provision_timeout=1, pod_config=pod_config)
    errors = user(*kube.launch("--num-nodes", "3"), code=1).err
    assert "Unschedulable: 0/2 nodes are available: 2 node(s) didn't match pod anti-" in errors
    assert "past the provision_timeout of 1 s" in errors
    assert kube.remains("box") == [] and user.statuses() == {}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"image": "localhost:1/absent:1", "provision_timeout": 0}, "localhost:1/absent:1"),
        ({"pod_config": {"spec": {"nodeSelectr": {}}}}, 'unknown field "spec.nodeSelectr"'),
        ({"image": "localhost/pause:1"}, '"sh": executable file not found'),
    ],
    ids=["can't pull", "misspelt", "no shell"],
)
def test_a_pod_that_cannot_start_says_why(kube, user, settings, words):
    configure(user, **settings)
    assert words in user(*kube.launch(), code=1).err.partition("Tried:")[2]
    assert kube.remains("box") == [] and user.statuses() == {}


def test_a_job_or_a_pod_that_runs_out_of_memory_says_so_and_a_launch_mends_it(kube, user):
    glutton = "python3 -c 'b\"x\" * 10**9'"
    # Under cgroup v1 a pod ends only if its main process is the one that is killed.
    main = ["sh", "-c", f"until [ -e /tmp/eat ]; do sleep 0.2; done; exec {glutton}"]
    pod_config = {"spec": {"containers": [{"command": main}]}}
    configure(user, set_pod_resource_limits=True, pod_config=pod_config)
    assert "ran out of memory (OOMKilled)" in user(*kube.launch(glutton), code=100).err
    user("ssh", "box", "touch /tmp/eat", code=None)
    eventually(lambda: kube.nodes("box") == ["FAILED"])
    assert "OOMKilled" in reason(user)
    assert "OOMKilled" in user("exec", "box", "true", code=1).err
    assert "mended" in user(*kube.launch("echo mended")).out


def test_an_eviction_is_told_and_the_workers_follow_their_head(kube, user, broker, pytestconfig):
    user(*kube.launch("--num-nodes", "2"))
    cluster = broker.cluster("box")
    provider, worker = broker.provider(cluster.order), cluster.nodes[1]
    controls, run = (
        provider.controls(cluster.order, worker),
        provider.connect(cluster.order, worker).run,
    )
    asking = f"{shlex.join(controls.head_gone)} && echo gone || echo there"
    assert run(asking) == "there\n"

    head = cluster.order.node_id(0)
    path = kube.tenant.path("pods", head)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": head}}
    kube.cluster.call("PATCH", path, {"metadata": {"finalizers": ["lab.invalid/hold"]}})
    kube.cluster.call("POST", f"{path}/eviction", eviction)
    told = reason(user)
    kube.cluster.call("PATCH", path, {"metadata": {"finalizers": None}})
    assert f"Pod {head}: EvictionByEvictionAPI: Eviction API: evicting" in told
    if not pytestconfig.getoption("--full"):  # by itself, the worker asks only twice a minute
        with contextlib.suppress(SkyhopError):  # it may have asked already
            eventually(lambda: run(asking) == "gone\n")
            run(shlex.join(controls.down))
    eventually(lambda: not kube.remains("box"))
    assert user.statuses("--refresh") == {}


@TAKEN_AWAY
def test_a_pod_that_kueue_stops_says_so_and_is_not_waited_for(kube, user):
    """The test plays Kueue's pod controller, whose finalizer stays while the group runs."""
    user(*kube.launch("--num-nodes", "2"))
    path = kube.tenant.path("pods", kube.tenant.of("box", "pods")[1]["metadata"]["name"])
    stop = {"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvicted"}
    status = {"conditions": [stop | {"message": "Preempted for a workload"}]}
    kube.cluster.call("PATCH", path, {"metadata": {"finalizers": ["kueue.x-k8s.io/managed"]}})
    try:
        kube.cluster.call("PATCH", f"{path}/status", {"status": status})
        kube.cluster.call("DELETE", path)
        assert "WorkloadEvicted: Preempted for a workload" in reason(user)
        eventually(lambda: kube.cluster.call("GET", path)["status"]["phase"] != "Running")
        assert "Kueue keeps" in user(*kube.launch("--num-nodes", "2"), code=1).err
    finally:
        kube.cluster.call("PATCH", path, {"metadata": {"finalizers": None}})


@TAKEN_AWAY
def test_a_pod_that_the_kubelet_evicts_says_so(kube, user):
    limit = {"volumes": [{"name": "skyhop-home", "emptyDir": {"sizeLimit": "1Mi"}}]}
    configure(user, pod_config={"spec": limit})
    user(*kube.launch("-d", "head -c 5000000 /dev/zero >/skyhop/home/large"))
    eventually(lambda: kube.nodes("box") != ["RUNNING"], 170)
    assert 'Evicted: Usage of EmptyDir volume "skyhop-home" exceeds the limit' in reason(user)


@TAKEN_AWAY
def test_a_pod_that_gives_way_to_a_more_urgent_one_says_so_after_it_has_gone(kube, user, fit_gpus):
    fit_gpus("node-a", 1, {"nvidia.com/gpu.product": "Tesla-T4"})
    user(*kube.launch("--gpus", "T4"))
    urgent = {"metadata": {"name": kube.tenant.namespace}, "value": 1000}
    kube.cluster.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
    user.write("urgent.yaml", f"resources: {{gpus: T4, priority_class: {kube.tenant.namespace}}}")
    configure(user, provision_timeout=120)
    assert "no effect" not in user(*kube.launch("urgent.yaml", name="urgent")).err
    (box,) = user.json("status", "--refresh", "box")
    assert "Preempted: Preempted by pod" in box["reason"]
    user("down", "-y", "--all")
    assert kube.remains("box") == []


def test_a_pod_that_no_launch_takes_over_ends_itself(kube, user, request):
    """It is ordered with no launch, which might take it over, or give it up, before a kill."""
    config = {"kubernetes": {"image": images.PYTHON}, "provision": {"timeout": "1s"}}
    (user.state / "config.yaml").write_text(json.dumps(config))
    broker, read = map(request.getfixturevalue, ("broker", "read"))
    task = read("resources: {infra: k8s, cpus: 0.1, memory: 0.25}")
    provider = broker.registry.provider("kubernetes")
    order = Order(
        id=new_order_id("box"),
        installation="test",
        cluster_name="box",
        account=provider.account(),
        num_nodes=1,
        placement=make_plan(broker, task, to_launch=True).candidates[0],
        resources=task.resources[0],
        settings=provider.settings,
    )
    assert provider.create(order) is None
    eventually(lambda: kube.nodes("box") == ["FAILED"])
    (status,) = kube.tenant.of("box", "pods")[0]["status"]["containerStatuses"]
    assert "No launch took it over" in status["state"]["terminated"]["message"]


def test_contexts_fail_over_in_order(kube, user, request):
    closed, full = Tenant(kube.cluster), Tenant(kube.cluster)
    request.addfinalizer(closed.leave)
    request.addfinalizer(full.leave)
    closed.revoke("configmaps")
    full.make("resourcequotas", "quota", spec={"hard": {"pods": "1"}})
    eventually(lambda: full.list("resourcequotas")[0]["status"])
    contexts = {
        "off": kube.tenant.context(server="https://127.0.0.1:1"),
        "closed": closed.context(),
        "full": full.context(),
        "arn:aws:eks/Prod": kube.tenant.context(),
    }
    write_kubeconfig(user, **contexts)
    configure(user, allowed_contexts=list(contexts))
    assert "Did you mean 'full'?" in user("plan", "--infra", "k8s/ful", code=None).err
    errors = user(*kube.launch("--num-nodes", "2")).err
    assert "Warning: Can't reach off at https://127.0.0.1:1" in errors
    assert 'cannot patch resource "configmaps"' in errors and "exceeded quota" in errors
    assert "is up: 2 nodes in kubernetes/arn:aws:eks/Prod" in errors
    assert "may still be billing" not in errors
    assert full.of("box", "pods") == full.of("box", "configmaps") == []


def test_a_cluster_is_not_lost_when_its_context_changes(kube, user):
    user(*kube.launch())
    server, identity, _ = kube.tenant.context()
    write_kubeconfig(user, lab=(server, identity, "default"))
    assert user.statuses("--refresh") == {"box": "UP"}

    write_kubeconfig(user, other=kube.tenant.context())
    assert "no context 'lab'" in reason(user)
    assert "may still be billing" in user("down", "-y", "box", code=1).err

    write_kubeconfig(user, lab=kube.tenant.context(server=f"{kube.cluster.server}/"))
    user("down", "-y", "box")
    assert kube.remains("box") == []


def test_a_job_ends_at_once_when_its_worker_is_deleted(kube, user, broker):
    user(*kube.launch("--num-nodes", "2", "-d", "echo begun; sleep 600"))
    eventually(lambda: user("logs", "box", "--no-follow", code=None).out.count("begun") == 2)
    path = kube.tenant.path("pods", broker.cluster("box").order.node_id(1))
    kube.cluster.call("DELETE", f"{path}?gracePeriodSeconds=0")
    done = user("logs", "box", code=100)
    assert "its node is gone" in done.out + done.err
