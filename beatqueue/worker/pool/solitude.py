"""A task that is suspected of killing its worker has its last run alone, so that no other is blamed."""

import time
from collections.abc import Sequence

from beatqueue.worker.pool.seat import Seat, Turn

# Longer than any permit that a child had when it was paused.
SETTLE_SECONDS = 0.1


class Solitude:
    def __init__(self) -> None:
        self._seat: Seat | None = None
        self._asked_at = 0.0

    def arrange(self, seats: Sequence[Seat]) -> None:
        if self._seat not in seats or not (self._seat and self._seat.wants_solitude):
            self._seat = next((seat for seat in seats if seat.wants_solitude), None)
            self._asked_at = time.monotonic()
        others = [seat for seat in seats if seat is not self._seat]
        for seat in others:
            seat.turn = Turn.PAUSED if self._seat else Turn.FREE
        if self._seat is not None:
            has_settled = time.monotonic() > self._asked_at + SETTLE_SECONDS
            is_alone = has_settled and not any(seat.running or seat.coroutines for seat in others)
            self._seat.turn = Turn.ALONE if is_alone else Turn.PAUSED
