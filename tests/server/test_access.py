import contextlib
import hashlib
import json
import os
import time

import httpx
import pytest
from websockets.sync.client import connect

from skyhop.base.callers import Caller, Role
from skyhop.base.errors import PermissionDeniedError
from skyhop.base.home import Home
from skyhop.base.reporter import Reporter
from skyhop.client import pools, services
from skyhop.client.clusters import launching
from skyhop.client.served import SERVED
from skyhop.clusters.broker import Broker
from skyhop.clusters.launch import LaunchOptions
from skyhop.providers.values import VolumeOrder
from skyhop.serve.origin import Origin
from skyhop.serve.records import UpdateMode
from skyhop.server.operations import operation
from skyhop.server.rules import RULES
from skyhop.spec.mounts import NamedVolume
from skyhop.storage.volumes import VolumeRecord, Volumes
from tests.lab.user import eventually

pytestmark = pytest.mark.sandbox

ON_SANDBOX = {"resources": {"infra": "sandbox"}}
SERVICE = {**ON_SANDBOX, "service": {"replicas": 0, "ports": 8000}, "run": "true"}

# Written out again, so that a slip in the rules is not also a slip in their test.
FOR_ADMINS = {
    *("accounts/audit", "accounts/remove_user", "accounts/set_user", "accounts/users"),
    *("clusters/forget", "clusters/gc", "stock/label_gpus", "stock/stop_labelling"),
    *("sandbox/nodes", "sandbox/preempt", "sandbox/set_outage"),
}
FOR_VIEWERS = {
    *("accounts/issue_token", "accounts/revoke_token", "accounts/tokens", "accounts/whoami"),
    *("clusters/costs", "clusters/describe", "clusters/managed_work", "clusters/select"),
    *("clusters/page", "clusters/unconfirmed_deletions", "services/page", "trials/results"),
    *("jobs/describe", "jobs/find", "jobs/in_progress", "jobs/page", "jobs/wait"),
    *("markets/catalogs", "markets/gpus", "markets/gpus_and_stock"),
    *("pools/exists", "pools/status"),
    *("requests/describe", "requests/listing", "requests/logs"),
    *("board/job", "board/jobs", "timelines/of_cluster", "timelines/of_job", "leaks/suspects"),
    *("metrics/render", "prices/explore", "prices/free_gpus", "spending/month"),
}


def test_every_route_as_every_role(server, web):
    spec = web.get("/openapi.json").json()
    routes = [path.removeprefix("/api/") for path in spec["paths"]]
    assert set(routes) == {*RULES, "uploads/contents"}
    assert all(map(operation, RULES)) and SERVED.keys() == RULES.keys()
    tokens = {role: server.token(role, role) for role in ("viewer", "user", "admin")}
    tokens |= {"nobody": "skyhop_" + "x" * 43, "expired": server.token("late", "admin", -1)}
    for route in routes:
        path = f"/api/{route}"
        # A body that no operation takes, so that one which is let through does nothing.
        codes = {
            role: web.post(path, content=b"?", headers={"Authorization": f"Bearer {token}"})
            for role, token in tokens.items()
        }
        codes = {role: each.status_code for role, each in codes.items()}
        assert {codes.pop("nobody"), codes.pop("expired")} <= {401, 429}, route
        assert web.post(path, content=b"?").status_code in (401, 429), route
        assert codes == {
            "viewer": 400 if route in FOR_VIEWERS else 403,
            "user": 403 if route in FOR_ADMINS else 400,
            "admin": 400,
        }, route
    assert web.get("/metrics").status_code in (401, 429)


def shell(member, **wish):
    url, headers = f"ws{member.endpoint[4:]}/api/clusters/shell", {}
    headers["Authorization"] = f"Bearer {member.token}"
    with connect(url, additional_headers=headers, open_timeout=60) as socket:
        socket.send(json.dumps(wish))
        return json.loads(socket.recv(60))


def keep_volume(broker, name, owner, workspace="default"):
    order = VolumeOrder(id=name, installation="", volume=NamedVolume(name=name, type="k8s-pvc"))
    record = VolumeRecord(order=order, owner=owner, workspace=workspace, launched_at=0)
    Volumes(broker.database).save(record)


