"""Each module here sets one infrastructure up for a test's user, as a subclass of `World`.

That enters it in the contract suite and the crash sweep.
"""

import importlib
import pkgutil

import pytest


class World:
    infra = ""
    """As `--infra` takes it."""
    marks = ()
    flags = ("--cpus", "1+")
    """What else a launch there needs."""
    calls = ()
    """`module:Class.method` of what makes one call to the cloud."""
    lost_reply = "skyhop.providers.errors:Transient"
    """What those raise when a reply is lost."""
    can_stop = False
    lends_hosts = False
    """Its hosts outlast a cluster, so `down` has the agent's files to remove."""
    size = 2
    """How many nodes the sweep launches."""
    samples = 2
    """How many crash points each sweep tries, short of `--full`."""

    def __init__(self, request):
        """It has room for five nodes."""
        self.user = request.getfixturevalue("user")

    def nodes(self, cluster):
        """RUNNING, STOPPED or another word for each node, by the infrastructure's own account."""
        raise NotImplementedError

    def remains(self, cluster):
        """All that is there for the cluster, of any kind."""
        return self.nodes(cluster)

    def launch(self, *arguments, name="box"):
        return "launch", "-y", "-c", name, "--infra", self.infra, *self.flags, *arguments


def every(wanted=lambda world: True):
    """As parameters for the fixture `world`."""
    params = []
    for module in pkgutil.iter_modules(__path__):
        defined = vars(importlib.import_module(f"{__name__}.{module.name}")).values()
        params += [
            pytest.param(each, marks=each.marks, id=each.__name__.lower())
            for each in defined
            if isinstance(each, type) and issubclass(each, World) and each.infra
            if each.__module__.endswith(f".{module.name}") and wanted(each)
        ]
    return params


def sampled(params, mark):
    """Puts that mark on each but the sandbox."""
    return [
        each
        if each.id == "sandbox"
        else pytest.param(*each.values, id=each.id, marks=[*each.marks, mark])
        for each in params
    ]
