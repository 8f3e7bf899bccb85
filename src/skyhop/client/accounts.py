"""Operations on a team's users, tokens, secrets and audit log.

On the server's own machine they need no login, which is how a lost admin token is replaced.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from skyhop.base.callers import Role
from skyhop.base.errors import InputError, PermissionDeniedError
from skyhop.base.version import VERSION
from skyhop.client import paging
from skyhop.client.paging import USUAL, Limit, Page
from skyhop.client.served import served
from skyhop.clusters.broker import Broker
from skyhop.team import secrets as held
from skyhop.team.accounts import Account, Accounts, Token
from skyhop.team.audit import Audit, AuditEntry

USUAL_SECONDS = 90 * 86400
LONGEST_SECONDS = 366 * 86400


class Identity(Struct, frozen=True):
    name: str
    role: Role
    workspaces: list[str]
    workspace: str
    """The one that is in use."""
    version: str


class Issued(Struct, frozen=True):
    id: str
    token: str
    expires_at: float


@served
def whoami(broker: Broker) -> Identity:
    """The caller's name, role and workspaces."""
    caller, config = broker.caller, broker.config
    workspaces = caller.workspaces if caller else {"default", *config.section("workspaces")}
    role = caller.role if caller else Role.ADMIN
    return Identity(broker.user, role, sorted(workspaces), config.workspace, VERSION)


def users(broker: Broker) -> list[Account]:
    return paging.whole(functools.partial(_users, broker))


@served
def _users(broker: Broker, limit: Limit = USUAL, after: str = "") -> Page[Account]:
    """By name."""
    return paging.cut(Accounts(broker.database).all(), lambda each: each.name, limit, after)


@served
def set_user(broker: Broker, name: str, role: Role = Role.USER) -> None:
    """Adds it, or changes its role."""
    with _keeping_an_admin(broker):
        Accounts(broker.database).put(name, role)


@served
def remove_user(broker: Broker, name: str) -> None:
    """With its tokens and secrets. What it launched stays, for an admin to end."""
    with _keeping_an_admin(broker):
        Accounts(broker.database).remove(name)
    held.forget_user(broker, name)


@served
def issue_token(
    broker: Broker,
    user: str | None = None,
    label: Annotated[str, Meta(max_length=200)] = "",
    seconds: float = USUAL_SECONDS,
) -> Issued:
    """It is shown this once. Unless an admin asks, it ends with the token that asked for it."""
    if not 0 < seconds <= LONGEST_SECONDS:
        raise InputError("A token must last for some time, and at most a year.")
    caller, user = broker.caller, user or broker.user
    broker.require_own("That account", user)
    parent = caller.token_id if caller and caller.role is not Role.ADMIN else None
    token, text = Accounts(broker.database).issue(user, label, seconds, parent)
    return Issued(token.id, text, token.expires_at)


def tokens(broker: Broker) -> list[Token]:
    return paging.whole(functools.partial(_tokens, broker))


@served
def _tokens(broker: Broker, limit: Limit = USUAL, after: str = "") -> Page[Token]:
    """Oldest first. An admin gets everyone's."""
    found = _tokens_in_reach(broker)
    return paging.cut(found, lambda each: f"{each.created_at:020.6f} {each.id}", limit, after)


def _tokens_in_reach(broker: Broker) -> list[Token]:
    everyone = not broker.caller or broker.caller.role is Role.ADMIN
    return Accounts(broker.database).tokens(None if everyone else broker.user)


@served
def revoke_token(broker: Broker, token_id: str) -> None:
    """By the id that `accounts/tokens` gives."""
    if all(each.id != token_id for each in _tokens_in_reach(broker)):
        raise InputError(
            f"You have no token {token_id[:40]!r}.", "`skyhop api token list` has ids."
        )
    Accounts(broker.database).revoke(token_id)


def secrets(broker: Broker) -> list[str]:
    return paging.whole(functools.partial(_secrets, broker))


@served
def _secrets(broker: Broker, limit: Limit = USUAL, after: str = "") -> Page[str]:
    """Their names. Nothing but a task gets their values."""
    return paging.cut(held.Secrets(broker).names(), str, limit, after)


@served
def set_secret(broker: Broker, name: str, value: str) -> None:
    """Tasks can ask for it by name. No operation gives its value back."""
    _require_scope(broker, name)
    held.Secrets(broker).put(name, value)


@served
def remove_secret(broker: Broker, name: str) -> None:
    """Jobs that were given it keep it."""
    _require_scope(broker, name)
    held.Secrets(broker).remove(name)


@served
def audit(
    broker: Broker,
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50,
    before: float | None = None,
    user: str | None = None,
) -> list[AuditEntry]:
    """Newest first. `before` is the time of the last page's last entry."""
    return Audit(broker.database).read(limit, before or time.time() + 1, user)


@contextlib.contextmanager
def _keeping_an_admin(broker: Broker) -> Iterator[None]:
    with broker.database.transaction():
        yield
        left = Accounts(broker.database).all()
        if broker.caller and all(each.role is not Role.ADMIN for each in left):
            raise InputError(
                "That would leave the server with no admin.",
                "Make another first, with `skyhop api user add NAME --role admin`.",
            )


def _require_scope(broker: Broker, name: str) -> None:
    is_shared = held.split(name)[0] not in (None, "personal")
    if is_shared and broker.caller and broker.caller.role is not Role.ADMIN:
        raise PermissionDeniedError(
            "Only an admin may change a shared secret.", "Leave out the part before the dot."
        )
