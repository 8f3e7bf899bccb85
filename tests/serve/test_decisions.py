"""The pure parts: how many replicas, and which of them serve."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyhop.balancer.values import Load
from skyhop.serve import scaling
from skyhop.serve.records import Replica, ReplicaStatus, UpdateMode
from skyhop.serve.rollout import hand_over
from skyhop.spec.service import ReplicaPolicy

RATES = {"A100:8": 40, "l4": 5}


def load(rate=0, mean=0, held=0, in_flight=0):
    return Load(
        requests_per_second=rate,
        mean_in_flight=mean,
        in_flight={1: in_flight},
        held=held,
        failing={},
        requests=0,
    )


@pytest.mark.parametrize(
    ("rate", "concurrency", "seen", "present", "expected"),
    [
        (2.5, None, load(), [], 0),
        (2.5, None, load(held=1), [], 1),
        (2.5, None, load(in_flight=1), [""], 1),
        (2.5, None, load(5), [""], 2),
        (2.5, None, load(5.1), [""] * 9, 3),
        (0.1, None, load(0.3), [], 3),
        (2.5, None, load(1e6), [], 10),
        (None, 4, load(0.1, 9), [], 3),
        (1, 4, load(5, 9), [], 5),
        (RATES, None, load(40), ["L4:1", "A100:8"], 1),
        (RATES, None, load(56), ["L4:1", "A100:8"], 5),
    ],
)
def test_the_need_follows_the_load(rate, concurrency, seen, present, expected):
    policy = ReplicaPolicy(0, 10, rate, concurrency)
    assert scaling.needed(policy, seen, present) == expected


def test_the_target_moves_only_after_its_delay_but_leaves_zero_at_once():
    policy = ReplicaPolicy(0, 9, 1, upscale_delay_seconds=10, downscale_delay_seconds=30)
    scaler, target = scaling.Scaler(), 0
    story = [(0, 4, 1), (9, 4, 1), (10, 5, 5), (11, 7, 5), (15, 5, 5), (16, 7, 5), (25, 7, 5)]
    story += [(26, 6, 6), (27, 0, 6), (56, 0, 6), (57, 0, 0)]
    for now, need, expected in story:
        assert (target := scaler.target(policy, target, need, now)) == expected, now
    assert scaler.target(ReplicaPolicy(2, 2), 9, 9, 58) == 2


def fleet(first_id):
    states = st.tuples(st.sampled_from(["READY", "STARTING", "NOT_READY"]), st.booleans())
    return st.lists(states, max_size=5).map(
        lambda drawn: [
            Replica(id=n, job_id=first_id, launched_at=0, status=ReplicaStatus(s), is_admitted=a)
            for n, (s, a) in enumerate(drawn, first_id)
        ]
    )


@given(fleet(100), fleet(0), st.integers(0, 5), st.sampled_from(UpdateMode))
def test_an_update_never_costs_capacity_or_sends_to_the_unready(new, old, target, mode):
    for each in new:
        each.is_admitted = False
    admitted, replaced = hand_over(new, old, target, mode)
    before = [each for each in old if each.is_ready and each.is_admitted]
    kept = [each for each in before if each not in replaced]
    assert all(each.is_ready and each in new for each in admitted)
    assert len(admitted) + len(kept) >= min(target, len(before))
    assert not (mode is UpdateMode.BLUE_GREEN and admitted and kept)
    if sum(each.is_ready for each in new) >= target:
        assert len(replaced) == len(old)
    if not kept:
        assert admitted == [each for each in new if each.is_ready]
