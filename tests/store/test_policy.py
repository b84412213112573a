from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from knowlab.core.specs.base import Resources
from knowlab.core.store.policy import (
    Device,
    Person,
    Pool,
    Running,
    Waiting,
    next_run,
    place_in_line,
    run_to_preempt,
    why_waiting,
)
from tests.support.simulation import simulate

ANY = Resources()
GPU, OTHER_GPU = (Device("host", id, "GPU", True, 80, 1) for id in "01")
CPU = Device("host", "cpu", "CPU", False, 64, 4)
PEOPLE = {"a": Person(), "b": Person()}


def on(device, owner, seconds=1000, slots=1):
    return Running(
        f"{owner}{device.id}",
        owner,
        "host",
        device.id,
        device.is_gpu,
        slots,
        device.weight(slots),
        seconds,
    )


def chosen(pool, device=GPU):
    run = next_run(pool, device)
    return run and run.number


def test_who_holds_less_goes_first_and_then_who_has_used_less():
    waiting = [Waiting(1, "a", ANY), Waiting(2, "b", ANY)]
    assert chosen(Pool(PEOPLE, [GPU], [], waiting)) == 1
    assert chosen(Pool(PEOPLE, [GPU, OTHER_GPU], [on(OTHER_GPU, "a")], waiting)) == 2
    assert (
        chosen(
            Pool(
                {"a": Person(recent_gpu_seconds=9), "b": Person(recent_gpu_seconds=5)},
                [GPU],
                [],
                waiting,
            )
        )
        == 2
    )
    assert chosen(Pool({"a": Person(2, None, 9), "b": Person(1, None, 5)}, [GPU], [], waiting)) == 1


def test_priority_orders_ones_own_runs_and_passes_nobody_else():
    waiting = [
        Waiting(1, "a", ANY),
        Waiting(2, "a", ANY, priority=5),
        Waiting(3, "b", ANY, priority=100),
    ]
    assert chosen(Pool(PEOPLE | {"b": Person(recent_gpu_seconds=1)}, [GPU], [], waiting)) == 2


def test_a_quota_holds_even_when_the_pool_is_idle():
    pool = Pool(
        {"a": Person(quota=1)}, [GPU, OTHER_GPU], [on(OTHER_GPU, "a")], [Waiting(1, "a", ANY)]
    )
    assert chosen(pool) is None and why_waiting(pool, "a", ANY)[0] == "quota"


@pytest.mark.parametrize(
    ("needs", "devices", "suited"),
    [
        ({}, [GPU, CPU], [GPU]),
        ({}, [CPU], [CPU]),
        ({"device": "cpu"}, [GPU, CPU], [CPU]),
        ({"device": "gpu"}, [CPU], []),
        ({"device": "gpu", "gpu_memory_gb": 100}, [GPU, CPU], []),
    ],
)
def test_a_run_goes_where_it_fits_or_says_that_it_never_will(needs, devices, suited):
    pool = Pool(PEOPLE, devices, [], [Waiting(1, "a", Resources(**needs))])
    assert [device for device in devices if chosen(pool, device)] == suited
    assert why_waiting(pool, "a", Resources(**needs))[0] == ("starting" if suited else "never_fits")


def test_small_runs_share_a_card_but_do_not_starve_a_large_one():
    shared, small = replace(GPU, slots=4), Resources(gpu_memory_gb=20)
    running = [on(shared, "a")]
    assert chosen(Pool(PEOPLE, [shared], running, [Waiting(1, "a", small)]), shared) == 1
    assert (
        chosen(
            Pool(PEOPLE, [shared], running, [Waiting(1, "a", small), Waiting(2, "b", ANY)]), shared
        )
        is None
    )


def test_a_card_in_outside_use_is_skipped():
    taken = replace(GPU, is_taken=True)
    assert chosen(Pool(PEOPLE, [taken], [], [Waiting(1, "a", ANY)]), taken) is None


def test_a_full_pool_yields_its_youngest_run_after_the_minimum_time():
    pool = Pool(
        PEOPLE,
        [GPU, OTHER_GPU],
        [on(GPU, "a", 900), on(OTHER_GPU, "a", 700)],
        [Waiting(1, "b", ANY)],
    )
    assert [
        run and run.run_id for run in (run_to_preempt(pool, least) for least in (600, 800, 1000))
    ] == ["a1", "a0", None]
    assert run_to_preempt(replace(pool, waiting=[Waiting(1, "a", ANY)]), 0) is None
    assert (
        run_to_preempt(replace(pool, running=[on(GPU, "a"), on(OTHER_GPU, "b", 100)]), 600) is None
    )
    assert run_to_preempt(replace(pool, running=pool.running[:1]), 600) is None


def test_a_single_run_is_placed_among_the_first_of_a_sweep():
    pool, queued = Pool(PEOPLE, [GPU], []), Counter(a=100, b=1)
    assert [
        place_in_line(pool, owner, ahead, True, queued)
        for owner, ahead in (("a", 0), ("b", 0), ("a", 1), ("a", 99))
    ] == [1, 2, 3, 101]


def test_twenty_people_get_equal_shares_of_sixteen_gpus_and_a_newcomer_hardly_waits():
    hours, waits, _ = simulate(24)
    assert np.abs(np.array(hours) / np.mean(hours) - 1).max() < 0.1
    assert len(waits) == 7 and max(waits) < 600 < min(simulate(24, fair=False)[1])
