"""A busy lab on 16 GPUs, through the real policy functions."""

from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

import numpy as np

from knowlab.core.store import policy
from knowlab.core.store.policy import Device, Needs, Person, Pool, Running, Waiting

HOUR = 3600
MIN_RUN_SECONDS = 600
TICK_SECONDS = 120
GPUS = [Device("host", str(number), "GPU", True, 80, 1) for number in range(16)]
NEEDS = Needs()


@dataclass
class Job:
    number: int
    owner: str
    submitted: float
    left: float


def simulate(hours, *, fair=True, people=20, seed=0):
    """Everyone queues a sweep at once, with runs of 10 minutes to 4 hours. Each 3 hours a newcomer
    submits one run. Gives each person's GPU hours, the newcomers' waits, and the preemptions."""
    random, numbers = np.random.default_rng(seed), count()
    queues = {f"person {index}": deque() for index in range(people)}
    for length, (owner, own) in zip(
        np.geomspace(600, 4 * HOUR, people), queues.items(), strict=True
    ):
        own += [
            Job(next(numbers), owner, 0, length * random.uniform(0.5, 1.5))
            for _ in range(int(1.3 * hours * HOUR / length))
        ]
    recent, used, waits, running, preemptions = Counter(), Counter(), [], {}, 0

    def pool_at(time):
        active = [
            Running(device, job.owner, "host", device, True, 1, 1, time - since)
            for device, (job, since) in running.items()
        ]
        firsts = [Waiting(own[0].number, owner, NEEDS) for owner, own in queues.items() if own]
        return Pool(
            {owner: Person(recent_gpu_seconds=recent[owner]) for owner in queues},
            GPUS,
            active,
            firsts,
        )

    def stop(device, time):
        job, since = running.pop(device)
        recent[job.owner] += time - since
        return job

    def fill(time):
        for device in (device for device in GPUS if device.id not in running):
            pool = pool_at(time)
            if chosen := policy.next_run(pool, device) if fair else min(pool.waiting, default=None):
                job = queues[chosen.owner].popleft()
                running[device.id] = job, time
                if job.submitted:
                    waits.append(time - job.submitted)

    for time in range(0, 10 * hours * HOUR, TICK_SECONDS):
        is_measuring = time < hours * HOUR
        if not is_measuring and len(waits) >= len(queues) - people:
            break
        if is_measuring and time and time % (3 * HOUR) == 0:
            queues[f"newcomer {time}"] = deque(
                [Job(next(numbers), f"newcomer {time}", time - TICK_SECONDS / 2, 600)]
            )
        fill(time)
        if fair and (victim := policy.run_to_preempt(pool_at(time), MIN_RUN_SECONDS)):
            queues[victim.owner].appendleft(stop(victim.device, time))
            preemptions += 1
            fill(time)
        for device, (job, _) in list(running.items()):
            job.left -= TICK_SECONDS
            used[job.owner] += is_measuring * TICK_SECONDS / HOUR
            if job.left <= 0:
                stop(device, time + TICK_SECONDS)
        for owner in recent:
            recent[owner] = policy.decayed(recent[owner], TICK_SECONDS)
    return [used[f"person {index}"] for index in range(people)], waits, preemptions
