"""What any release stored opens, whole, in this one. Mend the code, and never a sample."""

import functools
import json
import math
from pathlib import Path

import msgspec
import pytest
import yaml

from skyhop.base.callers import Role, find_login
from skyhop.base.home import Home
from skyhop.base.version import VERSION
from skyhop.jobs import snapshot
from skyhop.jobs.records import Jobs
from skyhop.providers import registry
from skyhop.providers.interface import Provider
from skyhop.serve import versions
from skyhop.serve.records import Services
from skyhop.team.accounts import Accounts
from skyhop.team.secrets import Secrets
from tests.released import formats, homes, marks, story

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/state.sql"))
MARKS = [yaml.safe_load(p.read_text()) for p in sorted(Path(__file__).parent.glob("*/marks.yaml"))]
MACHINES = [case for each in MARKS for case in each.get("machines", ())]
VOLUMES = [case for each in MARKS for case in each.get("volumes", ())]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release, user):
    """Name it before `broker`, which would make an empty database."""
    return homes.restore(release, user)


def lost(old, new, place=""):
    """Where `new` lacks or differs from something of `old`. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}.{key} is gone" for key in old if key not in new]
        return gone + [x for k in old if k in new for x in lost(old[k], new[k], f"{place}.{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [x for pair in zip(old, new, strict=True) for x in lost(*pair, f"{place}[]")]
    # SQLite's versions differ in the last bit of a number that they read from text.
    are_floats = isinstance(old, float) and isinstance(new, float)
    is_same = math.isclose(old, new, rel_tol=1e-14) if are_floats else old == new
    return [] if is_same else [f"{place} was {old!r}, and is {new!r}"]


def test_the_commands_answer_as_they_did(recorded, user):
    moment, answers = recorded
    now = {each: json.loads(story.ask(user, f"{each} -o json", moment)) for each in answers}
    assert lost(answers, now) == []


def test_its_cluster_shows_its_logs_takes_a_job_and_goes_with_its_bucket(recorded, user):
    ask = functools.partial(story.ask, user, moment=recorded[0])
    assert "finished" in ask("jobs logs 1")
    assert "prepared\napple pear" in ask("logs box 1")
    assert "apple pear" in ask("exec box cat ../corpus/words")
    assert "apple pear" in ask("logs box 3")
    ask("down -y box")
    assert not list(user.state.glob("sandbox/nodes/box-*"))
    ask("storage delete -y corpus")  # which only its marker allows
    assert not list((user.state / "buckets").iterdir())


def test_its_secrets_and_tokens_open(recorded, broker, user, monkeypatch):
    monkeypatch.setattr("time.time", lambda: recorded[0])
    assert Secrets(broker).get("WORD") == ("WORD", "quince")

    login = find_login(Home(user.state.with_name("laptop")))
    account, _ = Accounts(broker.database).holder(login.token)
    assert (account.name, account.role) == ("ada", Role.ADMIN)

    service, _ = Services(broker.database).get("web")
    section = versions.section_of(broker.home, "web", service.versions[0])
    assert section.load_balancer.token == "medlar"


def test_its_waiting_job_has_its_secret_settings_and_files(recorded, broker):
    (waiting,) = (row["job_id"] for row in recorded[1]["jobs queue"] if row["name"] == "waiting")
    jobs = Jobs(broker.database)
    job, (run,) = jobs.job(waiting), jobs.runs(waiting)
    assert snapshot.thaw(broker, job, run).secrets == {"KEY": "damson"}
    assert snapshot.config_of(broker.home, job.config).provision.ssh_timeout == 25
    assert "words" in snapshot.trees_of(broker.home, job, run, [])["~/sky_workdir"].stamps


def test_no_value_is_lost_when_a_record_is_written_again(recorded, broker, user):
    def lost_from(place, kind, text):
        again = msgspec.json.encode(msgspec.json.decode(text, type=kind))
        return lost(json.loads(text), json.loads(again), place)

    for place, kind in formats.COLUMNS.items():
        table, column = place.split(".")
        for (text,) in broker.database.run(f"SELECT {column} FROM {table}"):
            assert lost_from(place, kind, text) == []
    for place, kind in formats.FILES.items():
        texts = [path.read_text() for path in user.state.parent.glob(f"*/{place}")]
        assert texts and [x for text in texts for x in lost_from(place, kind, text)] == []


def test_its_migration_steps_are_unchanged(release):
    released = (release / "migrations.txt").read_text().split()
    assert formats.migration_digests()[: len(released)] == released


def test_its_records_have_only_gained_fields_that_have_defaults(release):
    released = (release / "shapes.txt").read_text().splitlines()
    assert list(formats.breaches(released, formats.shapes())) == []


@pytest.mark.parametrize("case", MACHINES, ids=lambda case: case["cloud"])
def test_a_machine_is_known_by_its_marks(case):
    found = msgspec.json.encode(marks.READERS[case["cloud"]](case["listed"]))
    assert lost([case["means"]], json.loads(found)) == []


@pytest.mark.parametrize("case", VOLUMES, ids=lambda case: case["cloud"])
def test_a_volume_is_known_by_its_marks(case):
    assert marks.sight_volume(**case).is_ours


def test_every_column_of_records_has_its_type_listed(broker):
    columns = broker.database.run(
        "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table' AND c.name = 'body'"
    )
    assert {name for (name,) in columns} - formats.COLUMNS.keys() == set()


def test_every_cloud_has_its_marks_listed():
    kinds = [point.load() for point in registry.installed().values()]
    clouds = {kind.name for kind in kinds if issubclass(kind, Provider) and not kind.runs_here}
    assert clouds == {case["cloud"] for case in MACHINES}


def test_this_version_has_its_samples():
    assert VERSION in [release.name for release in RELEASES], "Run tests.released.record_state."
