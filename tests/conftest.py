import collections
import contextlib
import gc
import os
import shutil
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import hosts, sampling
from tests.lab.user import SHARED_DATA, User

_NO_DATA = "the real task files and catalogs are not beside the checkout"
_WITH_SDKS = "aws", "azure", "gcp", "nebius", "oci", "storage", "vsphere"
_SERVED = pytest.param("served", marks=pytest.mark.sampled(10))


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run sweeps whole, not a seeded sample")
    parser.addoption("--seed", type=int, default=0, help="draw another sample")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--served", action="store_true", help="send commands through a team server")
    parser.addoption("--infra", help="aim the contract suite at your own account on this cloud")


def pytest_configure(config):
    # A shell's `&` has it ignored, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    examples = 1500 if config.getoption("--full") else 150
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=examples,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)  # after -k and -m, so that the sample is of what they select
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        left_out = sampling.left_out(items, config.getoption("--seed"))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    items.sort(key=lambda item: _group(item) or "~")


def pytest_collection_finish():
    """Or the collector would walk every module and test, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def _group(item):
    """The tests that share a lab with daemons. They take longest, so they go first."""
    mark = item.get_closest_marker("xdist_group")
    return mark and mark.args[0]


def pytest_runtest_protocol(item):
    if _group(item) != "kubernetes" and (lab := sys.modules.get("tests.lab.kubernetes.cluster")):
        lab.release()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        reason = str(report.longrepr)
        if _NO_DATA not in reason:
            report.outcome, report.longrepr = "failed", f"Skipped under --no-skips: {reason}"
    return report


def pytest_terminal_summary(terminalreporter, config):
    """The crash points that each infrastructure passed, for docs/infrastructure.md."""
    totals = collections.defaultdict(collections.Counter)
    for report in terminalreporter.getreports("passed") if config.getoption("--full") else ():
        if swept := dict(report.user_properties).get("crash points"):
            world, command, count = swept
            totals[world][command] += count
    for world, counts in sorted(totals.items()):
        terminalreporter.line(f"{world}: {counts.total()} crash points, {dict(counts)}")


@pytest.fixture(scope="session", autouse=True)
def sealed_network(pytestconfig):
    if not pytestconfig.getoption("--infra"):
        hosts.seal()


@pytest.fixture(autouse=True)
def user(request, tmp_path, monkeypatch, pytestconfig):
    """A scratch home, for the commands that a test runs and for its own process alike."""
    is_hurried = "sweep" in request.fixturenames or not pytestconfig.getoption("--full")
    user = User(tmp_path, may_fork=is_hurried and hasattr(os, "pidfd_open"))
    user.needs_sdk = any(map(request.node.get_closest_marker, _WITH_SDKS))
    if not pytestconfig.getoption("--infra"):
        prefixes = "SKY", "OCI_", "AWS_", "GIT_", "XDG_", "KUBE"
        prefixes += "GOOGLE_", "GCLOUD_", "CLOUDSDK_"
        prefixes += "LAMBDA_", "RUNPOD_", "VAST_", "PAPERSPACE_"
        for name in [name for name in os.environ if name.startswith(prefixes)]:
            monkeypatch.delenv(name)
        for name, value in user.environment.items():
            monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.work)
    yield user
    user.leave()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_clients"):
        metafunc.parametrize("route", ["direct", _SERVED], indirect=True)


@pytest.fixture(autouse=True)
def route(request, user, monkeypatch):
    """When served, the user's state is a team server's, and their commands have a home apart.

    They are an ordinary user there, unless the test is marked `both_clients(role="admin")`.
    """
    if getattr(request, "param", "served" * request.config.getoption("--served")) != "served":
        yield "direct"
        return
    from tests.lab import team

    mark = request.node.get_closest_marker("both_clients")
    role = mark.kwargs.get("role", "user") if mark else "admin"
    trust = user.state.with_name("trust.yaml")
    trust.write_text("workspaces: {default: {trusted_with: [sandbox, local]}}")
    with contextlib.closing(
        team.Server(user, env={"SKYPILOT_GLOBAL_CONFIG": str(trust)})
    ) as server:
        own = user.state.with_name("client")
        team.log_in(own, server.endpoint, server.token("tester", role))
        admin = server.token("root", "admin")
        user.as_admin = {"SKYHOP_ENDPOINT": server.endpoint, "SKYHOP_TOKEN": admin}
        user.environment["SKYHOP_HOME"] = str(own)
        monkeypatch.setenv("SKYHOP_HOME", str(own))
        yield "served"


@pytest.fixture
def lab(tmp_path):
    if obstacle := hosts.obstacle():
        pytest.skip(obstacle)
    lab = hosts.Lab(tmp_path / "lab", quick_handshakes=True)
    yield lab
    lab.close()


@pytest.fixture
def pool(lab, user):
    """Boots that many hosts, as the pool `lab`."""

    def boot(count, **options):
        booted = [lab.add_host(**options) for _ in range(count)]
        lab.write_pools(user.state, lab=booted)
        return booted

    return boot


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    from tests.lab.stores import Seaweed

    yield from Seaweed.serving(tmp_path_factory)


@pytest.fixture
def world(request):
    """Parametrise it, indirectly, with `worlds.every()`."""
    return request.param(request)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(_NO_DATA)
    return SHARED_DATA


@pytest.fixture
def git(user):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return lambda *arguments, **options: user(*arguments, program=("git", *identity), **options)


@pytest.fixture
def broker():
    from skyhop.client.opening import open_broker

    with open_broker() as broker:
        yield broker


@pytest.fixture
def read(broker, user):
    """Text to the task that it describes. Warnings go to stderr."""
    from skyhop.client import tasks
    from skyhop.spec.task_reader import Overrides

    def read(content):
        path = user.write("task.yaml", content).relative_to(user.work)
        found = tasks.read(broker, lambda p: (tasks.file_documents(path, p), Overrides()))
        return tasks.single(found, complete=False)

    return read
