"""When workers are submitted, on a real database. `make test-slurm` has the real Slurm."""

import pytest

from knowlab.core.basics.errors import Unavailable
from knowlab.core.store.policy import Device
from knowlab.worker.fleet import Fleet, Shape
from tests.support import train
from tests.support.service import Service

ONE_CARD = Shape(gpus=1, cores=4, memory_gb=32)


class Jobs:
    name = "knowlab-gpu"

    def __init__(self):
        self.queue, self.submitted, self.on_submit = set(), 0, lambda: None

    def unfinished(self):
        return set(self.queue)

    def submit(self):
        self.submitted += 1
        self.on_submit()
        self.queue.add(job := str(self.submitted))
        return job


@pytest.fixture
def lab(postgres, tmp_path):
    with Service.running(home=tmp_path, database_url=postgres.new_database()) as lab:
        yield lab


@pytest.fixture
def jobs():
    return Jobs()


def runs(count, **resources):
    needs = {"device": "gpu"} | resources
    return train(resources=needs, sweep={"seed": list(range(count))})


def card_of(lab, job, memory_gb=80):
    card = Device(f"node-0000.job{job}", "GPU-0", "Card", True, memory_gb, 1)
    lab.offer(card)
    return card


@pytest.mark.parametrize(
    ("shape", "waiting", "expected"),
    [
        (ONE_CARD, runs(3), 3),
        (ONE_CARD, runs(9), 5),
        (ONE_CARD, runs(3, device="auto"), 3),
        (ONE_CARD, runs(3, device="cpu"), 0),
        (Shape(4, 16, 128), runs(5), 2),
        (Shape(1, 4, 32, gpu_memory_gb=40), runs(3, gpu_memory_gb=60), 0),
        (Shape(1, 4, 32, gpu_memory_gb=80, jobs_per_gpu=4), runs(5, gpu_memory_gb=20), 2),
        (Shape(0, 8, 32), runs(3), 0),
        (Shape(0, 8, 32), runs(5, device="cpu", cpu_threads=2), 2),
    ],
)
def test_as_many_are_submitted_as_the_waiting_runs_could_use(lab, jobs, shape, waiting, expected):
    lab.submit(waiting)
    for _ in range(2):
        Fleet(lab.database, jobs, shape, 5).top_up()
        assert jobs.submitted == expected


def test_runs_that_wait_for_a_quota_or_a_parent_get_no_worker(lab, jobs):
    lab.submit(runs(4), by=lab.member("ada", quota=2))
    lab.submit(
        train(name="base", seed=99, resources={"device": "cpu"}),
        {"kind": "checkpoint_eval", "model": {"run": "base"}, "resources": {"device": "gpu"}},
    )
    fleet = Fleet(lab.database, jobs, ONE_CARD, 5)
    fleet.top_up()
    assert lab.claim(card_of(lab, 1))
    fleet.top_up()
    assert jobs.submitted == 2


def test_a_busy_worker_leaves_new_runs_to_a_new_one_if_its_card_would_fit_them(lab, jobs):
    lab.submit(runs(1))
    fleet = Fleet(lab.database, jobs, ONE_CARD, 5)
    fleet.top_up()
    assert lab.claim(card_of(lab, 1, memory_gb=40))
    lab.submit(train(seed=7, resources={"device": "gpu"}), runs(2, gpu_memory_gb=60))
    fleet.top_up()
    assert jobs.submitted == 2


def test_two_copies_do_not_double_up(lab, jobs):
    lab.submit(runs(9))
    first, second = (Fleet(lab.database, jobs, ONE_CARD, 3) for _ in range(2))
    jobs.on_submit = second.top_up
    first.top_up()
    second.top_up()
    assert jobs.submitted == 3


def test_workers_that_die_at_once_are_tried_ever_more_rarely_until_one_works(lab, jobs):
    lab.submit(runs(20))
    times = []
    jobs.on_submit = lambda: times.append(now)
    fleet = Fleet(lab.database, jobs, ONE_CARD, 5, lambda: now)
    for now in range(0, 5700, 60):  # noqa: B007
        jobs.queue.clear()
        fleet.top_up()
    assert times == [0] * 5 + [120, 300, 600, 1140, 2160, 4020]

    now = 6000
    fleet.top_up()
    card = card_of(lab, jobs.submitted)
    lab.finish(lab.claim(card), "lost")
    fleet.top_up()
    assert len(jobs.queue) == 1
    lab.finish(lab.claim(card))
    fleet.top_up()
    assert len(jobs.queue) == 5


def test_a_refusal_by_slurm_is_not_repeated_at_once(lab, jobs):
    def refuse():
        raise Unavailable("sbatch failed: QOSMaxSubmitJobPerUserLimit")

    lab.submit(runs(5))
    jobs.on_submit = refuse
    fleet = Fleet(lab.database, jobs, ONE_CARD, 5, lambda: 0)
    with pytest.raises(Unavailable):
        fleet.top_up()
    fleet.top_up()
    assert jobs.submitted == 1
