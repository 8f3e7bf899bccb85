"""GPUs on the lab's nodes: pretend ones, under the real scheduler."""

import gc

import httpx

from skyhop.client import markets
from skyhop.providers.kubernetes import api
from tests.lab.kubernetes.tenant import configure
from tests.lab.user import eventually
from tests.lab.worlds.kubernetes import Kubernetes

pytestmark = list(Kubernetes.marks)

LIST = ("gpus", "list", "--infra", "k8s")


def free_counts(user):
    return {each["name"]: each["free"] for each in user.json(*LIST)}


def test_each_node_is_read_by_its_own_labels(kube, user, fit_gpus, broker, monkeypatch):
    fit_gpus("node-a", 12, {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"})
    fit_gpus("node-b", 2, {"nvidia.com/gpu.product": "NVIDIA-A10"})
    script = "echo $SKYPILOT_NUM_GPUS_PER_NODE $CUDA_VISIBLE_DEVICES"
    assert user(*kube.launch("--gpus", "a10:2", script)).out == "2 0,1\n"
    assert kube.tenant.of("box", "pods")[0]["spec"]["nodeName"] == "node-b"

    assert [line.split() for line in user(*LIST).out.splitlines()] == [
        ["GPU", "INFRA", "ON", "ONE", "NODE", "TOTAL", "FREE"],
        ["A10", "kubernetes/lab", "1,", "2", "2", "0"],
        ["A100", "kubernetes/lab", "1,", "2,", "4,", "8,", "12", "12", "12"],
        [],
        ["NODE", "INFRA", "GPU", "TOTAL", "FREE"],
        ["node-b", "kubernetes/lab", "A10", "2", "0"],
        ["node-a", "kubernetes/lab", "A100", "12", "12"],
    ]
    (a100,) = user.json(*LIST, "A100:12")
    assert (a100["status"], a100["nodes"]) == (
        "FREE",
        [{"name": "node-a", "total": 12, "free": 12}],
    )
    assert "No machine in k8s has A10:4." in user(*LIST, "A10:4").err
    assert "Did you mean 'A100'?" in user(*LIST, "H100", code=1).err
    assert "with A10:2" in user(*kube.launch("--gpus", "A10:4", name="big"), code=1).err

    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    gc.collect()
    gc.disable()  # a command hardly ever collects, so a page must go as soon as it is read
    try:
        stock, _ = markets.gpus_and_stock(broker, None, "k8s/lab", False)
        pages = [each for each in gc.get_objects() if type(each) is httpx.Response]
    finally:
        gc.enable()
    assert [each.url for each in pages if "limit=1" in str(each.url)] == []
    assert {each.name: each.free for each in stock} == {"A10": 0, "A100": 12}

    configure(user, provision_timeout=0)
    errors = user(*kube.launch("--gpus", "A10", name="more"), code=1).err
    assert "1 Insufficient nvidia.com/gpu" in errors
    kube.tenant.revoke("pods")
    assert eventually(lambda: free_counts(user) == {"A10": None, "A100": None})


def test_bare_nodes_are_labelled(kube, user, fit_gpus):
    fit_gpus("node-a", 1, {"nvidia.com/gpu.product": ""})
    fit_gpus("node-b", 1, {"gpu.nvidia.com/class": "L40S"})
    assert "No label names the GPUs of node-a" in user(*LIST).err
    assert 'cannot patch resource "nodes"' in user("gpus", "label", code=1).err

    user.environment["KUBECONFIG"] = str(kube.cluster.kubeconfig)
    configure(user, namespace=kube.tenant.namespace)
    eventually(lambda: not kube.tenant.list("pods"))
    (outcome,) = user.json("gpus", "label", "-c", "lab")
    assert outcome == {
        "name": "node-a",
        "status": "LABELLED",
        "accelerator": "A100-80GB",
        "reason": "",
    }
    eventually(lambda: not kube.tenant.list("pods"))
    assert free_counts(user) == {"A100-80GB": 1, "L40S": 1}
    assert "labelled already" in user("gpus", "label").err


def test_a_node_that_cannot_be_asked_is_named_with_the_cause(kube, user, fit_gpus):
    fit_gpus("node-a", 1, {})
    configure(user, image="localhost/bare:1")
    assert [each["status"] for each in user.json("gpus", "label", "--async")] == ["PENDING"]
    (outcome,) = user.json("gpus", "label", code=1)
    assert "nvidia-smi: not found" in outcome["reason"] and "kubectl label" in outcome["reason"]
    user("gpus", "label", "--cleanup")
    eventually(lambda: not kube.tenant.list("pods"))
