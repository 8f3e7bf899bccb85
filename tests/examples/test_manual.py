"""The manual is run, and read, as a newcomer would."""

import json
import re
import sys

import pytest

import skyhop as sky
from tests.examples.pages import PAGES, blocks
from tests.lab.user import REPOSITORY

CATALOG = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone
g6.xlarge,L4,1,4,16,0.9,0.3,us-west-2,usw2-az1
g6.xlarge,L4,1,4,16,0.8,0.3,us-east-1,use1-az1
"""


def follow(user, page, wanted=lambda script: True):
    for text in blocks(page, "yaml"):
        user.write(text.split()[1], text)
    scripts = filter(wanted, blocks(page, "sh"))
    return [user("-ec", script, program=["bash"]) for script in scripts]


@pytest.mark.sandbox
def test_the_readme(user):
    user.write(user.catalogs / "aws/vms.csv", CATALOG)
    (done,) = follow(user, PAGES[0], lambda script: script.startswith("skyhop"))
    assert done.out.index("aws/us-east-1") < done.out.index("aws/us-west-2")
    assert "rank 1 has GPU 0" in done.out and "\nhello\n" in done.out
    assert user.nodes() == []


@pytest.mark.sandbox
def test_the_quick_start(user):
    box, run, sweep, pipeline, service, bill = follow(user, REPOSITORY / "docs/quickstart.md")
    assert (user.work / "result.txt").read_text() == "on GPU 0\n" and "result.txt" in box.out
    assert "step 6 at rate 0.1" in run.out and "step 6 at rate 0.01" in sweep.out
    assert "total 5050" in pipeline.out and service.out.endswith("hello\n")
    assert "managed job 2, sweep" in bill.out and user.nodes() == []
    sums = {each["name"]: each for each in user.json("cost-report", "--by", "work")}
    assert sums["managed job 3, report"]["clusters"] == 2 and "service web" in sums
    whole = sum(each["total_cost"] for each in user.json("cost-report"))
    assert sum(each["total_cost"] for each in sums.values()) == pytest.approx(whole)


@pytest.mark.sandbox
def test_the_python_page(user, capfd):
    exec(blocks(REPOSITORY / "docs/python.md", "python")[0], {})
    assert "hello from 1" in capfd.readouterr().out and user.nodes() == []


@pytest.mark.sandbox
def test_the_admin_policy_page(user):
    page = REPOSITORY / "docs/admin-policy.md"
    (config,), (policy, handler) = blocks(page, "yaml"), blocks(page, "python")
    (user.state / "config.yaml").write_text(config)
    user.environment["PYTHONPATH"] = str(user.write("lib/house_rules.py", policy).parent)
    said = user("plan", "--infra", "sandbox").err
    assert "resources.autostop" in said and "budget.user" in said
    assert "need an approval" in user("plan", "--infra", "sandbox", "--num-nodes", "9", code=1).err

    request = sky.UserRequest(sky.Task(run="true"), sky.Config())
    names = {"json": json, "body": json.dumps(request.encode())}
    exec(policy + handler, names)
    answer = sky.MutatedUserRequest.decode(json.loads(names["answer"]), request)
    assert answer.skypilot_config == {"budget": {"user": 500}}
    assert answer.task.to_yaml_config()["resources"]["autostop"]["down"]


def test_every_command_in_the_manual_exists_with_its_flags():
    from skyhop.cli.main import cli

    mistakes = []
    for page in PAGES:
        for line in re.findall(r"(?:^|`|\()skyhop ([a-z][^`#|;)'\n]*)", page.read_text(), re.M):
            command, words = cli, line.partition(" -- ")[0].split()
            while words and hasattr(command, "commands") and command.get_command(None, words[0]):
                command = command.get_command(None, words.pop(0))
            known = {"--help", *(n for p in command.params for n in p.opts + p.secondary_opts)}
            flags = {word.strip("[]").partition("=")[0] for word in words if word[0] == "-"}
            is_misnamed = hasattr(command, "commands") and words and words[0].islower()
            mistakes += [f"{page.name}: {line}"] * bool(flags - known or is_misnamed)
    assert mistakes == []


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_page_of_commands_is_current(user):
    written = user(REPOSITORY / "docs/write_commands.py", program=[sys.executable]).out
    assert written == (REPOSITORY / "docs/commands.md").read_text(), "Run `make docs`."
