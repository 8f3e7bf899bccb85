"""Who may call each operation, and what must be theirs. One that is not here can't be called."""

from typing import NamedTuple

from skyhop.base.callers import Role
from skyhop.server import guards
from skyhop.server.guards import Guard

VIEWER, USER, ADMIN = Role.VIEWER, Role.USER, Role.ADMIN


class Rule(NamedTuple):
    role: Role
    guard: Guard | None = None
    """Without one, the operation itself keeps to what its caller may see."""
    is_kept: bool = False
    """It goes on when its client leaves, and sending it again does not repeat it."""
    is_audited: bool = False
    request: str | None = None
    """For one that takes tasks: what the admin policy is told that they are for."""
    takes_files: bool = False
    needs_member: bool = False
    """It draws on a workspace's accounts or secrets, even if its caller has named none."""


def _read(role: Role = VIEWER, guard: Guard | None = None) -> Rule:
    return Rule(role, guard)


def _audited(role: Role = USER, guard: Guard | None = None) -> Rule:
    """Reads what is private, or has a result that must not be stored."""
    return Rule(role, guard, is_audited=True)


def _change(role: Role = USER, guard: Guard | None = None) -> Rule:
    return Rule(role, guard, is_kept=True, is_audited=True)


def _plan(request: str, guard: Guard | None = None) -> Rule:
    return Rule(USER, guard, request=request, needs_member=True)


def _run(request: str, guard: Guard | None = None) -> Rule:
    return _plan(request, guard)._replace(is_kept=True, is_audited=True, takes_files=True)


RULES = {
    "accounts/audit": _read(ADMIN),
    "accounts/issue_token": _audited(VIEWER),
    "accounts/remove_secret": _change(),
    "accounts/remove_user": _change(ADMIN),
    "accounts/revoke_token": _change(VIEWER),
    "accounts/secrets": Rule(USER, needs_member=True),
    "accounts/set_secret": _change(),
    "accounts/set_user": _change(ADMIN),
    "accounts/tokens": _read(),
    "accounts/users": _read(ADMIN),
    "accounts/whoami": _read(),
    "board/job": _read(VIEWER, guards.visible_jobs),
    "board/jobs": _read(),
    "checking/check": Rule(USER, needs_member=True),
    "clusters/autostop": _change(USER, guards.usable_cluster),
    "clusters/cancel": _change(USER, guards.own_cluster),
    "clusters/change_ports": _change(USER, guards.usable_cluster),
    "clusters/collect_outputs": _change(USER, guards.own_cluster),
    "clusters/costs": _read(),
    "clusters/describe": _read(),
    "clusters/down": _change(USER, guards.own_cluster),
    "clusters/endpoints": _read(USER, guards.own_cluster),
    "clusters/exec": _run("exec", guards.usable_cluster),
    "clusters/forget": _change(ADMIN),
    "clusters/gc": _change(ADMIN),
    "clusters/launch": _run("launch", guards.usable_cluster),
    "clusters/login_names": _read(USER, guards.own_cluster),
    "clusters/logs": _audited(USER, guards.own_cluster),
    "clusters/managed_work": _read(),
    "clusters/node_log": _audited(USER, guards.own_cluster),
    "clusters/page": _read(),
    "clusters/plan": _plan("optimize"),
    "clusters/preview": _plan("launch", guards.usable_cluster),
    "clusters/provision_log": _read(USER, guards.own_past_cluster),
    "clusters/queue": _read(USER, guards.own_cluster),
    "clusters/read": _audited(USER, guards.usable_cluster),
    "clusters/select": _read(),
    "clusters/start": _change(USER, guards.usable_cluster),
    "clusters/stop": _change(USER, guards.own_cluster),
    "clusters/unconfirmed_deletions": _read(),
    "dump/gather": _audited(),
    "jobs/cancel": _change(USER, guards.own_jobs),
    "jobs/describe": _read(VIEWER, guards.visible_jobs),
    "jobs/events": _read(USER, guards.own_jobs),
    "jobs/find": _read(VIEWER, guards.visible_jobs),
    "jobs/in_progress": _read(),
    "jobs/launch": _run("jobs.launch", guards.borrowed_pool),
    "jobs/logs": _audited(USER, guards.own_jobs),
    "jobs/page": _read(),
    "jobs/plan": _plan("jobs.launch"),
    "jobs/wait": _read(VIEWER, guards.visible_jobs),
    "leaks/suspects": _read(),
    "markets/catalogs": _read(VIEWER, guards.refreshed_by_an_admin),
    "markets/gpus": _read(),
    "markets/gpus_and_stock": _read(),
    "metrics/render": _read(),
    "outputs/discard": _read(USER),
    "outputs/read": _audited(),
    "outputs/settled": _read(USER),
    "pools/apply": _run("jobs.pool_apply", guards.own_pool),
    "pools/down": _change(USER, guards.own_pool),
    "pools/exists": _read(),
    "pools/find": _read(USER, guards.own_pool),
    "pools/resize": _change(USER, guards.usable_pool),
    "pools/status": _read(VIEWER, guards.visible_pools),
    "prices/explore": _read(),
    "prices/free_gpus": _read(),
    "requests/cancel": _audited(),
    "requests/describe": _read(),
    "requests/listing": _read(),
    "requests/logs": _read(),
    "sandbox/nodes": _read(ADMIN),
    "sandbox/preempt": _change(ADMIN),
    "sandbox/set_outage": _change(ADMIN),
    "services/dismiss_replica": _change(USER, guards.own_service),
    "services/down": _change(USER, guards.own_service),
    "services/logs": _audited(USER, guards.own_service),
    "services/page": _read(),
    "services/plan": _plan("serve.up"),
    "services/replicas_of": _read(USER, guards.own_service),
    "services/up": _run("serve.up", guards.own_service),
    "services/update": _run("serve.update", guards.own_service),
    "services/wait_until_down": _read(USER, guards.own_service),
    "spending/month": _read(),
    "stock/label_gpus": _change(ADMIN),
    "stock/stop_labelling": _change(ADMIN),
    "storage/apply_volume": _change()._replace(needs_member=True),
    "storage/buckets": _read(USER),
    "storage/delete_bucket": _change(),
    "storage/delete_volume": _change(),
    "storage/volumes": _read(USER),
    "timelines/of_cluster": _read(),
    "timelines/of_job": _read(VIEWER, guards.visible_jobs),
    "trials/launch": _run("jobs.launch"),
    "trials/results": _read(VIEWER, guards.visible_jobs),
    "uploads/assemble": _read(USER),
    "uploads/missing": _read(USER),
}