def test_what_is_anothers_is_out_of_reach(server, broker, ada, bo, admin):
    viewer = server.member("vi", "viewer")
    keep_volume(broker, "hers", "ada")
    task = {**ON_SANDBOX, "run": "echo hers", "file_mounts": {"~/kept": {"name": "hers"}}}
    ada.ask("clusters/launch", task=task, name="hers", options={"command": "typed"})
    commands = [each.ask("clusters/describe", name="hers")["command"] for each in (ada, bo)]
    assert commands == ["typed", ""]
    assert bo.ask("timelines/of_cluster", name="hers")[0]["status"] == "DONE"
    job_id = ada.ask("jobs/launch", tasks=[{**ON_SANDBOX, "run": "sleep 600"}])
    ada.ask("pools/apply", name="hers", task={**ON_SANDBOX, "pool": {"workers": 0}})
    ada.ask("services/up", name="hers", task=SERVICE, origin={})
    request = ada.ask("requests/listing", finished=True)[0]["name"]
    values = {
        "name": "hers",
        "pool": "hers",
        "job_id": job_id,
        "job_ids": [job_id],
        "seconds": 0,
        "options": {},
        "origin": {},
        "opening": [],
        "closing": [],
        "follow": False,
        "node": 0,
        "log": 1,
        "source": "~",
        "autostop": None,
        "count": 1,
        "mode": "rolling",
        "replica_id": 1,
        "replica_ids": [],
        "part": "controller",
        "purge": False,
        "tasks": [ON_SANDBOX],
        "names": [request],
        "task": ON_SANDBOX,
    }
    # A member of the workspace may see that these exist, and how they stand.
    visible = {"clusters/describe", "jobs/describe", "jobs/find", "jobs/wait", "trials/results"}
    visible |= {"jobs/in_progress", "board/job", "timelines/of_cluster", "timelines/of_job"}
    visible |= {"pools/exists"}
    refused = set()
    for route in RULES.keys() - FOR_ADMINS - visible:
        fields = operation(route).arguments.__struct_fields__
        is_about_one = {"name", "names", "job_id", "job_ids", "pool"} & set(fields)
        if not is_about_one or route.startswith(("accounts/", "outputs/")):
            continue
        given = {key: values[key] for key in fields if key in values}
        given |= {"task": None} if route in ("jobs/cancel", "jobs/logs") else {}
        given |= {"name": request} if route == "requests/logs" else {}
        reply = bo.post(route, given, params={"all_users": "true"})
        assert "belongs to another user" in reply.text, route
        refused.add(route)
    assert len(refused) > 30
    joining = {"tasks": [ON_SANDBOX], "group": str(job_id), "params": {"all_users": "true"}}
    assert "another user" in bo.post("jobs/launch", **joining).text
    volume = {"name": "hers", "type": "k8s-pvc"}
    assert "another user" in bo.post("storage/apply_volume", wanted=volume).text
    assert "No buckets" in bo("storage", "delete", "-a", "-y").err
    assert "another user" in shell(bo, name="hers", command="true")["error"]["message"]
    assert "role" in shell(viewer, name="hers", command="true")["error"]["message"]
    assert shell(admin, name="hers", command="exit 3") == {"result": 3}

    for listing in ("status",), ("jobs", "queue"), ("serve", "status"), ("cost-report",):
        assert bo.json(*listing) == [] and bo.json(*listing, "-u") and viewer.json(*listing)
    assert viewer("status").out.split()[:2] == ["NAME", "USER"]
    assert " ada " in viewer("jobs", "queue").out
    assert "No clusters" in bo("down", "-a", "-y").err
    assert "another user" in bo("down", "-a", "-u", "-y", code=1).err
    assert ada.statuses() == {"hers": "UP"}

    admin("down", "-y", "hers")
    assert ada.ask("clusters/provision_log", name="hers")
    assert bo.post("clusters/provision_log", name="hers").status_code == 404
    assert bo.post("clusters/provision_log", name=f"managed job {job_id}").status_code == 404
    log = [
        (e["user"], e["operation"], e["subject"], e["status"])
        for e in admin.json("api", "audit", "-l", "200")
    ]
    assert ("root", "clusters/down", "hers", "DONE") in log
    assert ("bo", "clusters/down", "hers", "DENIED") in log
    assert ("root", "clusters/shell", "hers", "DONE") in log


