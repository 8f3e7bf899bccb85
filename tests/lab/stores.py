"""Real object stores on the lab's bridge: SeaweedFS for S3, and Azurite for Azure Blob."""

import base64
import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.lab import hosts
from tests.lab.containers import Daemon
from tests.lab.user import eventually

RCLONE = Path("/opt/skyhop-lab/stores/bin/rclone")
_WEED = RCLONE.with_name("weed")
_AZURITE = Path("/opt/skyhop-lab/azurite/node_modules/.bin/azurite-blob")
# Its sockets go in /tmp, by fixed names. The filer runs apart so as to be told the master's gRPC
# port: without that it is redirected, and its reconnecting can leave both spinning for good.
_SEAWEED = f"""
mount --bind "$0" /mnt; mount -t tmpfs tmp /tmp; cd /mnt
{_WEED} server -ip={hosts.GATEWAY} -dir=/mnt -master.telemetry=false \
  -master.volumeSizeLimitMB=1024 -volume.max=2000 -master.electionTimeout=500ms &
exec {_WEED} filer -ip={hosts.GATEWAY} -master={hosts.GATEWAY}:9333.19333 -s3 -s3.config=s3.json
"""

ADMIN = ("admin", "fake-admin-secret")
READER = ("reader", "fake-reader-secret")
ACCOUNT = "labaccount"
MADE_ACCOUNT = "skyhop07cac328698e32e0d5"
"""What Skyhop calls the one that it makes in the emulator's subscription."""
ACCOUNT_KEY = base64.b64encode(b"fake-account-key").decode()


def obstacle():
    missing = [
        str(path) for path in (RCLONE, _WEED, _AZURITE, Path("/dev/fuse")) if not path.exists()
    ]
    return hosts.obstacle("fusermount3") or (f"the lab needs {missing[0]}" if missing else None)


def install_rclone(host):
    folder = host.home / ".local/bin"
    folder.mkdir(parents=True)
    subprocess.run(["cp", "--reflink=auto", RCLONE, folder], check=True)


class Server(Daemon):
    """Tests look into it with a bare rclone, and so with nothing of Skyhop's."""

    def __init__(self, argv, folder, port, remote):
        hosts.bridge()
        self.url = f"http://{hosts.GATEWAY}:{port}"
        self.environment = {
            f"RCLONE_CONFIG_LAB_{k.upper()}": v for k, v in remote(self.url).items()
        }
        super().__init__(argv, folder / "log")
        eventually(lambda: _listens(port), 150)

    @classmethod
    def serving(cls, tmp_path_factory):
        """For a module's fixture."""
        if missing := obstacle():
            pytest.skip(missing)
        with contextlib.closing(cls(tmp_path_factory.mktemp("store"))) as server:
            yield server

    def rclone(self, *arguments, data=b"", code=0):
        argv = [RCLONE, f"--config={os.devnull}", *arguments]
        done = subprocess.run(
            argv, env=self.environment, input=data, capture_output=True, timeout=150
        )
        assert code in (None, done.returncode), done.stderr
        return done

    def put(self, path, text):
        self.rclone("rcat", f"lab:{path}", data=text.encode())

    def get(self, path):
        return self.rclone("cat", f"lab:{path}").stdout.decode()

    def files(self, path):
        return set(
            self.rclone("lsf", "-R", "--files-only", f"lab:{path}").stdout.decode().splitlines()
        )

    def buckets(self):
        return {name.rstrip("/") for name in self.rclone("lsf", "lab:").stdout.decode().split()}


class Seaweed(Server):
    """It checks signatures. ADMIN may do all, READER only read, and anyone read `public`."""

    def __init__(self, folder):
        def identity(keys, *actions):
            credentials = [{"accessKey": keys[0], "secretKey": keys[1]}]
            return {"name": keys[0], "credentials": credentials, "actions": actions}

        identities = [
            identity(ADMIN, "Admin", "Read", "Write", "List"),
            identity(READER, "Read", "List"),
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))

        def remote(url):
            keys = {"access_key_id": ADMIN[0], "secret_access_key": ADMIN[1]}
            return {"type": "s3", "provider": "SeaweedFS", "endpoint": url, **keys}

        super().__init__(["sh", "-ec", _SEAWEED, folder], folder, 8333, remote)
        self.put("public/notes.txt", "for anyone\n")

    def variables(self, keys=ADMIN):
        """What points a user's S3 at it."""
        return {
            "AWS_ACCESS_KEY_ID": keys[0],
            "AWS_SECRET_ACCESS_KEY": keys[1],
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class Azurite(Server):
    def __init__(self, folder):
        accounts = ";".join(f"{each}:{ACCOUNT_KEY}" for each in (ACCOUNT, MADE_ACCOUNT))
        argv = ["env", f"AZURITE_ACCOUNTS={accounts}", _AZURITE, "--silent"]
        argv += ["--blobHost", hosts.GATEWAY, "--inMemoryPersistence", "--disableTelemetry"]

        def remote(url):
            keys = {"account": ACCOUNT, "key": ACCOUNT_KEY}
            return {"type": "azureblob", "endpoint": f"{url}/{ACCOUNT}", **keys}

        super().__init__([*argv, "--skipApiVersionCheck"], folder, 10000, remote)


def _listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex((hosts.GATEWAY, port))
