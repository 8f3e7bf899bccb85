import os

import pytest

from tests.lab.worlds import World


class Ssh(World):
    infra = "ssh"
    marks = (pytest.mark.ssh,)
    calls = ("skyhop.transport.ssh:SshTransport.run",)
    lends_hosts = True
    samples = 2
    lost_reply = "skyhop.base.errors:UnreachableError"

    def __init__(self, request):
        super().__init__(request)
        self.hosts = request.getfixturevalue("pool")(5)

    def nodes(self, cluster):
        claims = (path for host in self.hosts for path in host.home.glob(".skyhop-node/claim-*"))
        return ["RUNNING" for path in claims if cluster in os.readlink(path).split()]

    def remains(self, cluster):
        pattern = f".skyhop-node/nodes/{cluster}-{'?' * 10}-*"
        return [*self.nodes(cluster), *(p for host in self.hosts for p in host.home.glob(pattern))]