def test_a_private_workspace_shows_nothing_to_others(server, broker, ada, bo):
    there = {"workspace": "research"}
    keep_volume(broker, "hers", "ada", "research")
    mounting = {**ON_SANDBOX, "volumes": {"/data": "hers"}}
    assert "another user" in bo.post("clusters/plan", task=mounting).text
    assert "hers" not in bo.post("storage/delete_volume", name="herz").text
    ada.ask("clusters/launch", task=ON_SANDBOX, name="hers", options={}, params=there)
    job_id = ada.ask("jobs/launch", tasks=[{**ON_SANDBOX, "run": "true"}], params=there)
    everyone = {"all_users": "true"}
    for other in bo, server.member("vi", "viewer"):
        assert other.ask("clusters/page", patterns=["hers", "*"], params=everyone)["total"] == 0
        assert other.ask("jobs/page", params=everyone)["items"] == []
        assert other.ask("clusters/costs", params=everyone)["items"] == []
        assert other.post("jobs/describe", job_ids=[job_id]).status_code == 403
        assert "hers" not in other.post("clusters/describe", name="herz").text
        assert other.post("clusters/page", params=there).status_code == 403


def test_what_was_launched_can_only_be_ended_once_the_right_has_gone(ada, user):
    there = {"workspace": "research"}
    ada.ask("clusters/launch", task=ON_SANDBOX, name="box", options={}, params=there)
    ada.ask("pools/apply", name="crew", task={**ON_SANDBOX, "pool": {"workers": 0}}, params=there)
    uses = {
        "clusters/exec": {"name": "box", "task": {"run": "true"}},
        "clusters/autostop": {"name": "box", "autostop": None, "hooks": [{"run": "true"}]},
        "clusters/read": {"name": "box", "source": "~"},
        "clusters/change_ports": {"name": "box", "opening": ["8000"], "closing": []},
        "pools/resize": {"name": "crew", "count": 1},
        "jobs/launch": {"pool": "crew", "tasks": [{"run": "true"}]},
    }
    for research, refusal in ("{}", "sandbox would reach"), ("{private: true}", "in no workspace"):
        (user.state / "config.yaml").write_text(f"workspaces: {{research: {research}}}")
        eventually(lambda: refusal in ada.post("clusters/start", name="box").text)  # noqa: B023
        for route, given in uses.items():
            assert refusal in ada.post(route, given).text, route
    ada.ask("pools/down", name="crew")
    ada.ask("clusters/down", name="box")


def test_a_task_can_not_reach_the_servers_files_or_run_there(ada, bo, user, tmp_path):
    mark, keys = tmp_path / "ran", str(user.state / "keys")
    theirs = upload(bo, {"top": None, "top/file": b"private"})
    own = upload(ada, {"top": None, "top/out": keys})
    tls = {"tls": {"keyfile": f"{keys}/digest.key", "certfile": f"{keys}/digest.key"}}
    tasks = [
        ({"workdir": keys}, "must be an upload"),
        ({"workdir": {"url": f"file://{tmp_path}"}}, "must be an upload"),
        ({"workdir": "/uploads/$UP", "envs": {"UP": f"..{keys}"}}, "must be an upload"),
        ({"workdir": theirs}, "not an upload of yours"),
        ({"workdir": f"{own}/out"}, "not an upload of yours"),
        ({"file_mounts": {"~/k": keys}}, "not an upload of yours"),
        ({"file_mounts": {"~/k": f"{own}/../../../../../keys"}}, "not an upload of yours"),
        ({"file_mounts": {"~/k": {"name": "loot", "source": [keys]}}}, "not an upload of yours"),
        ({"file_mounts": {"~/k": f"file://{keys}"}}, "file://"),
        ({"event_callback": f"touch {mark}"}, "event_callback would reach"),
        ({"resources": {"infra": "local"}, "run": f"touch {mark}"}, "local would reach"),
        ({"volumes": {"/k": {"host_path": "/"}}}, "host_path would reach"),
        ({"config": {"azure": {"remote_identity": "LOCAL_CREDENTIALS"}}}, "remote_identity"),
        ({"config": {"kubernetes": {"pod_config": {"spec": {}}}}}, "pod_config would reach"),
        ({"config": {"docker": {"run_options": ["-v /:/host"]}}}, "run_options would reach"),
        ({"config": {"azure": {"ssh_proxy_command": f"touch {mark}"}}}, "ssh_proxy_command"),
        ({"config": {"active_workspace": "research"}}, "can't choose its workspace"),
    ]
    for task, refusal in tasks:
        task = ON_SANDBOX | task
        for reply in (
            ada.post("clusters/launch", task=task, name="box", options={}),
            ada.post("jobs/launch", tasks=[task]),
        ):
            assert reply.is_client_error and refusal in reply.text, (task, reply.text)
    for kind, key in ("k8s-hostpath", "host_path"), ("k8s-pvc", "namespace"):
        volume = {"name": "loot", "type": kind, "config": {key: "/etc"}}
        assert f"{key} would reach" in ada.post("storage/apply_volume", wanted=volume).text
    beside = {**SERVICE, "service": SERVICE["service"] | {"load_balancer": {"port": 46580}}}
    assert "any_port" in ada.post("services/up", name="web", task=beside, origin={}).text
    for route, given in {
        "services/up": {"task": SERVICE, "origin": {}},
        "pools/apply": {"task": {**ON_SANDBOX, "pool": {"workers": 0}}},
        "clusters/launch": {"task": ON_SANDBOX, "options": {}},
    }.items():
        assert "is not a valid" in ada.post(route, given | {"name": "../../up"}).text
    served = {**SERVICE, "service": SERVICE["service"] | tls}
    assert "origin.pem" in ada.post("services/up", name="web", task=served, origin={}).text
    assert ada.ask("services/plan", task=served)["min_replicas"] == 0  # with no look at the files

    # With nothing else enabled, `local` would be the last resort.
    guarded, anywhere = {"workspace": "guarded"}, {"run": f"touch {mark}"}
    reply = ada.post("clusters/launch", task=anywhere, name="box", options={}, params=guarded)
    assert reply.json()["kind"] == "ResourcesUnavailableError"
    job_id = ada.ask("jobs/launch", tasks=[anywhere], params=guarded)
    assert ada.ask("jobs/wait", job_id=job_id, seconds=60)["status"] == "FAILED_PRECHECKS"
    assert not mark.exists() and not list(user.state.glob("*/nodes/*"))


