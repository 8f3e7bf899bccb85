"""Buckets where nodes are pods, or a Slurm allocation."""

import json

import pytest

from tests.lab.kubernetes import images
from tests.lab.worlds import every
from tests.lab.worlds.kubernetes import Kubernetes
from tests.lab.worlds.slurm import Slurm

pytestmark = [pytest.mark.storage]

LAZY = {"mode": "MOUNT_CACHED", "config": {"mount_cached": {"vfs_write_back": "1h"}}}


def with_rights(**rights):
    return {"spec": {"containers": [{"securityContext": rights}]}}


@pytest.mark.parametrize("world", every(lambda each: each in (Kubernetes, Slurm)), indirect=True)
@pytest.mark.sampled(1)
def test_a_bucket_is_copied_and_mounted(world, user, s3, name, configure):
    configure(kubernetes={"image": images.PYTHON}, slurm={"settle_time": 2})
    s3.put(f"{name}/in", "text\n")
    mounts = {"~/copy": f"s3://{name}", "~/live": {"source": f"s3://{name}", **LAZY}}
    task = {"file_mounts": mounts, "run": "cd; cat copy/in live/in >live/out"}
    user.write("task.yaml", json.dumps(task))
    if isinstance(world, Kubernetes):
        for lacking in ({}, with_rights(capabilities={"add": ["SYS_ADMIN"]})):
            configure(kubernetes={"pod_config": lacking})
            assert "privileged: true" in user(*world.launch("task.yaml"), code=1).err
        assert not world.remains("box")
        configure(kubernetes={"pod_config": with_rights(privileged=True)})
    user(*world.launch("task.yaml"))
    assert s3.get(f"{name}/out") == "text\n" * 2
    user("ssh", "box", "--", "echo by hand >~/live/late")
    user("down", "-y", "box")
    assert not world.remains("box") and s3.get(f"{name}/late") == "by hand\n"


@pytest.mark.parametrize("world", every(lambda each: each is Kubernetes), indirect=True)
def test_a_pod_with_no_privilege_gets_a_copy(world, user, s3, name, configure):
    configure(kubernetes={"image": images.PYTHON})
    s3.put(f"{name}/in", "text\n")
    user.write("task.yaml", f"file_mounts: {{/copy: 's3://{name}'}}\nrun: cat /copy/in")
    assert user(*world.launch("task.yaml")).out == "text\n"
