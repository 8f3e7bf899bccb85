import functools
import http.server
import os
import threading
import time

import pytest

from skyhop.base.errors import InputError
from skyhop.catalog.offers import Offer, Place
from skyhop.catalog.reader import read_offers

HEADER = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region\n"
CLEAN = HEADER + "g1,A10,0.5,6,55,1.25,0.00,north\ng1,A10,0.5,6,55,,0.5,south\n"
OFFER = Offer(
    instance_type="g1",
    accelerator="A10",
    accelerator_count=0.5,
    vcpus=6,
    memory_gb=55,
    places=(Place("north", None, 1.25, None), Place("south", None, None, 0.5)),
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        f"Prices, May\n\n{CLEAN},,,,,,,\n\n".encode(),
        CLEAN.replace(",", ", ").replace("1.25", "$1.25").lower().replace("a10", "A10").encode(),
        CLEAN.replace("Region", "Region,Generation").replace("th\n", "th,V1,V2\n").encode(),
        (CLEAN + "g1,A10,0.5,6,55,9,,north\n").encode(),
    ],
    ids=["clean", "windows", "tabs", "semicolons", "title", "typed", "ragged", "repeated"],
)
def test_a_catalog_reads_the_same_however_it_was_saved(user, content):
    assert read_offers(user.write("vms.csv", content)) == [OFFER]


@pytest.mark.parametrize("info", ["{'SizeInMiB': 512}", "{\u2018SizeInMiB\u2019:\xa0512}"])
def test_a_gpus_memory_survives_an_editors_quotes_and_spaces(user, info):
    path = user.write("vms.csv", f"GpuInfo,{HEADER}{info},g1,A10,1,6,55,1,,north\n")
    assert read_offers(path)[0].accelerator_memory_gb == 0.5


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN.replace("1.25", "cheap"), "vms.csv:2: Price is 'cheap'"),
        (CLEAN.replace("1.25", "-1"), "vms.csv:2: Price is '-1'"),
        (CLEAN.replace("1.25", "1,25"), "vms.csv:2: the row has 9 cells under 8 headings"),
        (CLEAN.replace(",", ";").replace("1.25", "1,250"), "Price is '1,250'"),
        (CLEAN[:-12], "vms.csv:3: the row has"),
        ("<html>Not found</html>", "has no header"),
    ],
)
def test_a_bad_catalog_names_the_line(user, content, words):
    with pytest.raises(InputError, match=words):
        read_offers(user.write("vms.csv", content))


def cheapest(user, *flags):
    plan = user.json("plan", "--infra", "lambda", "--gpus", "A10:0.5", *flags)
    return plan["candidates"][0]["compute_per_hour"]


def test_the_index_follows_an_edit_and_survives_damage(user):
    path = user.catalogs / "lambda/vms.csv"
    path.parent.mkdir()
    path.write_text(CLEAN)
    assert cheapest(user) == 1.25
    path.write_text(CLEAN.replace("1.25", "1.75"))
    assert cheapest(user) == 1.75
    (index,) = user.state.glob("cache/catalogs/*")
    index.write_bytes(index.read_bytes()[:40])
    assert cheapest(user) == 1.75


@pytest.fixture
def mirror(user):
    """The path of the one file that a stand-in for the public catalog serves."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=user.catalogs)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        del user.environment["SKYHOP_CATALOG_DIR"]
        url = f"http://127.0.0.1:{server.server_port}"
        (user.state / "config.yaml").write_text(f"catalog: {{url: '{url}'}}")
        (user.catalogs / "lambda").mkdir()
        yield user.catalogs / "lambda/vms.csv"
        server.shutdown()


def test_a_download_is_renewed_when_old_and_kept_when_that_fails(user, mirror):
    def age(days):
        for path in user.state.glob("catalogs/lambda/*"):
            os.utime(path, (time.time() - days * 86400,) * 2)

    mirror.write_text(CLEAN)
    assert cheapest(user) == 1.25
    mirror.write_text(CLEAN.replace("1.25", "2.5"))
    assert cheapest(user) == 1.25
    age(2)
    assert cheapest(user) == 2.5

    for broken in (CLEAN[:-12], HEADER, None):
        mirror.unlink() if broken is None else mirror.write_text(broken)
        age(3)
        done = user("plan", "--infra", "lambda", "--gpus", "A10:0.5")
        assert "Using the copy from 3d ago" in done.err
        assert "$2.50" in done.out and "Age of the catalogs: 3d (lambda)" in done.out
    assert user.json("catalog", "refresh", "lambda", code=1)[0]["status"] == "FAILED"
    assert not list(user.state.glob("catalogs/*/*.partial"))


def test_skypilots_copy_is_used_as_it_is_until_a_refresh(user, mirror):
    theirs = user.home / ".sky/catalogs/v8/lambda/vms.csv"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(CLEAN)
    os.utime(theirs, (1e9, 1e9))
    mirror.write_text(CLEAN.replace("1.25", "2.5"))
    assert cheapest(user) == 1.25
    user("catalog", "refresh", "lambda")
    assert (cheapest(user), theirs.read_text()) == (2.5, CLEAN)