def test_an_upload_stays_in_its_folder_and_is_only_data(ada, user, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for entries in (
        {"top": None, "top/../../x": b"x"},
        {"top": None, f"top/{outside}/x": b"x"},
        {"top": None, "top/link": str(outside), "top/link/x": b"x"},
        {"top": str(outside)},
        {"${UP}": None},
        {"one": b"1", "two": b"2"},
        {"top": None, "top/" + "n" * 300: b"x"},
    ):
        assert upload(ada, entries, code=400)
    assert not list(outside.iterdir())

    hook = f"[core]\nfsmonitor = touch {outside}/ran\n".encode()
    repository = {"top": None, "top/.gitignore": b"x", "top/.git": None, "top/.git/config": hook}
    repository |= {"top/.git/HEAD": b"ref: refs/heads/main\n", "top/keys": str(user.state / "keys")}
    repository |= {"top/.git/refs": None, "top/.git/objects": None}
    path = upload(ada, repository)
    mounts = {"~/bucket": {"name": "loot", "source": path}}
    task = {**ON_SANDBOX, "workdir": path, "file_mounts": mounts}
    ada.ask("clusters/launch", task=task, name="box", options={})
    assert not list(outside.iterdir())
    assert (user.node_home() / "sky_workdir/keys").is_symlink()
    assert sorted(os.listdir(user.state / "buckets/loot/files")) == [".git", ".gitignore"]


def upload(member, entries, code=200):
    """Bytes are a file, text is a link, and None is a folder."""
    contents = [each for each in entries.values() if isinstance(each, bytes)]
    body = b"".join(len(each).to_bytes(8, "big") + each for each in contents)
    headers = {"Authorization": f"Bearer {member.token}"}
    url = f"{member.endpoint}/api/uploads/contents"
    sent = httpx.post(url, content=body, headers=headers, timeout=120, verify=False)
    assert sent.json() == len(contents)
    items = [
        {"path": path}
        | ({"digest": hashlib.sha256(each).hexdigest()} if isinstance(each, bytes) else {})
        | ({"target": each} if isinstance(each, str) else {})
        for path, each in entries.items()
    ]
    reply = member.post("uploads/assemble", items=items)
    assert reply.status_code == code, reply.text
    return reply.json()


def test_a_token_ends_with_the_one_that_made_it(ada, bo, admin):
    first = ada.ask("accounts/tokens")["items"][0]
    made = ada.ask("accounts/issue_token", seconds=86400)
    assert made["expires_at"] == first["expires_at"] < time.time() + 3601
    assert ada.post("accounts/issue_token", user="root").status_code == 403
    assert bo.post("accounts/revoke_token", token_id=first["id"]).status_code == 400
    ada.token = made["token"]
    assert ada.ask("accounts/whoami")["name"] == "ada"
    admin("api", "token", "revoke", first["id"])
    assert ada.post("accounts/whoami").status_code == 401
    admin("api", "user", "remove", "bo", "-y")
    assert "token is wrong" in bo("status", code=1).err
    admin.ask("accounts/remove_user", name="admin")
    for route, given in ("set_user", {"role": "user"}), ("remove_user", {}):
        assert "no admin" in admin.post(f"accounts/{route}", name="root", **given).text
    assert admin.ask("accounts/whoami")["role"] == "admin"


def test_a_cookie_and_a_proxys_word_count_only_from_the_servers_own_page(server, web, ada, user):
    page = {"X-Skyhop-Page": "1"}
    whoami = lambda **headers: web.post("/api/accounts/whoami", headers=headers)  # noqa: E731
    assert web.post("/session", json={"token": ada.token}).status_code == 403
    cookie = web.post("/session", json={"token": ada.token}, headers=page).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    assert whoami(**page, Origin=server.endpoint).json()["name"] == "ada"
    assert whoami().status_code == 403
    assert whoami(**page, Origin="http://127.0.0.1:1").status_code == 403
    web.delete("/session", headers=page)
    assert whoami(**page).status_code == 401

    (user.state / "proxy").write_text("a-secret-of-the-proxy\n")
    with (user.state / "config.yaml").open("a") as config:
        config.write(f"api_server: {{proxy: {{secret_file: {user.state}/proxy}}}}\n")
        config.write("rbac: {default_role: viewer}\n")
    named = {**page, "X-Auth-Request-Email": "cy@example.invalid"}
    vouched = {**named, "X-Skyhop-Proxy-Secret": "a-secret-of-the-proxy"}
    eventually(lambda: whoami(**vouched).status_code == 200)
    assert whoami(**vouched).json().items() >= {"role": "viewer"}.items()
    assert whoami(**named).status_code == 401
    assert whoami(**named, **{"X-Skyhop-Proxy-Secret": "a guess"}).status_code == 401
    assert whoami(**vouched | {"X-Skyhop-Page": ""}).status_code == 403


def test_limits_and_versions(web, ada):
    refusal = ada.post("jobs/launch", tasks=[{"run": "x" * (9 << 20)}])
    assert refusal.status_code == 413 and "limit of 8" in refusal.text
    headers = {"Authorization": f"Bearer {ada.token}"}
    assert "limit of" in web.post("/api/uploads/contents", content=b"\1" * 8, headers=headers).text
    assert "10,000 items" in ada.post("jobs/describe", job_ids=[1] * 10_001).text
    assert "number beyond" in ada.post("dump/gather", selection={"job_ids": [2**70]}).text
    assert "10,000 workers" in ada.post("pools/resize", name="any", count=10_001).text
    assert "no pool section" in ada.post("pools/apply", name="any", task=ON_SANDBOX).text
    assert (
        "not a port"
        in ada.post("clusters/change_ports", name="any", opening=["x"], closing=[]).text
    )
    newer = ada.post("clusters/page", headers={"Skyhop-Protocol": "99"})
    assert newer.status_code == 426 and "Upgrade" in newer.json()["remedy"]
    assert "has no operation" in ada.post("clusters/teleport").text
    assert "unknown field `colour`" in ada.post("clusters/page", colour=1).text
    eventually(lambda: {web.post("/api/jobs/page").status_code for _ in range(30)} >= {429})
    assert ada.ask("jobs/page") == {"items": [], "next": None}


@pytest.mark.parametrize("kind", ["cluster", "service", "pool"])
def test_a_name_that_is_taken_after_the_guard_is_still_anothers(user, read, kind):
    """The operations are called as they are once the guard has found the name free."""

    def broker_of(name):
        broker = Broker(Home(), Reporter())
        broker.caller = Caller(name, Role.USER, cluster="same")
        return broker

    (user.state / "config.yaml").write_text("workspaces: {default: {trusted_with: [sandbox]}}")
    section = {"cluster": {}, "service": SERVICE, "pool": {"pool": {"workers": 0}}}[kind]
    task = read(json.dumps(ON_SANDBOX | section))
    take, seize = {
        "cluster": [lambda b: launching.launch(b, task, "same", LaunchOptions())] * 2,
        "pool": [lambda b: pools.apply(b, "same", task)] * 2,
        "service": [
            lambda b: services.up(b, task, "same"),
            lambda b: services._update(b, "same", task, UpdateMode.ROLLING, Origin()),
        ],
    }[kind]
    with contextlib.closing(broker_of("ada")) as hers, contextlib.closing(broker_of("bo")) as his:
        take(hers)
        with pytest.raises(PermissionDeniedError):
            seize(his)
