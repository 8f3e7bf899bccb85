"""Running a service: bad input, failures, spot, budgets, secrets and logs."""

import io
import re
import socket
import ssl
import subprocess

import httpx
import pytest

import skyhop as sky
from skyhop.client import services
from skyhop.serve.records import Services, UpdateMode
from tests.lab.user import all_bytes, eventually

pytestmark = pytest.mark.sandbox

PLAIN = "run: sleep 600\nresources: {infra: sandbox, ports: 8080}\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (PLAIN, "no service section"),
        ("resources: {ports: 80}\nservice: {}", "no run"),
        ("run: x\nservice: {replicas: 1}", "on which port"),
        ("run: x\nresources: {ports: [80, 81]}\nservice: {replicas: 1}", "on which port"),
        ("run: x\nresources: {ports: 80-90}\nservice: {replicas: 1}", "on which port"),
        (PLAIN + "service: {replicas: 5000}", "1,000 replicas at most"),
        (
            PLAIN + "service: {replica_policy: {min_replicas: 1, target_qps_per_replica: 0}}",
            "above",
        ),
        (PLAIN + "service: {load_balancer: {token: $TYPO}}", "names a variable"),
        (PLAIN + "service: {load_balancer: {token: ''}}", "is empty"),
        (PLAIN + 'service: {readiness_probe: {path: /, headers: {A: "b\\nc"}}}', "header 'A'"),
        (PLAIN + "service: {tls: {keyfile: absent, certfile: absent}}", "Can't use .*absent"),
        (
            "run: x\nresources: {infra: sandbox, ports: 80, accelerators: L4}\nservice:\n"
            "  load_balancing_policy: instance_aware_least_load\n"
            "  replica_policy: {min_replicas: 1, target_qps_per_replica: {A100: 9}}",
            "no rate for L4:1",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(broker, read, user, text, complaint):
    with pytest.raises(sky.exceptions.InputError, match=complaint):
        services.up(broker, read(text), "web")
    assert services.status(broker) == [] and not (user.state / "balancers").exists()


def test_only_what_a_replica_is_made_from_gives_new_replicas(broker, read, user):
    def keeps(more="", service="", file="app/task.yaml"):
        policy = "replica_policy: {min_replicas: 0, max_replicas: 3, target_qps_per_replica: 1}"
        task = read(f"{PLAIN}workdir: app\n{more}\nservice: {{{policy}, {service}}}")
        if not services.status(broker):
            return services.up(broker, task, "web", file)
        return services.update(broker, "web", task, UpdateMode.ROLLING, file).keeps_replicas

    user.write("app/code", "one")
    endpoint = keeps().endpoint
    for name in ("code", "task.yaml", ".git/HEAD"):
        user.write(f"app/{name}", "one")
    assert keeps("budget: 5", "load_balancing_policy: round_robin")
    assert keeps(service="readiness_probe: {path: /, timeout_seconds: 1}")
    user.write("app/code", "two")
    assert not keeps()
    assert not keeps("secrets: {KEY: a}") and not keeps("secrets: {KEY: b}")
    assert not keeps("secrets: {KEY: b}", "readiness_probe: /other")

    with socket.create_server(("127.0.0.1", 0)) as taken:
        moved = f"load_balancer: {{port: {taken.getsockname()[1]}}}"
        with pytest.raises(sky.exceptions.SkyhopError, match="listen"):
            keeps(service=moved)
        with pytest.raises(sky.exceptions.SkyhopError, match="listen"):
            services.up(broker, read(f"{PLAIN}service: {{{moved}}}"), "other")
    with pytest.raises(sky.exceptions.InputError, match="already"):
        services.up(broker, read(PLAIN + "service: {replicas: 1}"), "web")
    with pytest.raises(sky.exceptions.InputError, match="Did you mean 'web'"):
        services.down(broker, "wbe")
    (view,) = services.status(broker, ["w*"])
    assert (view.version, view.endpoint, view.budget) == (7, endpoint, 5)
    eventually(lambda: len(list(user.state.glob("jobs/*/files"))) == 1)
    sky.serve.down(all=True)
    assert sky.serve.status() == [] and not list(user.state.glob("balancers/*"))


def test_an_up_that_is_cut_short_leaves_nothing(broker, read, user, monkeypatch):
    def interrupt(*_):
        assert list(user.state.glob("balancers/*")) and list(user.state.glob("jobs/*/files"))
        raise KeyboardInterrupt

    user.write("app/code")
    monkeypatch.setattr(Services, "put", interrupt)
    with pytest.raises(KeyboardInterrupt):
        services.up(broker, read(PLAIN + "workdir: app\nservice: {replicas: 1}"), "web")
    traces = "balancers/*", "jobs/*/files", "keys/services/*"
    eventually(lambda: not any(any(user.state.glob(each)) for each in traces))


def test_replicas_that_keep_failing_give_their_reason_and_an_update_mends_it(web, user):
    web.task["setup"] = "echo no such package; exit 7"
    web.up(replicas=3)
    view = web.until(lambda view: view.status == "FAILED")
    assert "keep failing" in view.reason and "7" in view.reason
    assert "serve update" in user("serve", "status").out
    eventually(lambda: user.nodes() == [])
    assert user("serve", "logs", "web", "2").out == "no such package\n"
    refusal = web.get()
    assert refusal.status_code == 503 and "has failed" in refusal.text
    assert "`skyhop serve logs web " in view.reason
    assert "until `skyhop serve down web`" in user("down", "-y", "web").err
    assert "may bill. 1 service" in user("down", "-y", "--all").err

    web.task["setup"] = f"[ $SKYPILOT_SERVE_REPLICA_ID != {len(view.replicas) + 1} ]"  # one bad one
    web.update(replicas=1)
    view = web.settled(1, version=2)
    assert (view.status, view.reason) == ("READY", "")
    assert user("serve", "status", "--endpoint", "web").out.strip() == web.url
    ready = str(view.replicas[-1].replica_id)  # the copy of its log may lag its probe
    eventually(lambda: user("serve", "logs", "web", ready, "--no-follow").out)
    everyone = user("serve", "logs", "web", "--no-follow").out
    assert "(replica 1) no such package\n" in everyone and " listens\n" in everyone
    saved = user.work / user("serve", "logs", "web", "-s").out.strip()
    assert {"controller.log", "load_balancer.log", "replica_1.log"} < {
        path.name for path in saved.iterdir()
    }


def test_spot_spreads_falls_back_to_on_demand_and_returns(web, user):
    web.task["resources"] |= {"infra": "sandbox/east", "use_spot": True}
    policy = {"dynamic_ondemand_fallback": True, "spot_placer": "dynamic_fallback"}
    user("sandbox", "outage", "east-a")
    web.up(replica_policy={"min_replicas": 1, **policy})

    def places(view):
        return [(each.infra[-1], each.use_spot, each.status) for each in view.replicas]

    web.until(lambda view: places(view) == [("b", True, "READY")])
    assert "east-a refused" in web.story()
    with web.under_load(threads=1):
        web.update(
            replica_policy={"min_replicas": 2, **policy, "base_ondemand_fallback_replicas": 1}
        )
        view = web.until(lambda v: places(v) == [("b", True, "READY"), ("b", False, "READY")])
        (node,) = (each for each in user.nodes() if each["cluster"] == view.replicas[0].name)
        for later in (1, 2):  # or the stand-in would go again as soon as new spot is ready
            web.fault("sick", view.replicas[-1].replica_id + later)
        (user.state / "sandbox/nodes" / node["name"] / "notice").touch()
        web.until(lambda view: sum(not each.use_spot for each in view.replicas) == 2)
    eventually(lambda: re.search("PREEMPTED.*notice", web.story()))  # its probe may fail first
    web.down("--purge")
    eventually(lambda: user.nodes() == [])


def test_one_budget_ends_its_replicas_and_a_larger_one_brings_them_back(web, user):
    web.task["resources"]["accelerators"] = "H100:8"
    assert "would take" in web.up("--budget", "0.1", code=1).err
    web.up("--budget", "50")
    web.settled(1)
    web.update("--budget", "0.55", replicas=2)
    view = web.until(lambda view: view.status == "FAILED", 150)
    assert "Its budget has" in view.reason and view.cost < 0.6
    eventually(lambda: user.nodes() == [])
    web.update("--budget", "50", replicas=1)
    assert web.settled(1, version=3).cost > view.cost
    assert "Its budget stays at $50.00" in web.update().err and web.view().budget == 50


@pytest.fixture
def certificate(user):
    (user.work / "app").mkdir(exist_ok=True)
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout app/key.pem -out app/cert.pem"
    command += " -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    return ssl.create_default_context(cafile="app/cert.pem")


def test_tls_a_token_and_a_secret_probe_through_the_sdk(web, user, certificate):
    probe = {"path": "/health", "post_data": {"ping": 1}, "headers": {"X-Key": "$KEY"}}
    task = sky.Task.from_yaml(
        str(
            web.file(
                readiness_probe=probe,
                load_balancer={"token": "$TOKEN"},
                tls={"keyfile": "app/key.pem", "certfile": "app/cert.pem"},
            )
        )
    )
    task.update_secrets({"KEY": "fake-quince", "TOKEN": "fake-medlar"})
    name, url = sky.get(sky.serve.up(task, "web"))
    with httpx.Client(verify=certificate, timeout=90, trust_env=False) as http:
        assert http.get(url, headers={"Authorization": "Bearer fake-medlar"}).text == "1 v1"
        assert http.get(url).status_code == 401 and url.startswith("https://127.0.0.1:")
        stored = all_bytes(user.state)
        assert not any(each in stored for each in (b"fake-quince", b"fake-medlar", b"PRIVATE KEY"))

        sky.serve.update(task.update_envs({"BIND": "0.0.0.0"}), name, "rolling")
        assert "token could be bypassed" in web.until(lambda view: "never" in view.reason).reason
        assert http.get(url, headers={"Authorization": "Bearer fake-medlar"}).text == "1 v1"
    (record,) = sky.serve.status(name)
    assert record["status"] is sky.serve.ServiceStatus.READY and record["active_versions"] == [1]
    assert record["replica_info"][0]["status"] is sky.serve.ReplicaStatus.READY
    sky.serve.tail_logs(name, "replica", 1, follow=False, output_stream=(log := io.StringIO()))
    assert log.getvalue() == "replica 1 listens\n"
    sky.serve.down(name)
    assert user.nodes() == []
