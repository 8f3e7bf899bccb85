"""Scripts as SkyPilot's users write them."""

import io
import re

import pytest

import skyhop as sky
from skyhop.sdk.gaps import INSTEAD
from tests.lab.user import REPOSITORY

pytestmark = pytest.mark.sandbox


def log_of(job_id):
    stream = io.StringIO()
    assert sky.tail_logs("box", job_id, follow=True, output_stream=stream) == 0
    return stream.getvalue()


@pytest.mark.parametrize("get", [sky.get, sky.stream_and_get, lambda result: result])
@pytest.mark.both_clients
def test_a_clusters_life(user, get):
    task = sky.Task(
        name="t", setup="echo setup", run="echo $A $CUDA_VISIBLE_DEVICES", envs={"A": 1}
    )
    task.set_resources(sky.Resources(infra="sandbox", accelerators={"L4": 1}, ports=[8000]))
    job_id, handle = get(sky.launch(task, cluster_name="box", idle_minutes_to_autostop=10))
    assert log_of(job_id) == "setup\n1 0\n"
    assert (handle.head_ip, handle.launched_resources.accelerators) == ("127.0.0.1", {"L4": 1})
    assert (handle.get_cluster_name(), handle.external_ips()) == ("box", ["127.0.0.1"])
    (record,) = get(sky.status(["box"], refresh=sky.StatusRefreshMode.FORCE))
    assert (record["name"], record.status, record["autostop"]) == ("box", sky.ClusterStatus.UP, 10)
    assert get(sky.endpoints("box")) == {8000: "127.0.0.1:8000"}

    job_id, _ = get(sky.exec(sky.Task(run="sleep 600"), cluster_name="box"))
    get(sky.cancel("box", job_ids=[job_id]))
    assert get(sky.job_status("box", [job_id, 9])) == {2: sky.JobStatus.CANCELLED, 9: None}
    assert [job["status"].is_terminal() for job in get(sky.queue("box"))] == [True, True]
    get(sky.stop("box"))
    with pytest.raises(sky.exceptions.ClusterNotUpError):
        get(sky.queue("box"))
    get(sky.start("box"))
    get(sky.down("box"))
    assert get(sky.status()) == [] and get(sky.cost_report())[0]["total_cost"] > 0
    with pytest.raises(sky.exceptions.ClusterDoesNotExist):
        get(sky.down("box"))


def test_a_late_override_reaches_the_mounts(user):
    user.write("sets/small/few")
    user.write("sets/large/many")
    user.write(
        "task.yaml",
        """
        resources: {infra: sandbox}
        envs: {SPLIT: small, VERSION: 1.10}
        file_mounts: {~/input: "./sets/${SPLIT}"}
        run: ls ~/input; echo $VERSION
        """,
    )
    task = sky.Task.from_yaml("task.yaml").update_envs({"SPLIT": "large"})
    assert log_of(sky.launch(task, "box")[0]) == "many\n1.10\n"


def test_a_dag_collects_its_tasks(user):
    with sky.Dag() as dag:
        first = sky.Task(run="echo one").set_resources(sky.Resources(infra="sandbox", cpus="4+"))
        second = sky.Task(run="echo two")
        first >> second
    assert sky.optimize(dag).tasks[0].best_resources.instance_type == "medium"
    with pytest.raises(sky.exceptions.NotSupportedError):
        sky.launch(dag, "box")
    dag.remove(second)
    assert sky.launch(dag, "box", dryrun=True) == (None, None) and user.nodes() == []
    assert log_of(sky.launch(dag, "box")[0]) == "one\n"


def test_resources():
    resources = sky.Resources(
        sky.AWS(), cpus=4, accelerators="V100:2", autostop="2h", local_disk="ssd"
    )
    spot = resources.copy(
        use_spot=True, infra="sandbox", accelerators="L4", cpus=None, local_disk=None
    )
    assert resources.cloud.is_same_cloud(sky.AWS()) and (resources.cpus, resources.disk_size) == (
        "4",
        256,
    )
    assert spot.autostop == {"idle_minutes": 120, "down": False, "wait_for": "jobs_and_ssh"}
    assert spot.get_cost(7200) == pytest.approx(2 * 0.8 * 1.1 * 0.3)
    with pytest.raises(ValueError, match="Did you mean 'accelerators'"):
        sky.Resources(acelerators="L4")


def test_a_task_round_trips_without_its_secrets():
    task = sky.Task(run="x", num_nodes=2, secrets={"KEY": "fake-lime"})
    task.set_resources([sky.Resources(accelerators=name) for name in ("L4", "T4")])
    task.set_resources_override({"use_spot": True})
    config = task.to_yaml_config()
    assert "fake-lime" not in repr((config, task, task.secrets))
    again = sky.Task.from_yaml_config(config)
    assert [(each.accelerators, each.use_spot) for each in again.resources] == [
        ({"L4": 1}, True),
        ({"T4": 1}, True),
    ]
    with pytest.raises(ValueError, match="KEY has no value"):
        again.validate()


