"""Through the installed command, on instances that are real hosts."""

import shlex
import subprocess
import time

import pytest

from tests.lab import stories
from tests.lab.aws.directory import documented_policy
from tests.lab.user import eventually

pytestmark = pytest.mark.aws


def launch(user, *arguments, **options):
    return user.launch("-t", "m6i.large", *arguments, infra="aws", **options)


def controls_of(broker, rank):
    cluster = broker.cluster("box")
    return broker.provider(cluster.order).controls(cluster.order, cluster.nodes[rank])


def test_a_clusters_whole_life(hosted, user):
    hosted.configure(post_provision_runcmd=["echo 'é: \"x\"' >/etc/greeting"], ssh_user="ec2-user")
    script = f"echo rank $SKYPILOT_NODE_RANK $USER $(cat /etc/greeting); {stories.MARK}"
    done = launch(user, "--num-nodes", "2", script)
    assert "rank 0" in done.out and 'rank 1 ec2-user é: "x"' in done.out
    stories.live(
        user,
        *(each.host for each in hosted.machines()),
        is_stopped=lambda: hosted.states() == ["stopped"] * 2,
        secret=hosted.login.secret.encode(),
    )
    worker = hosted.machines()[1]
    worker.asked = worker.asked | {"IamInstanceProfile": {}}  # only its head can end it now
    stories.end_by_itself(user, machines=hosted.machines, holdings=hosted.holdings)


@stories.SPOT_NOTICE
def test_a_spot_job_hears_its_notice_and_a_worker_follows_only_a_head_that_is_gone(
    hosted, user, broker
):
    hook = "config:\n  hooks: [{run: touch ~/warned, events: [preemption]}]\n"
    user.write("task.yaml", f"num_nodes: 2\nresources: {{use_spot: true}}\n{hook}")
    launch(user, "task.yaml")
    head, worker = hosted.machines()
    assert "Add --down" in user("autostop", "-y", "box", "-i", "5", code=1).err
    head.notice = True
    eventually((head.host.home / "warned").exists)
    assert not (worker.host.home / "warned").exists()
    controls = controls_of(broker, 1)

    def on_worker(argv):
        enter = ("nsenter", f"--net={worker.host.network}")
        done = subprocess.run([*enter, *argv], capture_output=True, text=True, timeout=60)
        assert not done.stderr
        return done.returncode == 0

    assert not on_worker(controls.head_gone)
    with hosted.lock:
        arn = hosted.tags(worker)["skyhop-head"]
        worker.add_tag("skyhop-head", str(round(time.time() + 600)))  # a launch is replacing it
        hosted.guests.terminate(head, "Server.SpotInstanceTermination")
    assert not on_worker(controls.head_gone)
    worker.add_tag("skyhop-head", arn)
    eventually(lambda: hosted.machines() == [], 90)


@stories.PRIVATE_NODES
def test_a_private_node_with_no_role_is_reached_by_proxy_and_stops_itself(
    hosted, user, lab, broker
):
    hosted.login.statements = documented_policy("FirstLaunch")
    hosted.make_network("corp", inner=("use1-az1", False))
    bastion = lab.add_host()
    hosted.guests.neighbours.append(bastion.address)
    proxy = stories.proxy_through(lab, bastion)
    hosted.configure(vpc_name="corp", use_internal_ips=True, ssh_proxy_command={"us-east-1": proxy})
    done = launch(user, "echo hello")
    assert "hello" in done.out and "autodown only stops" in done.err
    assert not stories.answers(hosted.machines()[0].host.address, 22)
    assert "can only stop" in user("autostop", "-y", "box", "-i", "5", "--down", code=1).err
    (machine,) = hosted.machines()
    down = shlex.join(controls_of(broker, 0).down)
    machine.host.as_root(f"PATH=/usr/local/sbin:$PATH setsid {down} >/dev/null 2>&1 &")
    eventually(lambda: machine.state == "stopped")
    user("start", "-y", "box", "-i", "2s")
    eventually(lambda: machine.state == "stopped")


def test_a_node_whose_broker_died_terminates_itself_and_leaves_nothing(hosted, user):
    def kill_broker(reply):
        broker.kill()

    hosted.unpropagated.clear()
    hosted.answer_with("RunInstances", kill_broker)
    flags = ("--infra", "aws", "-t", "m6i.large", "--config", "provision.timeout=2s")
    broker = user.start("launch", "-y", "-c", "box", *flags)
    broker.communicate()
    eventually(lambda: hosted.holdings() == [])
    (machine,) = hosted.guests.instances
    assert machine.state == "terminated" and broker.returncode < 0
