"""Short of `--full`, only a seeded few of the tests that share a `sampled` mark are run.

`sampled(2)` keeps two of them all, and `sampled(1, per="world")` one for each world.
`sampled(1, across="world")` keeps every case of every test, each on one of its worlds. The mark may
be on a function, on a module, or held in a variable and put on several functions.
"""

import collections
import hashlib


def left_out(items, seed):
    groups = collections.defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            groups[id(mark), mark.args[0], _kind(item, **mark.kwargs)].append(item)

    def lot(item):
        """By name, so that adding a test changes little of the sample."""
        return hashlib.sha256(f"{seed} {item.path.name} {item.name}".encode()).digest()

    return {
        item for (_, count, _), group in groups.items() for item in sorted(group, key=lot)[count:]
    }


def _kind(item, per=None, across=None):
    """What it has in common with the tests that may run in its place."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if across:
        return item.function, repr([each for each in params.items() if each[0] != across])
    return per and repr(params[per])
