"""Through the installed command, on VMs and TPUs that are real hosts."""

import json
import shlex

import pytest

from skyhop.agent.node import ROOT
from tests.lab import stories
from tests.lab.emulator import Reply
from tests.lab.gcp.directory import key_pair
from tests.lab.user import eventually

pytestmark = pytest.mark.gcp


def launch(user, *arguments, **options):
    return user.launch("-t", "e2-standard-2", *arguments, infra="gcp", **options)


def run_out_idle_timer(head, minutes):
    """One that was short from the launch could end the cluster before its log had been read."""
    (path,) = head.home.glob(f"{ROOT}/nodes/*/timers.json")
    timers, new = json.loads(path.read_text()), path.with_suffix(".short")
    assert timers["autostop"]["idle_seconds"] == minutes * 60
    timers["autostop"]["idle_seconds"] = 0
    new.write_text(json.dumps(timers))
    new.chmod(0o644)
    new.replace(path)


def test_a_spot_clusters_whole_life(hosted, user):
    hook = "config:\n  hooks: [{run: touch ~/warned, events: [preemption]}]\n"
    run = f"run: echo rank $SKYPILOT_NODE_RANK; {stories.MARK}\n"
    user.write("task.yaml", f"num_nodes: 2\nresources: {{use_spot: true}}\n{hook}{run}")
    done = launch(user, "task.yaml")
    assert "rank 0" in done.out and "rank 1" in done.out
    head, worker = hosted.hosts()
    stories.live(
        user,
        head,
        worker,
        is_stopped=lambda: hosted.statuses() == ["TERMINATED"] * 2,
        secret=key_pair()[0].splitlines()[1].encode(),
    )

    hosted.machines()[1].guests[0].has_notice = True
    eventually((worker.home / "warned").exists)
    assert not (head.home / "warned").exists()
    stories.end_by_itself(user, machines=hosted.machines, holdings=hosted.holdings)


@stories.PRIVATE_NODES
def test_private_nodes_under_os_login_stop_themselves_with_no_identity(hosted, user, lab):
    hosted.directory.give_users("roles/compute.instanceAdmin.v1", "roles/compute.securityAdmin")
    hosted.compute.project_metadata["enable-oslogin"] = "TRUE"
    bastion = lab.add_host()
    hosted.guests.neighbours.append(bastion.address)
    proxy = stories.proxy_through(lab, bastion)
    hosted.configure(use_internal_ips=True, ssh_proxy_command={"us-central1": proxy})
    flags = "--gpus", "T4", "--num-nodes", "2", "-i", "30", "--down"
    done = user.launch(*flags, "echo $USER has $CUDA_VISIBLE_DEVICES", infra="gcp")
    assert done.out.count("sa_1077 has 0") == 2 and "but not delete themselves" in done.err
    assert not stories.answers(hosted.hosts()[0].address, 22)
    run_out_idle_timer(hosted.hosts()[0], 30)
    eventually(lambda: hosted.statuses() == ["TERMINATED"] * 2)


def test_a_node_whose_broker_died_deletes_itself(hosted, user):
    hosted.state.held.add("instances.bulkInsert")
    flags = ("-t", "e2-standard-2", "--config", "provision.timeout=60s")
    broker = user.start("launch", "-y", "-c", "box", "--infra", "gcp", *flags)
    eventually(lambda: "compute.instances.bulkInsert" in hosted.calls)
    broker.kill()
    broker.communicate()
    hosted.state.held.clear()
    eventually(lambda: hosted.statuses() == ["RUNNING"])
    (machine,), (host,) = hosted.machines(), hosted.hosts()
    eventually(lambda: list(host.root.glob("var/lib/skyhop/*.armed")))
    hosted.guests.power_off(machine)
    hosted.guests.power_on(machine)  # the timer outlasts a reboot
    assert hosted.statuses() == ["RUNNING"]
    host.as_root("touch -d '3 minutes ago' /var/lib/skyhop/*.armed")
    eventually(lambda: hosted.holdings() == [])


def test_a_worker_outlives_only_a_head_that_exists(hosted, user, broker):
    launch(user, "--num-nodes", "2")
    cluster, (head, _), (_, worker) = (
        broker.cluster("box"),
        hosted.machines(),
        hosted.hosts(),
    )
    controls = broker.provider(cluster.order).controls(cluster.order, cluster.nodes[1])
    ask = f"if {shlex.join(controls.head_gone)}; then echo gone; fi"
    assert worker.as_root(ask) == ""
    hosted.answer_with("GET", f"/instances/{head.name}$", Reply(404, b"<html>A proxy's page"))
    assert worker.as_root(ask) == ""
    hosted.compute.destroy(head)
    assert worker.as_root(ask) == "gone\n"


def test_a_queued_pod_runs_the_task_on_each_host_and_deletes_itself(hosted, user):
    accelerators = "{accelerators: tpu-v4-16, accelerator_args: {gcp_queued_resource: true}}"
    run = "echo $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES"
    user.write("task.yaml", f"resources: {accelerators}\nrun: {run}\n")
    done = user.launch("task.yaml", "-i", "30", "--down", infra="gcp")
    assert "0 of 2" in done.out and "1 of 2" in done.out
    run_out_idle_timer(hosted.hosts()[0], 30)
    eventually(
        lambda: hosted.holdings(kind="nodes") + hosted.holdings(kind="queuedResources") == []
    )


def test_a_tpu_stops_itself_through_the_api(hosted, user):
    user.launch("--gpus", "tpu-v6e-4", "-i", "2s", infra="gcp")
    eventually(lambda: hosted.statuses() == ["STOPPED"])


def test_a_managed_job_recovers_from_the_loss_of_its_spot_vm(hosted, user):
    user.submit("-d", "-t", "e2-standard-2", "--use-spot", "sleep 600", infra="gcp")
    eventually(lambda: user.managed()["status"] == "RUNNING")
    (first,) = hosted.state.all("instances")
    hosted.compute.destroy(first)
    eventually(lambda: hosted.state.all("instances") and user.managed()["status"] == "RUNNING")
    user("jobs", "cancel", "-y", "1")
    eventually(lambda: hosted.state.all("instances") == [])
