"""What SkyPilot's SDK has and Skyhop's lacks, each with the nearest thing to it."""

from skyhop.base.errors import NotSupportedError

INSTEAD = {
    "api_server_logs": "Run `skyhop api logs --server-logs`.",
    "api_start": "Calls need no server. For a team's, run `skyhop api start`.",
    "api_stop": "Calls need no server. For a team's, run `skyhop api stop`.",
    "backend": "Leave it out: the task's resources say where it runs.",
    "batch": "Give `jobs.launch` a pool and `num_jobs`, or a task with a `matrix`.",
    "blocked_resources": "Name the places that it may use, in a set of Resources.",
    "clone_disk_from": "Keep the data in a bucket, or make an image and give it as `image_id`.",
    "create_debug_dump": "Run `skyhop debug-dump`.",
    "download_debug_dump": "Run `skyhop debug-dump`.",
    "tail_offset": "Use `tail`, or `download_logs`.",
} | {
    name: f"That cloud can only be planned over, with Resources(infra={name.lower()!r})."
    for name in ("Hyperbolic", "Mithril", "PrimeIntellect", "Seeweb", "Shadeform", "Verda", "Yotta")
}


def refuse(**arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise NotSupportedError(f"Skyhop has no `{name}`.", INSTEAD[name])
