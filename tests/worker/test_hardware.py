"""GPUs are played by a list of cards here: the driver's own answers have not been tested."""

import secrets

import psutil
import pytest

from tests.support import train, until
from worker import hardware
from worker.hardware import Card, CardLock, visible


@pytest.fixture
def cards(monkeypatch, tmp_path):
    cards = [Card(f"GPU-{letter}{secrets.token_hex(4)}", "Card", 80 * 2**30, 0) for letter in "abc"]
    monkeypatch.setattr(hardware, "read_cards", lambda: cards)
    monkeypatch.setattr(hardware, "LOCK_FOLDER", tmp_path)
    return cards


@pytest.mark.parametrize(
    ("setting", "indices"),
    [(None, [0, 1, 2]), ("", []), ("2, 0", [2, 0]), ("GPU-b", [1]), ("0,-1,1", [0]), ("GPU-", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(cards, setting, indices):
    assert visible(cards, setting) == [cards[index] for index in indices]


def test_two_workers_of_a_host_never_hold_one_card(cards):
    first, second = CardLock(cards[0].uuid), CardLock(cards[0].uuid)
    assert first.acquire() and not second.acquire()
    first.release()
    assert second.acquire()


def test_a_job_sees_only_its_card_and_a_card_in_outside_use_is_skipped(
    embedded, cards, monkeypatch
):
    cards[0] = cards[0]._replace(used_bytes=2**33)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    endless = {"training": {"steps": 20_000}}
    _, waiting, _ = embedded.submit(
        train(resources={"device": "gpu"}, sweep={"seed": [0, 1]}, **endless), train(**endless)
    )

    def jobs():
        return [child for child in psutil.Process().children() if "worker.job" in child.cmdline()]

    with embedded.worker(stop_grace_seconds=0.1):
        until(lambda: len(jobs()) == 2)
        assert sorted(job.environ()["CUDA_VISIBLE_DEVICES"] for job in jobs()) == [
            "",
            cards[2].uuid,
        ]
        assert embedded.run(waiting)["waiting"]["reason"] == "busy"
        assert [
            device["is_taken"] for device in embedded.client.get("/pool")["workers"][0]["devices"]
        ] == [True, False, False]
