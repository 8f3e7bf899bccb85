"""Each way to prove who one is, against the real API server."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import threading

import pytest

from skyhop.client import checking
from skyhop.client.opening import open_broker
from tests.lab import wheels
from tests.lab.kubernetes import images
from tests.lab.kubernetes.tenant import configure, write_kubeconfig
from tests.lab.user import eventually
from tests.lab.worlds.kubernetes import Kubernetes

pytestmark = list(Kubernetes.marks)


def check():
    with open_broker() as broker:
        (view,) = checking.check(broker, ["k8s"])
    return view


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(user, script, **fields):
    """It lies beside the kubeconfig, and notes what it is asked."""
    path = user.home / ".kube/login"
    path.write_text(f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>"$0.asked"\n{script}\n')
    path.chmod(0o755)
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", **fields}
    }


def asked(user):
    return [json.loads(line) for line in (user.home / ".kube/login.asked").read_text().splitlines()]


@pytest.fixture
def proxy(kube):
    """Tunnels to the lab's API server only, and notes each request's head."""
    requests = []
    host, port = kube.cluster.server.removeprefix("https://").split(":")

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(4096).decode())
            with contextlib.suppress(OSError), socket.create_connection((host, port)) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                ends = {self.request: server, server: self.request}
                while ready := select.select(list(ends), [], [], 60)[0]:
                    if not (data := ready[0].recv(65536)):
                        return
                    ends[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


def test_a_launch_through_a_proxy_with_a_plug_ins_certificate(kube, user, proxy):
    address, requests = proxy
    pair = {
        "clientCertificateData": (kube.cluster.folder / "admin.crt").read_text(),
        "clientKeyData": (kube.cluster.folder / "admin.key").read_text(),
    }
    answer = user.write("answer.json", json.dumps({"status": pair}))
    identity = plugin(
        user, 'cat "$FILE"', env=[{"name": "FILE", "value": str(answer)}], provideClusterInfo=True
    )
    server = {
        "server": "https://behind.lab.invalid",
        "tls-server-name": "api.lab.invalid",
        "proxy-url": f"http://me:p%40ss@{address}",
    }
    write_kubeconfig(user, lab=kube.tenant.context(identity, **server))
    assert user(*kube.launch("echo through")).out == "through\n"
    (question,) = asked(user)
    assert question["spec"]["cluster"]["server"] == "https://behind.lab.invalid"
    assert len(requests) > 1
    assert all(base64.b64encode(b"me:p@ss").decode() in each for each in requests)
    assert list((user.state / "cache/kubernetes/tickets").iterdir()) == []


def test_a_token_that_is_refused_is_fetched_again(kube, user):
    script = """
        [ "$(wc -l <"$0.asked")" = 1 ] && set -- stale
        printf '{"status": {"token": "%s"}}' "$1"
    """
    write_kubeconfig(user, lab=kube.tenant.context(plugin(user, script, args=[kube.tenant.token])))
    assert check().enabled and len(asked(user)) == 2


def test_each_kind_of_credential_is_taken(kube, user):
    folder, tenant = kube.cluster.folder, kube.tenant
    (user.home / ".kube/token").write_text(f"{tenant.token}\r\n")
    admin = {
        "client-certificate-data": encoded(folder / "admin.crt"),
        "client-key-data": encoded(folder / "admin.key"),
    }
    unchecked = {"certificate-authority-data": None, "insecure-skip-tls-verify": True}
    for context in (
        tenant.context({"tokenFile": "token"}),
        tenant.context(admin),
        tenant.context({"auth-provider": {"name": "oidc", "config": {"id-token": tenant.token}}}),
        tenant.context(**unchecked),
    ):
        write_kubeconfig(user, lab=context)
        assert check().reason == f"lab (namespace {tenant.namespace}) is ready, with 2 nodes."
    write_kubeconfig(user, lab=tenant.context(admin | {"as": "nobody"}))
    assert "you need the rights to create/get/list" in check().reason


def test_each_fault_in_credentials_is_named(kube, user):
    tenant = kube.tenant
    absent = {"exec": {"command": "no-such-login", "installHint": "Get it\nfrom us."}}
    for context, words in (
        (tenant.context({"token": "stale"}), "does not accept your credentials"),
        (tenant.context({"token": "two\nlines"}), "holds a line break"),
        (tenant.context({"tokenFile": "absent"}), "Can't read"),
        (tenant.context(absent), "can't be run: No such file or directory. Get it from us."),
        (tenant.context(plugin(user, "echo Expired >&2; exit 3")), "code 3. Expired"),
        (tenant.context({"client-key-data": "AAAA"}), "certificates are faulty"),
        (tenant.context({"auth-provider": {"name": "gcp"}}), "retired auth-provider"),
        (tenant.context(**{"certificate-authority-data": None}), "CERTIFICATE_VERIFY_FAILED"),
        (tenant.context(**{"proxy-url": "socks5://127.0.0.1:1"}), "its proxy speaks socks5"),
        (tenant.context(server="https://127.0.0.1:port"), "its server is no URL"),
    ):
        write_kubeconfig(user, lab=context)
        view = check()
        assert not view.enabled and words in view.reason


def test_check_names_the_missing_rights(kube, user):
    kube.tenant.revoke("ingresses", "nodes")
    eventually(
        lambda: "For ports by ingress, you need to create/get/patch/delete" in check().reason
    )
    view = eventually(
        lambda: "For GPUs, you need to list nodes cluster-wide." in check().reason and check()
    )
    assert view.enabled
    kube.tenant.revoke("pods/exec", "roles")
    eventually(lambda: not check().enabled)
    assert "create/get pods/exec, create/patch roles." in user("check", "k8s", code=1).out


def test_a_user_of_one_namespace_with_a_given_account_can_launch(kube, user):
    kube.tenant.revoke("nodes", "roles", "rolebindings", "serviceaccounts", "events", "services")
    configure(user, remote_identity="user")
    eventually(lambda: "list nodes" in check().reason)
    assert check().enabled
    assert "You may not grant rights to user" in user(*kube.launch("--down", "true")).err
    user("autostop", "box", "-i", "0", "--down", code=None)
    eventually(lambda: not kube.remains("box"))


@pytest.mark.timeout(600)
@pytest.mark.sampled(0)  # it installs Skyhop in its pod
def test_a_controller_in_a_pod_launches_as_its_service_account(kube, user, tmp_path):
    index = tmp_path / "wheels"
    mounts = [{"name": "wheels", "mountPath": str(index)}]
    spec = {
        "volumes": [{"name": "wheels", "hostPath": {"path": str(index)}}],
        "containers": [{"volumeMounts": mounts}],
    }
    controller = {
        "resources": {"cpus": 0.2, "memory": 0.5},
        "pip_options": wheels.pip_options(index),
    }
    config = {"kubernetes": {"image": images.PYTHON, "pod_config": {"spec": spec}}}
    flags = ("--cpus", "0.1", "--memory", "0.25", "echo $SKYPILOT_CLUSTER_INFO")

    def submit(**options):
        text = json.dumps({**config, "jobs": {"controller": controller}})
        (user.state / "config.yaml").write_text(text)
        return user.submit(*flags, infra="k8s/lab", **options)

    assert "no right to launch on kubernetes" in submit(code=1).err
    controller["identity"] = {"k8s": "user"}
    assert '"region": "lab"' in submit().out
    (pod,) = kube.tenant.list("pods")
    assert pod["spec"]["serviceAccountName"] == "user"
    user("ssh", "skyhop-jobs-controller", "--", "test ! -e ~/.kube")
    eventually(lambda: not user("down", "-y", "skyhop-jobs-controller", code=None).code)
    assert kube.tenant.list("pods") == []
