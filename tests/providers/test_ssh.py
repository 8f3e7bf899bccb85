"""Pools of real sshd hosts."""

import signal
import subprocess

import pytest

from skyhop.base.errors import InputError
from skyhop.base.home import Home
from skyhop.providers.ssh.pools import read_pools
from skyhop.spec.problems import Problems
from skyhop.transport.ssh import Login
from tests.lab.user import REPOSITORY, User, eventually

pytestmark = pytest.mark.ssh


def test_pools_file_forms(user):
    (user.state / "ssh_node_pools.yaml").write_bytes(
        "a:\r\n  user: u\r\n  hosts:\r\n  - one\r\n  - v@two:2222\r\n"
        "  - {ip: '::1', port: 23, password: fake}\r\n".encode("utf-16")
    )
    problems = Problems()
    assert read_pools(Home(), problems) == {
        "a": [
            Login(host="one", user="u"),
            Login(host="two", user="v", port=2222),
            Login(host="::1", user="u", port=23),
        ]
    }
    assert "password is not used" in problems.warnings[0]
    (user.state / "ssh_node_pools.yaml").write_text("a: {hosts: [-oProxyCommand=x]}")
    with pytest.raises(InputError, match=r"ssh_node_pools.yaml:1:13"):
        read_pools(Home(), Problems())


def test_the_demo_runs_on_hosts_and_leaves_them_as_they_were(user, pool):
    hosts = pool(2)
    keys = (hosts[1].home / ".ssh/authorized_keys").read_text()
    (user.work / "examples").symlink_to(REPOSITORY / "examples")
    done = user("launch", "-y", "-c", "box", "examples/two_nodes/task.yaml", "--cpus", "1+")
    assert "(head, rank=0) pi is about 3.1" in done.out
    assert float((user.work / "results/pi.txt").read_text()) == pytest.approx(3.14, abs=0.03)
    ips = user.run("[ $SKYPILOT_NODE_RANK = 0 ] || echo $SKYPILOT_NODE_IPS", "--num-nodes", "2")
    assert ips.out == f"(worker1, rank=1) {hosts[0].address} {hosts[1].address}\n"
    user.run("setsid env -i sleep 600 &", "--num-nodes", "2")
    assert "can't be stopped" in user("stop", "-y", "box", code=1).err
    user("down", "-y", "box")
    for host in hosts:
        eventually(lambda host=host: not host.processes())
        assert {path.name for path in host.home.iterdir()} == {".ssh", ".skyhop-node"}
        assert (host.home / ".ssh/authorized_keys").read_text() == keys
        assert not list(host.home.glob(".skyhop-node/nodes/*"))


def test_teardown_keeps_what_was_on_the_host_before(user, pool):
    (host,) = pool(1)
    host.as_root("cd /data; mkdir empty; echo theirs | tee clash own ~pilot/.rc; chown -R pilot .")
    for name in ("tree/clash", "tree/added", "tree/deep/file", "tree/empty/file", "rc"):
        user.write(name, "ours\n")
    mounts = "file_mounts: {/data: tree, /data/a/b: tree, ~/.rc: rc%s}\n"
    user.write("task.yaml", mounts % ", /forbidden: tree")
    assert "may not write to /forbidden" in user.launch("task.yaml", infra="ssh", code=1).err
    host.as_root("install -d -o pilot /forbidden; touch /forbidden/theirs")
    user.write("tree/clash", "ours again\n")
    user.write("task.yaml", mounts % "" + "run: cat /data/clash ~/.rc; touch /data/deep/result")
    assert user.launch("task.yaml", infra="ssh").out == "ours again\nours\n"
    user("down", "-y", "box")
    data = host.root / "data"
    left = {str(path.relative_to(data)) for path in data.rglob("*")}
    assert left == {"clash", "own", "empty", "deep", "deep/result"}
    assert (data / "clash").read_text() == (host.home / ".rc").read_text() == "theirs\n"
    assert (host.root / "forbidden/theirs").exists()


