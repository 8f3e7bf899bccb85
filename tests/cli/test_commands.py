import importlib.metadata
import os
import pty
import sys

import pytest
from packaging.requirements import Requirement

from skyhop.base import wording
from skyhop.cli.tables import for_terminal
from tests.lab.user import REPOSITORY, eventually


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["tidy.yaml"], 1, "tidy.yaml:3:4: YAML syntax error"),
        (["absent.yaml"], 1, "Can't read absent.yaml"),
        (["--gpus", "L4:0"], 1, "--gpus: gpus can't be 'L4:0'"),
        (["--disk-size=-40"], 1, "--disk-size: disk_size can't be '-40'"),
        (["--ports", "7000,70x1"], 1, "'70x1' is not a port"),
        (["--env-file", "./absent.env"], 1, "absent.env"),
        (["--env", "UNSET_HERE"], 1, "'UNSET_HERE' is not set here"),
        (["--env", "RATE=0.1", "STEPS=40", "tidy.yaml"], 2, "STEPS=40 needs its own --env"),
        (["--secret", "A=1", "B=fake-kiwi", "true"], 2, "B=... needs its own"),
        (["mybox", "tidy.yaml"], 2, "To name the cluster, write -c mybox"),
        (["--infra", "sandbox/esat"], 1, "Did you mean 'east'?"),
        (["-i", "soon"], 2, "must be a time"),
        (["--infra", "aws"], 1, "No credentials for AWS"),
        (["--gpus", "A100:3"], 1, "with A100:8: a100-8"),
        (["--docker"], 1, "Skyhop has no --docker"),
    ],
)
def test_a_mistake_launches_nothing(user, arguments, code, words):
    user.write("tidy.yaml", "name: tidy\nresources: {cpus: 2\nrun: echo ready\n")
    assert words in user.launch(*arguments, code=code).err
    assert not (user.state / "sandbox/records.json").exists()


@pytest.mark.both_clients
def test_a_launch_asks_first_with_the_price(user):
    launch = ("launch", "-c", "box", "--infra", "sandbox", "--ports", "7000,7001")
    assert (
        "Launch box at $0.12/h (up to $0.14/h on failover)?"
        in user(*launch, answer=b"n\n", code=1).err
    )
    assert "Add -y" in user(*launch, code=1).err
    assert "sandbox/north/north-a" in user(*launch, "--dryrun").out
    assert user.nodes() == []
    user(*launch, answer=b"y\n")
    assert user("status", "box", "--endpoint", "7001").out == "127.0.0.1:7001\n"
    assert user("status", "--ip").out == "127.0.0.1\n"
    user("down", "box", answer=b"n\n", code=1)
    assert len(user.nodes()) == 1


def test_listings_print_only_json_and_pipes_get_no_escapes(user):
    done = user.launch("-n", "job", "echo '\x1b[31m' >/dev/null")
    assert done.out == "" and "\x1b" not in done.err
    for command in (
        ["status"],
        ["queue"],
        ["cost-report"],
        ["sandbox", "nodes"],
        ["catalog", "list"],
    ):
        row = user.json(*command)[0]
        assert "status" in row and ("name" in row or "job_id" in row)
    assert "\x1b" not in user("status", "-v").out
    checks = {row["name"]: row["enabled"] for row in user.json("check", "K8S", "sandbox", "ssh")}
    assert checks == {"kubernetes": False, "sandbox": True, "ssh": False}
    assert "box is up" in user("logs", "box", "--provision").out


def test_a_terminal_gets_a_spinner(user):
    user("sandbox", "outage", "north")
    screen, terminal = pty.openpty()
    launch = user.start(
        "launch", "-y", "-r", "--infra", "sandbox/north", stderr=terminal, env={"TERM": "xterm"}
    )
    shown = b""
    while b"found nothing" not in shown:
        shown += os.read(screen, 4096)
    launch.kill()
    assert b"\x1b[" in shown


@pytest.mark.both_clients
def test_names_globs_and_all(user):
    for name in ("train-1", "train-2", "dev"):
        user.launch(name=name)
    assert "Did you mean 'dev'?" in user.run("true", name="dve", code=1).err
    user("stop", "-y", "absent", code=1)
    user("down", "-y", code=2)
    user("down", "-y", "train-*")
    assert list(user.statuses()) == ["dev"]
    user("down", "-y", "--all")
    assert user.nodes() == []


@pytest.mark.both_clients
def test_async_goes_on_in_the_background(user):
    log = user.launch("--async", "echo in the background").err.split()[-1]
    eventually(lambda: "Job 1 SUCCEEDED" in (user.state / log).read_text())
    user("down", "-y", "--async", "box")
    eventually(lambda: not user.nodes())


def test_validate_lists_what_is_missing_without_failing(user):
    user.write("good.yaml", "workdir: absent\nenvs: {NEEDED: null}")
    user.write("bad.yaml", "rnu: x")
    good, bad, absent = user.json("validate", "good.yaml", "bad.yaml", "absent.yaml", code=1)
    assert (good["ok"], good["error"], good["missing"]) == (True, None, ["NEEDED", "absent"])
    assert not bad["ok"] and "Did you mean 'run'?" in bad["error"] and not absent["ok"]


def test_completion(user):
    user.launch(name="trainer")
    assert "_SKYHOP_COMPLETE" in user("completion", "zsh").out
    for words, expected in (("skyhop lau", "launch"), ("skyhop down tr", "trainer")):
        asking = {
            "_SKYHOP_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert user(env=asking).out == f"plain,{expected}\n"


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"msgspec", "sqlite3", "yaml", "rich"}),
        ("status", {"yaml", "rich", "httpx", "skyhop.providers.registry", "skyhop.cli.launch"}),
        ("plan", {"importlib.metadata", "httpx", "rich"}),
    ],
)
def test_quick_commands_load_nothing_heavy(user, command, unwanted):
    report = user("-X", "importtime", "-m", "skyhop", command, program=[sys.executable]).err
    loaded = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "click" in loaded and not loaded & unwanted