def test_each_setter_of_a_task_reaches_its_config():
    task = sky.Task(file_mounts={"/old": "a"}, volumes={"/one": "first"})
    task.set_storage_mounts({"/gone": sky.Storage(source="s3://gone")})
    task.set_file_mounts({"/new": "b"})
    assert set(task.to_yaml_config()["file_mounts"]) == {"/gone", "/new"}
    task.set_storage_mounts({"/data": sky.Storage(source="s3://kept")})
    task.update_workdir(git_url="https://git.example/repo", git_ref="main")
    task.update_volumes({"/two": "second"}).set_service({"replicas": 2}).set_inputs("s3://in", 3)
    config = task.to_yaml_config()
    assert set(config["file_mounts"]) == {"/data", "/new"}
    assert config["file_mounts"]["/data"]["source"] == "s3://kept"
    assert config["workdir"] == {"url": "https://git.example/repo", "ref": "main"}
    assert config["volumes"] == {"/one": "first", "/two": "second"}
    assert (config["service"], config["inputs"]) == ({"replicas": 2}, {"s3://in": 3})


def test_the_public_names_are_those_documented():
    manual = (REPOSITORY / "docs/python.md").read_text()
    rows = [line.split("|")[1] for line in manual.splitlines() if line.startswith("| `")]
    assert sorted(re.findall(r"`(\w+)`", "".join(rows))) == sorted(sky.__all__)


def test_names_that_scripts_import():
    from skyhop.clouds import AWS
    from skyhop.exceptions import CommandError, JobExitCode

    assert isinstance(sky.Resources(infra="aws").cloud, AWS) and sky.clouds.AWS is AWS
    assert issubclass(sky.exceptions.UnreachableError, CommandError) and JobExitCode.FAILED == 100
    assert "launch" in dir(sky)
    with pytest.raises(AttributeError, match="no `batch`"):
        sky.batch.run()
    bucket = sky.Storage("data", stores=[sky.StoreType.GCS])
    assert sky.Task(storage_mounts={"/d": bucket})._read().tasks[0].storage_mounts["/d"].store


@pytest.mark.parametrize(("target", "gpu"), [("COST", "A100"), ("TIME", "H100")])
def test_a_time_estimate_steers_the_choice(target, gpu):
    seconds = {"T4": 9000, "A100": 1000, "H100": 900}
    with sky.Dag() as dag:
        task = sky.Task().set_resources(
            {sky.Resources(infra="sandbox", accelerators=each) for each in ("T4", "A100", "H100:8")}
        )
    task.set_time_estimator(lambda resources: seconds[next(iter(resources.accelerators))])
    sky.optimize(dag, sky.OptimizeTarget[target])
    assert list(task.best_resources.accelerators) == [gpu]


@pytest.mark.both_clients
def test_logs_as_an_iterator_and_a_hook_on_the_timer(user):
    sky.launch(sky.Task(run="echo a; echo b", resources=sky.Resources(infra="sandbox")), "box")
    assert list(sky.tail_logs("box", 1, True, preload_content=False)) == ["a\n", "b\n"]
    sky.autostop("box", 10, sky.AutostopWaitFor.JOBS, hook=f"touch {user.work}/hooked")
    sky.stop("box")
    assert (user.work / "hooked").exists()


def test_what_skypilot_has_and_skyhop_lacks_is_refused_and_listed():
    task, manual = sky.Task(), (REPOSITORY / "docs/skypilot.md").read_text()
    assert [name for name in INSTEAD if f"`{name}`" not in manual] == []
    for name, call in {
        "backend": lambda: sky.exec(task, "box", backend=object()),
        "clone_disk_from": lambda: sky.launch(task, clone_disk_from="other"),
        "blocked_resources": lambda: sky.Task(blocked_resources=[sky.Resources()]),
        "tail_offset": lambda: sky.jobs.tail_logs(tail_offset=5),
    }.items():
        with pytest.raises(sky.exceptions.NotSupportedError, match=name):
            call()


def test_managed_jobs_in_another_order():
    nowhere = sky.Task(run="true", resources=sky.Resources(infra="sandbox", cpus=9999))
    assert [sky.jobs.launch(nowhere, name)[0] for name in "bca"] == [[1], [2], [3]]

    def names(**order):
        return "".join(each.job_name for each in sky.jobs.queue_v2(**order)[0])

    assert (names(), names(sort_order="asc"), names(sort_by="job_name")) == ("acb", "bca", "cba")
    assert names(sort_by="name", sort_order="asc", limit=2) == "ab"
    assert sky.jobs.queue(False, version=2)[1] == 3
    with pytest.raises(ValueError, match="sorted by 'colour'"):
        names(sort_by="colour")


def test_a_call_with_the_wrong_kind_of_thing_says_what_it_needs(capsys):
    for call in (sky.launch, sky.jobs.launch, sky.serve.up):
        with pytest.raises(sky.exceptions.InputError, match="from_yaml"):
            call("task.yaml")
    with pytest.raises(sky.exceptions.InputError, match="takes a Dag"):
        sky.optimize(sky.Task())
    with pytest.raises(AttributeError, match="infra='verda'"):
        sky.Verda()
    assert sky.Resources(sky.AWS(), None, "4+", None, "L4").accelerators == {"L4": 1}
    sky.launch(
        sky.Task(api_server_access=True, resources=sky.Resources(infra="sandbox")), dryrun=True
    )
    assert "api_server_access has no effect" in capsys.readouterr().err
