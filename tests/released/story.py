"""What a user does to leave one of everything on record, and what they then ask."""

import contextlib
import os
from unittest import mock

from click.testing import CliRunner

from skyhop.cli.main import cli
from tests.lab import team
from tests.lab.user import eventually

BOX = """
    resources: {accelerators: L4, ports: 8080, autostop: {idle_minutes: 90, down: true}}
    file_mounts: {~/corpus: {name: corpus, source: data, mode: COPY}}
    setup: echo prepared
    run: cat ~/corpus/words
"""
POOL = """
    pool: {workers: 1}
    setup: echo ready
"""
SERVICE = """
    resources: {ports: 8080}
    service: {readiness_probe: /, replicas: 1, load_balancer: {token: medlar}}
    run: exec python3 -m http.server --bind 127.0.0.1 $SKYHOP_SERVE_PORT 2>/dev/null
"""
QUESTIONS = (
    *("status", "queue box", "timeline box", "cost-report --all", "storage ls"),
    *("jobs queue", "jobs pool status", "serve status"),
    *("api user list", "api token list", "api secret list", "api audit"),
)


def play(user):
    """Tests rely on these names and values in every release's sample, so only add to them."""
    (user.state / "config.yaml").write_text("provision: {ssh_timeout: 25}\n")
    user("api", "user", "add", "ada", "--role", "admin")
    token = user("api", "token", "create", "ada", "--label", "laptop").out.strip()
    user("api", "secret", "set", "WORD", answer=b"quince\n")
    with contextlib.closing(team.Server(user)) as server:
        laptop = {"SKYHOP_HOME": str(user.state.with_name("laptop"))}
        user("api", "login", "--endpoint", server.endpoint, "--token", token, env=laptop)
        user("api", "user", "add", "bo", "--role", "viewer", env=laptop)

    user("sandbox", "outage", "north-a")
    user.launch("true", name="gone")
    user("down", "-y", "gone")
    user.write("data/words", "apple pear\n")
    user.launch(user.write("box.yaml", BOX).name, "--budget", "100")
    user.run("echo broken; exit 3", code=100)

    user.submit("-n", "done", "--use-spot", "echo finished")
    here = "-y", "--infra", "sandbox"
    user("jobs", "pool", "apply", *here, "-p", "crew", user.write("pool.yaml", POOL))
    user("serve", "up", *here, "-n", "web", user.write("web.yaml", SERVICE))
    eventually(lambda: user.managed(1)["status"] == "SUCCEEDED")
    eventually(lambda: user.json("jobs", "pool", "status")[0]["status"] == "READY")
    eventually(lambda: user.json("serve", "status")[0]["status"] == "READY")

    user.leave()
    with user.without_controller():  # a job's secrets are kept only until it ends
        user.submit("-d", "-n", "waiting", "--workdir", "data", "--secret", "KEY=damson", "true")


def ask(user, question, moment):
    """With the clock stopped at that moment, since costs grow and tokens expire."""
    with (
        mock.patch.dict(os.environ, user.environment, clear=True),
        mock.patch("time.time", return_value=moment),
        user.without_controller(),
    ):
        done = CliRunner().invoke(cli, question.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
