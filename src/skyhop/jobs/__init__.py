"""Managed jobs: rows that the controller steps until the work is done and the machines gone.

Its modules are internal. As `skyhop.jobs`, it hands out the SDK's calls on first use.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "ManagedJobStatus",
    "cancel",
    "download_logs",
    "launch",
    "queue",
    "queue_v2",
    "tail_logs",
    "wait",
]

if TYPE_CHECKING:
    from skyhop.sdk.jobs import (
        ManagedJobStatus,
        cancel,
        download_logs,
        launch,
        queue,
        queue_v2,
        tail_logs,
        wait,
    )
else:

    def __getattr__(name: str) -> object:
        if name.startswith("pool_"):
            raise AttributeError(f"Skyhop has no `jobs.{name}`. Run `skyhop jobs pool`.")
        if name not in __all__:
            raise AttributeError(f"module 'skyhop.jobs' has no attribute {name!r}")
        return getattr(importlib.import_module("skyhop.sdk.jobs"), name)