def test_two_clusters_never_share_a_host_even_from_two_installations(user, pool, lab, tmp_path):
    hosts = pool(3)
    other = User(tmp_path / "other")
    lab.write_pools(other.state, same=hosts)
    racers = [
        who.start("launch", "-y", "-c", name, "--infra", "ssh", "hostname")
        for who, name in ((user, "a"), (user, "b"), (other, "a"), (other, "b"))
    ]
    results = [racer.communicate() for racer in racers]
    assert sorted(out for out, _ in results) == sorted(
        [b"", *(b"host%d\n" % host.number for host in hosts)]
    )
    assert any(b"0 free hosts" in err for _, err in results)
    assert "FOREIGN" in {finding["status"] for finding in user.json("gc", "-y")}
    assert len(user.statuses("-r")) + len(other.statuses("-r")) == 3


def test_all_or_nothing_and_a_dead_host_is_passed_over(user, pool):
    hosts = pool(3)
    assert "3 of 3 hosts" in user("check", "ssh").out
    # The live hosts are not hurried by this, since their shared connections are open now.
    (user.state / "config.yaml").write_text("provision: {ssh_timeout: 1}")
    hosts[0].kill()
    assert "2 free hosts for 3" in user.launch("--num-nodes", "3", infra="ssh", code=1).err
    assert user.statuses() == {}
    done = user.launch("--num-nodes", "2", "hostname", infra="ssh/lab")
    assert sorted(done.out.split()[2::3]) == sorted(f"host{host.number}" for host in hosts[1:])


def test_a_changed_host_key_is_refused(user, pool):
    (host,) = pool(1)
    user.launch(infra="ssh")
    host.kill()
    host.replace_host_key()
    host.boot()
    assert "host key other than the one pinned" in user.run("touch ran", code=1).err
    assert not (host.home / "sky_workdir/ran").exists()


def test_plain_ssh_and_rsync_reach_the_cluster_by_name(user, pool):
    hosts = pool(2)
    config = user.home / ".ssh/config"
    config.parent.mkdir()
    config.write_text("Host mine\n  HostName 127.0.0.1\n")
    user.launch("--num-nodes", "2", infra="ssh")
    worker = user("-F", config, "box-worker1", "hostname", program=["ssh"]).out
    assert worker == f"host{hosts[1].number}\n"
    user.write("note", "hello")
    user("-e", f"ssh -F {config}", "note", "box:by-alias", program=["rsync"])
    user("-e", "skyhop ssh", "note", "box:by-skyhop", program=["rsync"])
    assert (
        (hosts[0].home / "by-alias").read_text()
        == (hosts[0].home / "by-skyhop").read_text()
        == "hello"
    )
    assert user("ssh", "box", "exit 7", code=7).out == ""
    user("down", "-y", "box")
    assert not list(user.state.glob("ssh/config/*"))
    assert "may mean another host" in user.launch(infra="ssh", name="mine").err
    assert config.read_text().endswith("Host mine\n  HostName 127.0.0.1\n")
    assert config.read_text().count("Include") == 1


@pytest.mark.parametrize(
    "profile",
    ["echo welcome; . /no/such/file", "printf noise; set -e", "case $- in *i*) exec sh;; esac"],
)
def test_a_faulty_profile_does_not_break_the_node(user, pool, profile):
    (host,) = pool(1)
    for name in (".profile", ".bashrc"):
        (host.home / name).write_text(profile + "\n")
    assert user.launch("echo ran", infra="ssh").out.endswith("ran\n")
    assert user.statuses("-r") == {"box": "UP"}


def test_a_bare_host_gets_an_interpreter_from_outside(user, pool):
    (host,) = pool(1, bare=True)
    assert not [p for name in ("python*", "rsync", "bash") for p in host.root.glob(f"usr/*/{name}")]
    user.write("hello.py", "import ssl, sys; print('hello', sys.version_info[0])")
    done = user.launch("--workdir", ".", "python hello.py && pip --version", infra="ssh")
    assert done.out.startswith("hello 3\npip ")
    assert "has no cron" in user("autostop", "box", "--down").err
    user("down", "-y", "box")
    eventually(lambda: not host.processes())