def test_the_base_install_is_under_25_packages():
    found, pending = set(), ["skyhop"]
    while pending:
        found.add(name := pending.pop())
        for needed in map(Requirement, importlib.metadata.requires(name) or []):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                pending.append(needed.name.lower().replace("_", "-"))
    assert 5 < len(found) < 25


def test_the_demo(user):
    (user.work / "examples").symlink_to(REPOSITORY / "examples")
    done = user("examples/demo.sh", program=["sh"])
    assert "pi is about 3.1" in done.out and "TERMINATED" in done.out
    assert "north has an outage" in done.err and "The sandbox has no nodes." in done.err


def test_flags_that_may_be_the_commands_and_other_short_cuts(user):
    user.launch("--num-nodes", "2", "touch ~/rank$SKYPILOT_NODE_RANK")
    assert "Skyhop took -n for itself" in user("exec", "box", "echo", "one", "-n", "3").err
    assert "Warning" not in user("exec", "box", "--", "echo", "two", "-n").err
    assert user("logs", "box", "*").out == "one\ntwo -n\n"
    user("ssh", "box-worker1", "test -e rank1")
    assert user.run("echo $CUDA_VISIBLE_DEVICES", "--env", "CUDA_VISIBLE_DEVICES=7").out == "7\n"


def test_a_natural_slip_rents_nothing_and_names_the_way(user):
    user.launch("touch made")
    user.write("train.py")
    launch = ("launch", "-y", "--infra", "sandbox")
    for words, advice in {
        ("-c", "box", "bash", "-c", "ls"): "-c is given twice",
        ("box",): "write -c box",
        ("train.py",): "--workdir . -- python train.py",
    }.items():
        assert advice in user(*launch, *words, code=2).err
    user.write("box", "run: echo a task file of the same name")
    assert "chosen" in user(*launch, "--dryrun", "box").out
    assert "not a valid cluster name" in user.launch(name="bad name", code=1).err
    assert list(user.statuses()) == ["box"]
    assert "`skyhop queue`" in user("logs", "box", "99", code=102).err
    assert "No clusters" not in user("status", "absent").err
    assert "/absent/x.zip: No such" in user("debug-dump", "--output", "/absent/x.zip", code=1).err
    notes = [user("download", "box", "made").err for _ in range(2)]
    assert ["over what was there" in note for note in notes] == [False, True]


def test_a_plan_without_any_prices_says_how_to_get_some(user):
    refusal = user(
        "plan", "--all-clouds", "--gpus", "L4", "--config", "catalog.url=http://127.0.0.1:1", code=1
    ).err
    assert "No prices are at hand for aws" in refusal and "--infra sandbox" in refusal


def test_every_command_takes_config_and_debug_and_a_near_miss_is_named(user):
    assert user("sandbox", "nodes", "--debug", "--config", "budget.user=5").code == 0
    assert "takes no --config" in user("api", "start", "--config", "budget.user=5", code=2).err
    assert "'status'" in user("statsu", code=2).err


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("exec box python a.py --lr 3", "put -- before"),
        ("jobs status", "Use `queue`"),
        ("serve scale web 3", "use `update`"),
        ("ssh -L 1:localhost:2 box", "To forward a port"),
        ("serve up web web.yaml", "name goes after -n"),
        ("plan --infra north true", "Did you mean infra sandbox/north?"),
        ("plan --infra lab true", "Did you mean infra ssh/lab?"),
        ("logs 13", "`skyhop jobs`"),
        ("cost-report --since 7d", "Nothing has run"),
    ],
)
def test_a_natural_guess_gets_the_right_advice(user, command, advice):
    user.write("web.yaml")
    user.write(user.state / "ssh_node_pools.yaml", "lab: {hosts: [127.0.0.1]}")
    assert advice in user(*command.split(), code=None).err


def test_a_launch_outlives_the_reader_of_its_messages(user):
    reading, writing = os.pipe()
    os.close(reading)
    assert user.launch("--down", "echo ran", stderr=writing).out == "ran\n"
    os.close(writing)
    assert user.nodes() == []


def test_a_listing_of_buckets_fits_eighty_columns():
    headings = "NAME", "URL", "STATUS", "MADE BY", "PERSISTENT", "USED BY", "USED"
    rows = [
        ["checkpoints-of-may", "s3://checkpoints-of-may", "READY", "Skyhop", "yes", "box", "now"]
    ]
    lines = for_terminal(headings, rows, 80, coloured=False).splitlines()
    assert max(map(len, lines)) <= 80 and "READY" in lines[1] and "box" in lines[1]


def test_a_table_fits_any_terminal_and_keeps_what_matters():
    headings = "ID", "INFRA", "RESOURCES", "SUBMITTED", "RECOVERIES", "STATUS", "NOTE"
    note = "3 failed. train: Its budget ran out, but for what winding down costs."
    rows = [["1", "sandbox/north/north-a", "2 x l4-1 (L4:1, spot)", "5m ago", "0", "FAILED", note]]
    for width in range(40, 160):
        text = for_terminal(headings, rows, width, coloured=False)
        assert max(map(len, text.splitlines())) <= width
        assert f"FAILED {note}" in " ".join(text.split()) and all(h in text for h in headings[:-1])
    assert text == wording.table(headings, rows)
    rows[0][-1] = "chosen"
    assert all(
        for_terminal(headings, rows, width, coloured=False).splitlines()[1].endswith("chosen")
        for width in range(50, 160)
    )
