"""Every YAML block of the manual, and every example's task, is read as its kind of file."""

from typing import Literal
from unittest import mock

import msgspec
import pytest
import yaml
from msgspec import Struct

from skyhop.base.errors import InputError
from skyhop.base.home import Home
from skyhop.client import tasks
from skyhop.client.opening import open_broker
from skyhop.providers.errors import ProviderError
from skyhop.providers.gcp import settings as gcp
from skyhop.providers.oci import settings as oci
from skyhop.providers.registry import installed
from skyhop.providers.runpod.provider import RunPod
from skyhop.providers.scp import settings as scp
from skyhop.providers.slurm import settings as slurm
from skyhop.providers.ssh import pools
from skyhop.providers.vsphere import settings as vsphere
from skyhop.spec.config_format import config_shape
from skyhop.spec.problems import Problems
from skyhop.spec.task_format import TASK
from tests.examples.pages import PAGES, blocks
from tests.lab.user import REPOSITORY


class Strict(Struct, forbid_unknown_fields=True):
    pass


class Rule(Strict, rename="camel"):
    api_groups: list[str]
    resources: list[str]
    verbs: list[Literal["create", "get", "list", "patch", "update", "delete", "deletecollection"]]


class Role(Strict, rename="camel"):
    """The Kubernetes tests also give these very rules to a real API server."""

    api_version: Literal["rbac.authorization.k8s.io/v1"]
    kind: Literal["Role", "ClusterRole"]
    metadata: dict[Literal["name"], str]
    rules: list[Rule]


class Scrape(Strict):
    job_name: str
    authorization: dict[Literal["credentials_file"], str]
    static_configs: list[dict[Literal["targets"], list[str]]]


def read_task(user, text):
    with open_broker() as broker:
        found = tasks.validate(broker, str(user.write("task.yaml", text)))
    assert (found.error, found.warnings) == (None, [])


def read_config(user, text):
    (user.state / "config.yaml").write_text(text)
    with open_broker() as broker, mock.patch.object(broker.reporter, "warn") as warn:
        # The config's own reader knows a cloud's keys, and leaves their values to the cloud.
        readers = {
            "gcp": gcp.read_settings,
            "oci": oci.read_settings,
            "runpod": lambda _: check_without_an_account(broker.registry.provider("runpod")),
            "scp": scp.validate,
            "slurm": lambda section: slurm.read_section(section, warn),
        }
        for part in (broker.config.sections, *broker.config.section("workspaces").values()):
            for cloud in part.keys() & installed().keys():
                readers[cloud](part[cloud])
    assert warn.call_args_list == []


def check_without_an_account(runpod):
    with mock.patch.object(RunPod.__base__, "check"):
        runpod.check()


def read_pools(user, text):
    (user.state / pools.FILE_NAME).write_text(text)
    assert pools.read_pools(Home(user.state), problems := Problems()) and not problems.warnings


def read_vcenters(user, text):
    user.write(user.home / vsphere.CREDENTIALS, text)
    assert vsphere.find_logins()
    for login in yaml.safe_load(text)["vcenters"]:  # its reader passes over unknown keys
        assert login.keys() <= set(vsphere.Login.__struct_fields__)


def read_roles(_, text):
    msgspec.convert(list(yaml.safe_load_all(text)), list[Role])


def read_scrapes(_, text):
    msgspec.convert(yaml.safe_load(text), dict[Literal["scrape_configs"], list[Scrape]])


def read(user, text):
    """The first key tells the kind."""
    key, value = next(iter(next(yaml.safe_load_all(text)).items()))
    readers = {
        **dict.fromkeys(config_shape(dict.fromkeys(installed(), ())).fields, read_config),
        **dict.fromkeys(TASK.fields, read_task),
        "vcenters": read_vcenters,
        "apiVersion": read_roles,
        "scrape_configs": read_scrapes,
    }
    is_pool = isinstance(value, dict) and "hosts" in value
    assert is_pool or key in readers, f"No kind of file is known to begin with {key}."
    readers.get(key, read_pools)(user, text)


TEXTS = {
    f"{page.name}-{number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "ya?ml"), 1)
} | {
    f"{path.parent.name}-{path.name}": path.read_text()
    for path in sorted(REPOSITORY.glob("examples/*/*.yaml"))
    if path.stem in ("task", "service")
}


@pytest.mark.parametrize("name", TEXTS)
def test_it_is_valid(user, name):
    read(user, TEXTS[name])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("colour: blue", "No kind of file"),
        ("outputs: [model]\nnum_node: 2", "num_node"),
        ("rbac: {default_role: king}", "king"),
        ("runpod: {volume_disk: 3}", "true or false"),
        ("slurm: {cluster_configs: {site: {workdri: /x}}}", "workdri"),
        ("lab: {hosts: [a], usr: b}", "usr"),
    ],
)
def test_a_wrong_block_is_found_out(user, text, complaint):
    with pytest.raises((AssertionError, InputError, ProviderError), match=complaint):
        read(user, text)
