from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knowlab.core.store.policy import (
    Device,
    Needs,
    Person,
    Pool,
    Running,
    Terms,
    Waiting,
    assign,
    next_run,
    place_in_line,
    run_to_preempt,
    why_waiting,
)
from tests.support.simulation import simulate

ANY = Needs()
GPU, OTHER_GPU = (Device("host", id, "GPU", True, 80, 1) for id in "01")
CPU = Device("host", "cpu", "CPU", False, 64, 4)
LARGE_CPU = Device("large host", "cpu", "CPU", False, 512, 4)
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


def reason(pool, owner, needs):
    return why_waiting(pool, owner, needs, is_next=True)[0]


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
    assert chosen(pool) is None and reason(pool, "a", ANY) == "quota"


@pytest.mark.parametrize(
    ("needs", "devices", "suited"),
    [
        ({}, [GPU, CPU], [GPU]),
        ({}, [CPU], [CPU]),
        ({"device": "cpu"}, [GPU, CPU], [CPU]),
        ({"device": "gpu"}, [CPU], []),
        ({"device": "gpu", "gpu_memory_gb": 100}, [GPU, CPU], []),
        ({"memory_gb": 65}, [CPU], []),
        ({"memory_gb": 65}, [CPU, LARGE_CPU], [LARGE_CPU]),
        ({"memory_gb": 1000}, [GPU, CPU], [GPU]),
    ],
)
def test_a_run_goes_where_it_fits_or_says_that_it_never_will(needs, devices, suited):
    pool = Pool(PEOPLE, devices, [], [Waiting(1, "a", Needs(**needs))])
    assert [device for device in devices if chosen(pool, device)] == suited
    assert reason(pool, "a", Needs(**needs)) == ("starting" if suited else "never_fits")


def test_small_runs_share_a_card_but_do_not_starve_a_large_one():
    shared, small = replace(GPU, slots=4), Needs(gpu_memory_gb=20)
    running = [on(shared, "a")]
    assert chosen(Pool(PEOPLE, [shared], running, [Waiting(1, "a", small)]), shared) == 1
    assert (
        chosen(
            Pool(PEOPLE, [shared], running, [Waiting(1, "a", small), Waiting(2, "b", ANY)]), shared
        )
        is None
    )


@pytest.mark.parametrize(("slots", "gigabytes"), [(1, 1e-8), (4, 5e-324), (4, 20)])
def test_a_run_that_asks_for_next_to_nothing_takes_a_slot_and_pays_for_it(slots, gigabytes):
    card = replace(GPU, slots=slots)
    waiting = [Waiting(number, "a", Needs(gpu_memory_gb=gigabytes)) for number in range(50)]
    started = assign(Pool(PEOPLE, [card], [], waiting), [card])
    assert [Running.assigned(*each).weight for each in started] == [1 / slots] * slots


def test_runs_share_a_cpu_only_if_its_memory_holds_them_all():
    waiting = [Waiting(number, "a", Needs(cpu_threads=1, memory_gb=30)) for number in range(4)]
    assert len(list(assign(Pool(PEOPLE, [CPU], [], waiting), [CPU]))) == 2


def test_a_small_run_says_that_it_is_behind_a_large_one():
    small = Needs(cpu_threads=1)
    pool = Pool(PEOPLE, [CPU], [on(CPU, "a")], [Waiting(1, "b", ANY), Waiting(2, "a", small)])
    assert chosen(pool, CPU) is None and reason(pool, "b", ANY) == "busy"
    assert why_waiting(pool, "a", small, is_next=True) == (
        "behind",
        "It is behind a larger run of b, which waits for room on host",
    )


def test_a_run_takes_a_cpu_when_no_gpu_worker_has_its_kind():
    terms = {"host": Terms(frozenset({"common"})), "large host": Terms(frozenset({"rare"}))}
    pool = Pool(PEOPLE, [GPU, LARGE_CPU], [], [Waiting(1, "a", Needs("rare"))], terms)
    assert [device for _, device in assign(pool, pool.devices)] == [LARGE_CPU]
    assert [
        why_waiting(pool, "a", needs, is_next=True)[1]
        for needs in (Needs("rare", "gpu"), Needs("unknown"))
    ] == ["No worker has a GPU and the kind rare", "No worker has the kind unknown"]


def test_nothing_steps_aside_for_a_run_that_could_not_be_sent_or_before_it_has_started():
    pool = Pool(PEOPLE, [GPU], [on(GPU, "a")], [Waiting(1, "b", ANY)])
    assert run_to_preempt(pool, 0)
    assert not run_to_preempt(replace(pool, terms={"host": Terms(is_reachable=False)}), 0)
    assert not run_to_preempt(replace(pool, running=[on(GPU, "a")._replace(has_started=False)]), 0)


NEEDS = st.builds(
    Needs,
    device=st.sampled_from(["auto", "gpu", "cpu"]),
    gpu_memory_gb=st.sampled_from([None, 10, 50]),
    cpu_threads=st.sampled_from([None, 1, 3]),
)


@given(
    st.lists(st.tuples(st.sampled_from("abc"), NEEDS, st.integers(0, 1)), max_size=25),
    st.sampled_from([None, 1, 3]),
)
def test_a_pass_makes_the_choices_of_one_run_at_a_time_and_the_reasons_agree(runs, quota):
    devices = [replace(GPU, slots=4), CPU, replace(OTHER_GPU, memory_gb=40, slots=2)]
    people = {"a": Person(quota=quota), "b": Person(share=2), "c": Person(recent_gpu_seconds=5)}
    pool = Pool(people, devices, [], [Waiting(number, *run) for number, run in enumerate(runs)])
    for run, device in list(assign(pool, devices)):
        assert next_run(pool, device) == run and reason(pool, run.owner, run.needs) == "starting"
        pool = replace(
            pool,
            running=[*pool.running, Running.assigned(run, device)],
            waiting=[other for other in pool.waiting if other != run],
        )
    assert not any(next_run(pool, device) for device in devices)
    assert "starting" not in {reason(pool, run.owner, run.needs) for run in pool.waiting}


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
