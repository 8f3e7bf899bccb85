"""A program that was written against a release keeps working."""

from pathlib import Path

import pytest

from tests.released import surface

RELEASES = sorted(Path(__file__).parent.glob(f"*/{surface.FILE}"))


@pytest.mark.parametrize("recorded", RELEASES, ids=lambda path: path.parent.name)
def test_all_that_a_release_offered_is_still_there(recorded):
    assert list(surface.breaks(surface.read(recorded), surface.current())) == []


def test_a_loss_or_a_new_demand_is_a_break_and_an_addition_is_none():
    released = surface.read(RELEASES[0])
    launch = released["skyhop.launch"]

    def breaks(facts):
        return list(surface.breaks(released, released | {"skyhop.launch": facts, "new": {"x"}}))

    assert breaks(launch | {"novelty"}) == breaks(launch - {"needs:task"}) == []
    assert breaks(launch - {"1:cluster_name"}) == ["skyhop.launch lost 1:cluster_name"]
    assert breaks(launch | {"needs:down"}) == ["skyhop.launch now needs:down"]
