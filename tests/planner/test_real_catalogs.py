import csv

import pytest


@pytest.fixture(scope="module")
def index_home(tmp_path_factory):
    return tmp_path_factory.mktemp("index")


@pytest.fixture
def real(user, shared_data, index_home):
    user.environment |= {
        "SKYHOP_CATALOG_DIR": str(shared_data / "catalog"),
        "SKYHOP_HOME": str(index_home),
    }
    return user


def rows(shared_data, word):
    """Those that have that word anywhere, which spares the parsing of the rest."""
    for path in (shared_data / "catalog").glob("*/vms.csv"):
        with path.open(newline="") as file:
            lines = [next(file), *(line for line in file if word in line)]
        yield from ({**row, "cloud": path.parent.name} for row in csv.DictReader(lines))


@pytest.mark.parametrize(
    ("gpu", "count", "spot"), [("A100", 8, False), ("H100", 1, False), ("T4", 1, True)]
)
def test_the_plan_holds_exactly_the_matching_rows(real, shared_data, gpu, count, spot):
    column = "SpotPrice" if spot else "Price"
    expected = sorted(
        (float(row[column]), row["cloud"], row["Region"], row["InstanceType"])
        for row in rows(shared_data, gpu)
        if row["cloud"] != "gcp"
        and (row["AcceleratorName"], float(row["AcceleratorCount"] or 0)) == (gpu, count)
        and float(row[column] or 0)
    )
    # Vast sells by country, at the lowest of its prices there.
    by_country = {
        (region.split(", ")[1], kind): price
        for price, cloud, region, kind in reversed(expected)
        if cloud == "vast"
    }
    expected = [each for each in expected if each[1] != "vast"]
    expected = sorted(expected + [(price, "vast", *key) for key, price in by_country.items()])
    flags = ["--gpus", f"{gpu}:{count}", *["--use-spot"] * spot]
    candidates = real.json("plan", "--all-clouds", *flags)["candidates"]
    found = [
        (c["compute_per_hour"], c["cloud"], c["region"], c["instance_type"]) for c in candidates
    ]
    assert expected and sorted(each for each in found if each[1] != "gcp") == expected
    totals = [each["total_per_hour"] for each in candidates]
    assert totals == sorted(totals)


@pytest.mark.parametrize(
    ("gpus", "host"),
    [("A100:8", "a2-highgpu-8g"), ("L4:4", "g2-standard-48"), ("T4:1", "n1-highmem-8")],
)
def test_gcp_adds_the_gpu_to_a_host_that_can_carry_it(real, shared_data, gpus, host):
    name, count = gpus.split(":")
    parts = [
        float(row["Price"])
        for row in rows(shared_data, "us-central1-a")
        if row.get("AvailabilityZone") == "us-central1-a"
        and (
            row["InstanceType"] == host
            or (row["AcceleratorName"], row["AcceleratorCount"]) == (name, count)
        )
    ]
    candidates = real.json("plan", "--infra", "gcp/*/us-central1-a", "--gpus", gpus)["candidates"]
    prices = {each["instance_type"]: each["compute_per_hour"] for each in candidates}
    assert len(parts) == 2 and prices[host] == pytest.approx(sum(parts))
    assert {kind[:2] for kind in prices} == {host[:2]}


def test_nothing_is_free_and_every_cloud_is_ranked(real):
    candidates = real.json("plan", "--all-clouds", "--cpus", "1+")["candidates"]
    assert len(candidates) > 100_000 and len({each["cloud"] for each in candidates}) == 13
    assert min(each["compute_per_hour"] for each in candidates) > 0


def test_an_aws_zone_name_finds_its_id(real):
    candidates = real.json("plan", "--infra", "aws/*/eu-west-2a")["candidates"]
    assert {each["zone"] for each in candidates} == {"euw2-az2"}


def test_a_discount_changes_the_winner(real):
    def winner(*flags):
        return real.json("plan", "--all-clouds", "--gpus", "H100:8", *flags)["candidates"][0][
            "cloud"
        ]

    assert winner() != "aws" == winner("--config", "aws.discount=95%")


def test_gpus_list_and_its_older_name(real):
    listed = real.json("gpus", "list", "a10", "--infra", "azure")
    assert {each["name"] for each in listed} == {"A10"}
    assert 0.167 in {each["count"] for each in listed}
    assert real.json("show-gpus", "a10", "--cloud", "azure") == listed
    assert "RTX4090" in real("gpus", "list").out
    assert "Did you mean 'H100'?" in real("gpus", "list", "H1O0", code=1).err
