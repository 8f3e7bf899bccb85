"""`skyhop api` and `workspace`: running a team server, and working through one."""

import os
import sys
from typing import Any

import click

from skyhop.base import wording
from skyhop.base.errors import SkyhopError
from skyhop.cli import accounts as account_commands
from skyhop.cli import options, terminal

_file = click.Path(exists=True, dir_okay=False, resolve_path=True)


@click.group(
    commands=[
        account_commands.user,
        account_commands.token,
        account_commands.secret,
        account_commands.audit,
    ]
)
def api() -> None:
    """Run a team server, or work through one."""


@api.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=46580, show_default=True, help="0 takes any."
)
@click.option("--deploy", is_flag=True, help="Listen on every address.")
@click.option("--foreground", is_flag=True, help="Stay in this process, and log to stderr.")
@click.option("--tls-cert", type=_file, help="A certificate, as a PEM file.")
@click.option("--tls-key", type=_file, help="Its key.")
@options.refused("--enable-basic-auth", is_flag=True, advice="Every request needs a token.")
def start(host: str, port: int, deploy: bool, foreground: bool, **tls: str | None) -> None:
    """Start a server over this machine's credentials and state.

    The first start prints an admin's token.
    """
    from skyhop.server import process, serving

    if click.get_current_context().meta.get("config"):
        raise click.UsageError("A server takes no --config. Put its settings in config.yaml.")
    broker, host = options.broker(), "0.0.0.0" if deploy else host
    certificate, key = tls["tls_cert"], tls["tls_key"]
    if bool(certificate) != bool(key):
        raise click.UsageError("Give --tls-cert and --tls-key together.")
    home, pair = broker.home, (certificate, key) if certificate and key else None
    if not foreground:
        for each in process.running(home).values():
            if each.endpoint.endswith(f":{port}"):
                terminal.say(f"A server is running already, at {each.endpoint}")
                return
        _show_first_token(process.first_token(broker.database))
        flags = [f"--host={host}", f"--port={port}"]
        flags += [f"--tls-cert={certificate}", f"--tls-key={key}"] if pair else []
        endpoint = process.start(home, flags).endpoint
        terminal.say(f"The server is at {endpoint}, and its log is {process.log_path(home)}")
        return
    listener = serving.listen(host, port)
    shown = f"[{host}]" if ":" in host else host
    if host in ("0.0.0.0", "::"):
        import socket

        shown = socket.gethostname()
    endpoint = f"http{'s' * bool(pair)}://{shown}:{listener.getsockname()[1]}"
    _show_first_token(process.first_token(broker.database))
    broker.close()
    with process.registered(home) as announce:

        def on_ready() -> None:
            announce(endpoint)
            terminal.say(f"The server is at {endpoint}")

        serving.serve(home, listener, on_ready, tls=pair)


def _show_first_token(token: str | None) -> None:
    if token:
        terminal.say("The user `admin` has this token, for `skyhop api login`. It is shown once.")
        terminal.show(token)


@api.command()
def stop() -> None:
    """Stop this machine's servers. Clusters, jobs and services go on."""
    from skyhop.server import process

    stopped = [each.endpoint for each in process.stop(options.broker().home)]
    terminal.say(f"Stopped {wording.some(stopped)}" if stopped else "No server is running here.")


@api.command()
@click.option("-e", "--endpoint", metavar="URL", help="The server's address.")
@click.option("-t", "--token", "--service-account-token", help="Without it, you are asked.")
@options.ignored("--relogin")
@options.ignored("--no-browser")
def login(endpoint: str | None, token: str | None) -> None:
    """Send all commands to a team server from now on."""
    from skyhop.client import logins

    broker = options.broker()
    settings = broker.config.section("api_server")
    endpoint = logins.read_endpoint(
        endpoint or settings.get("endpoint") or click.prompt("The server's URL", err=True)
    )
    if token is None and sys.stdin.isatty():
        terminal.say(f"Ask an admin for a token. With single sign-on, {endpoint}/login/ gives one.")
    if token is None:
        token = terminal.ask_secret("Token")
    identity = logins.log_in(broker, endpoint, token)
    terminal.say(f"Logged in to {endpoint} as {identity.name} ({identity.role.value}).")
    if os.environ.get("SKYHOP_ENDPOINT"):
        broker.reporter.warn("SKYHOP_ENDPOINT is set, and counts before this login.")


@api.command()
def logout() -> None:
    """Go back to this machine's own credentials and state."""
    from skyhop.client import logins

    was_in = logins.log_out(options.broker())
    terminal.say("Logged out." if was_in else "You were not logged in.")


