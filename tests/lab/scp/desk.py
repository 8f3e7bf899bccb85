"""Runs commands in the test's own process, each with a fresh broker as a new process would have."""

import json
import re

import pytest

from skyhop.client.clusters import bills, ending, launching, standing
from skyhop.client.opening import open_broker
from skyhop.clusters.launch import LaunchOptions
from tests.lab.scp import account
from tests.lab.scp.v1 import V1
from tests.lab.scp.v2 import V2

either_api = pytest.mark.sampled(1, across="cloud")
only_v1 = pytest.mark.parametrize("cloud", [V1], indirect=True, ids=["v1"])
only_v2 = pytest.mark.parametrize("cloud", [V2], indirect=True, ids=["v2"])


class Desk:
    def __init__(self, cloud, user, read):
        self.cloud, self.user, self._read = cloud, user, read
        self.configure()

    def __getattr__(self, operation):
        (module,) = (m for m in (bills, ending, launching, standing) if operation in vars(m))

        def run(*arguments, **options):
            with open_broker() as broker:
                return getattr(module, operation)(broker, *arguments, **options)

        return run

    def configure(self, **settings):
        usual = {"timeout": 600, "poll_interval": 5, "settle_time": 30}
        account.configure(self.user, self.cloud, **usual | settings)

    def task(self, nodes=1, **resources):
        """By default it may go to the first region alone."""
        resources = {"infra": f"scp/{self.cloud.regions[0]}", "cpus": "1+"} | resources
        return self._read(json.dumps({"num_nodes": nodes, "resources": resources}))

    def launch(self, name="box", nodes=1, resize=False, **resources):
        with open_broker() as broker:
            launching.launch(
                broker, self.task(nodes, **resources), name, LaunchOptions(resize=resize)
            )

    def seen(self, name="box"):
        (view,) = self.status([name], refresh=True)
        return view

    def servers(self, name="box"):
        return account.servers_of(self.cloud, name)

    def open_ports(self, name="box"):
        return [self.cloud.machines.passing(server) for server in self.servers(name)]

    def findings(self, **flags):
        return [(each.cluster, each.status) for each in self.gc(**flags)]

    def lose_database(self):
        for path in self.user.state.glob("state.db*"):
            path.unlink()

    def script(self, pattern, *replies):
        """The next calls that match `METHOD path` get these, and later ones the usual answer.

        A reply that can be called is given the request and the usual `answer`.
        """
        left, earlier = list(replies), self.cloud.intercept

        def intercept(request, answer):
            if not (left and re.search(pattern, f"{request.method} {request.path}")):
                return earlier(request, answer)
            reply = left.pop(0)
            return reply(request, answer) if callable(reply) else reply

        self.cloud.intercept = intercept
        return left

    def changes(self, verb):
        """The kinds that were made or deleted, in order, with each run counted once."""
        kinds = [kind for done, kind, _ in self.cloud.history if done == verb]
        return [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]