@pytest.mark.slow
@pytest.mark.parametrize("cut", [0, 1], ids=["head", "worker"])
@pytest.mark.sampled(1)
def test_a_dropped_link_loses_and_repeats_no_byte(user, pool, cut):
    hosts = pool(2)
    script = """echo start >>starts; n=0
        until [ -e enough ]; do echo $((n += 1)); sleep 0.1; done; echo $n >last"""
    errors = user.work / "errors"
    with errors.open("wb") as file:
        launch = user.start(
            "launch", "-y", "-c", "box", "--num-nodes", "2", script, bufsize=0, stderr=file
        )
    first = b""
    while b"rank=0" not in first or b"rank=1" not in first:
        line = launch.stdout.readline()
        assert line, errors.read_text()
        first += line
    hosts[cut].set_link(False)
    (merged,) = hosts[0].home.glob(".skyhop-node/nodes/*/jobs/1/merged")
    eventually(lambda: "worker1 does not answer" in merged.read_text())
    eventually(lambda: cut or "Reconnecting" in errors.read_text())
    for host in hosts:
        (host.home / "sky_workdir/enough").touch()
        eventually((host.home / "sky_workdir/last").exists)
    hosts[cut].set_link(True)
    lines = (first + launch.communicate()[0]).decode().splitlines()
    assert launch.returncode == 0, errors.read_text()
    assert ("Reconnecting" in errors.read_text()) == (cut == 0)
    for rank, host in enumerate(hosts):
        assert [line.split()[-1] for line in lines if f"rank={rank}" in line] == [
            str(n + 1) for n in range(int((host.home / "sky_workdir/last").read_text()))
        ]
        assert (host.home / "sky_workdir/starts").read_text() == "start\n"


@pytest.mark.slow
def test_a_killed_worker_fails_the_job_and_is_not_forgotten(user, pool):
    head, worker = pool(2)
    (config := user.state / "config.yaml").write_text("provision: {unreachable_timeout: 1}")
    user.launch("--num-nodes", "2", "-d", "touch started; sleep 600", infra="ssh")
    eventually((worker.home / "sky_workdir/started").exists)
    worker.kill()
    assert "Rank 1 (worker1) was lost" in user("logs", "box", code=100).err
    assert not [line for line in head.processes().values() if "sleep" in line]
    config.write_text("provision: {ssh_timeout: 1, timeout: 2}")  # only while all is to fail
    assert user.statuses("-r") == {"box": "UNKNOWN"}
    assert "may still be billing" in user("down", "-y", "box", code=1).err
    user("down", "-y", "--purge", "box")
    assert user.statuses() == {}
    config.unlink()
    worker.boot()
    assert [finding["status"] for finding in user.json("gc", "-y")] == ["REMOVED"]
    assert not list(worker.home.glob(".skyhop-node/claim*"))


def test_a_reboot_fails_the_running_job_and_the_idle_timer_survives_it(user, pool):
    (host,) = pool(1)
    user.launch("-d", "-i", "3s", "--down", "touch started; sleep 600", infra="ssh")
    eventually((host.home / "sky_workdir/started").exists)
    host.kill()
    host.boot()
    eventually(lambda: not list(host.home.glob(".skyhop-node/claim*")))
    assert "skyhop" not in (host.root / "var/spool/cron/crontabs/pilot").read_text()
    assert user.statuses("-r") == {}


def test_autodown_waits_for_a_login_and_then_frees_every_host(user, pool):
    hosts = pool(2)
    user.write(
        "task.yaml", "num_nodes: 2\nconfig: {hooks: [{run: 'echo $SKYHOP_HOOK_EVENT >~/hooked'}]}"
    )
    user.launch("task.yaml", infra="ssh")
    login = user.start(
        "-F",
        user.home / ".ssh/config",
        "box",
        "echo in; read -r _; sleep 5; ls ~/.skyhop-node",
        program=["ssh"],
        stdin=subprocess.PIPE,
    )
    login.stdout.readline()
    user("autostop", "box", "-i", "1s", "--down")
    assert b"claim" in login.communicate(b"the timer is set\n")[0]
    for host in hosts:
        eventually(
            lambda host=host: (
                not list(host.home.glob(".skyhop-node/claim*")) and not host.processes()
            )
        )
        assert (host.home / "hooked").read_text() == "down\n"


def test_ctrl_c_leaves_the_job_running(user, pool):
    (host,) = pool(1)
    script = "echo started; until [ -e go ]; do sleep 0.1; done; echo done"
    launch = user.start("launch", "-y", "-c", "box", script)
    launch.stdout.readline()
    launch.send_signal(signal.SIGINT)
    assert b"The job goes on" in launch.communicate()[1] and launch.returncode == 130
    (host.home / "sky_workdir/go").touch()
    assert user("logs", "box").out == "started\ndone\n"
