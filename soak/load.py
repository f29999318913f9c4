"""The sender, as a process of its own so that its memory is judged too. It ends on TERM."""

import gc
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from random import Random
from threading import Event as Flag

from celery import chord
from kombu.exceptions import OperationalError
from redis import RedisError

from beatqueue import Queues
from chaos.ledger import Event, record
from soak import app as tasks
from soak.app import app

LONGEST_DELAY_SECONDS = 10
# Keys move on, so that whatever is kept for each key shows as growth.
SENDS_PER_KEY = 50
# Celery's result backend leaves each dropped socket to the collector, which would be long in coming.
SENDS_PER_COLLECTION = 1000

type Send = Callable[[int], object]


def mix(chance: Random, queues: Queues) -> list[tuple[float, bool, Send]]:
    """Each kind's weight, whether its number must reach the ledger, and how to send it."""

    def delayed(number: int) -> object:
        return tasks.checked.apply_async((number,), countdown=chance.uniform(1, LONGEST_DELAY_SECONDS))

    def revoked(_: int) -> None:
        tasks.tick.apply_async(countdown=2).revoke()

    def inspected(_: int) -> None:
        question = chance.choice(("ping", "active", "reserved", "scheduled", "stats"))
        getattr(app.control.inspect(limit=2), question)()
        queues.depths()

    return [
        (25, True, lambda n: tasks.plain.apply_async((n,), task_id=str(n), priority=chance.choice((0, 5)))),
        (10, True, tasks.checked.delay),
        (8, True, tasks.awaited.delay),
        (6, True, delayed),
        (3, True, tasks.retried.delay),
        (28, True, tasks.failing.delay),
        (6, True, lambda n: tasks.limited.delay(n, n // SENDS_PER_KEY)),
        (2, True, lambda n: chord([tasks.tick.si() for _ in range(3)])(tasks.gather.s(n))),
        (6, False, lambda n: tasks.unique.apply_async((n // SENDS_PER_KEY,), countdown=1)),
        (4, False, lambda n: tasks.debounced.delay(n // SENDS_PER_KEY)),
        (1, False, revoked),
        (1, False, inspected),
    ]


def main() -> None:
    stopping, chance, started = Flag(), Random(app.conf.soak_seed), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    kinds = mix(chance, Queues(app))
    weights = [weight for weight, *_ in kinds]
    for number in count():
        if stopping.wait(started + number / app.conf.soak_rate - time.monotonic()):
            return
        if number % SENDS_PER_COLLECTION == 0:
            gc.collect()
        _, is_owed, send = chance.choices(kinds, weights)[0]
        # A send that raised may or may not have landed, so nothing is owed for it.
        with suppress(OperationalError, RedisError):
            send(number)
            if is_owed:
                record(app.conf.soak_ledger, number, 0, Event.STARTED)


if __name__ == "__main__":
    main()