@api.command()
@options.output
def info(output: str) -> None:
    """Show which server is in use, and who you are there."""
    from msgspec.structs import asdict

    from skyhop.client import accounts
    from skyhop.server import process

    broker = options.broker()
    who, endpoint = accounts.whoami(broker), broker.login and broker.login.endpoint
    here = [each.endpoint for each in process.running(broker.home).values()]
    if output == "json":
        terminal.show_json({"endpoint": endpoint, **asdict(who), "servers_here": here})
        return
    if endpoint:
        terminal.show(f"{endpoint} runs Skyhop {who.version}.")
        terminal.show(f"You are {who.name} ({who.role.value}), in the workspace {who.workspace}.")
    else:
        terminal.show("No server is in use: commands run on this machine.")
    for each in here:
        terminal.show(f"This machine serves {each}")


@api.command()
@click.argument("ids", nargs=-1)
@click.option("-a", "--all-status", is_flag=True, help="Those that have ended too.")
@click.option(
    "-l",
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="The most to list.",
)
@click.option("-c", "--cluster", help="Only those about this cluster.")
@options.ignored("-v", "--verbose")
@options.with_others
@options.output
def status(ids: tuple[str, ...], output: str, **flags: Any) -> None:
    """List the requests that the server is working on."""
    from skyhop.client import requests

    broker, chosen = (
        options.broker(),
        (flags["all_status"], flags["cluster"], flags["limit"]),
    )
    terminal.show_listing(
        output,
        requests.describe(broker, ids) if ids else requests.listing(broker, *chosen),
        {
            "ID": lambda view: view.name[:8],
            "USER": lambda view: view.owner,
            "OPERATION": lambda view: view.operation,
            "ABOUT": lambda view: wording.one_line(view.subject),
            "SENT": lambda view: terminal.ago(view.created_at),
            "STATUS": lambda view: view.status.value,
        },
        "No requests.",
    )


@api.command()
@click.argument("request", metavar="[ID]", required=False)
@click.option("--server-logs", is_flag=True, help="Show the log of this machine's server.")
@click.option("--follow/--no-follow", default=True, help="Wait for it to end.  [default: follow]")
@click.option("--tail", type=click.IntRange(0), default=0, help="Of the server's log, N lines.")
@options.refused("-l", "--log-path", advice="A server gives out none of its files.")
def logs(request: str | None, server_logs: bool, follow: bool, tail: int) -> None:
    """Show what a request has said, the latest one's by default."""
    from skyhop.client import requests
    from skyhop.server import process

    broker = options.broker()
    if server_logs:
        if not (path := process.log_path(broker.home)).exists():
            raise SkyhopError("No server has logged here.", "Run that on the server's machine.")
        terminal.write(b"".join(path.read_bytes().splitlines(keepends=True)[-tail:]))
        return
    if not request and not (latest := requests.listing(broker, True, None, 1)):
        raise SkyhopError("There is no request.")
    view = requests.logs(broker, request or latest[0].name, terminal.write, follow)
    terminal.say(f"Request {view.name[:8]} {view.status.value}.")
    sys.exit(0 if view.status in ("RUNNING", "SUCCEEDED") else 1)


@api.command()
@click.argument("ids", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All that are running.")
@options.all_users
@options.yes
def cancel(ids: tuple[str, ...], everything: bool, all_users: bool, yes: bool) -> None:
    """End requests, as Ctrl-C would without a server."""
    from skyhop.client import requests

    if bool(ids) == (everything or all_users):
        raise click.UsageError("Name the requests, or add --all.")
    broker = options.broker()
    chosen = ids or [view.name for view in requests.listing(broker, limit=10_000)]
    if chosen and not ids and not yes:
        terminal.confirm(f"Cancel {wording.count(len(chosen), 'request')}?")
    ended = [name[:8] for name in requests.cancel(broker, chosen)]
    terminal.say(f"Cancelling {wording.some(ended)}." if ended else "Nothing was left to cancel.")


@click.group()
def workspace() -> None:
    """Choose among a team's workspaces."""


@workspace.command()
@click.argument("name", required=False)
@click.option("--clear", is_flag=True, help="Go back to the server's choice.")
def use(name: str | None, clear: bool) -> None:
    """Launch in that workspace from now on."""
    from skyhop.client import logins

    if bool(name) == clear:
        raise click.UsageError("Name a workspace, or add --clear.")
    terminal.say(f"Using {logins.use_workspace(options.broker(), name).workspace}.")


@workspace.command("info")
@options.output
def workspace_info(output: str) -> None:
    """List your workspaces."""
    from skyhop.client import accounts

    who = accounts.whoami(options.broker())
    terminal.show_listing(
        output,
        [{"name": n, "status": "IN_USE" if n == who.workspace else "OPEN"} for n in who.workspaces],
        {"NAME": lambda row: row["name"], "STATUS": lambda row: row["status"]},
        "You are in no workspace.",
    )
