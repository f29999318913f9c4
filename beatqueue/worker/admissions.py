"""Asks the server whether a task's concurrency and rate limits let it start."""

import time
from datetime import UTC, datetime
from typing import Any

from celery.worker import state

from beatqueue.broker import limits
from beatqueue.broker.keys import NOTICES
from beatqueue.broker.leases import lane_of
from beatqueue.broker.limits import LIMITS_HEADER, Admission
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.dispatcher import Dispatcher
from beatqueue.worker.outcomes import Outcomes

# For this long after a limit was found full, its tasks are checked as they arrive.
SCREEN_SECONDS = 1.0
MAX_FULL_LIMITS = 1000


class Admissions:
    def __init__(self, outcomes: Outcomes, dispatcher: Dispatcher) -> None:
        self.limited_queues: list[str] = []
        self._outcomes = outcomes
        self._dispatcher = dispatcher
        self._full_at: dict[str, float] = {}

    def on_arrival(self, delivery: Delivery, fields: dict[str, Any]) -> bool:
        """Note its limits. Return False if it has gone to wait, before Celery spends anything on it."""
        header, lane = fields.get(LIMITS_HEADER), lane_of(delivery.token)
        keyed = limits.limits_of(header) if header else []
        is_limited = lane.queue in self.limited_queues and lane.suffix != NOTICES
        delivery.limits = [*keyed, limits.queue_limit(lane.queue)] if is_limited else keyed
        delivery.must_ask = bool(delivery.limits)
        since = time.monotonic() - SCREEN_SECONDS
        if delivery.stamp.turn or fields["id"] in state.revoked:
            return True
        if not any(self._full_at.get(limit.name, 0) > since for limit in keyed):
            return True
        return self._ask(delivery, str(fields["id"]), takes=False) in (Admission.FREE, Admission.GATED)

    def ask_for_free_slots(self) -> None:
        dispatcher = self._dispatcher
        while delivery := dispatcher.next_to_ask():
            request = delivery.request
            if request.id in state.revoked or (request.expires and request.expires < datetime.now(UTC)):
                # Celery will end it without running it, which must not use up a rate.
                delivery.must_ask = False
                continue
            admission = self._ask(delivery, str(request.id), takes=True)
            if admission is Admission.STARTED:
                delivery.must_ask = False
                continue
            with dispatcher.lock:
                leaving = self._of_same_queue(delivery) if admission is Admission.GATED else [delivery]
                for item in leaving:
                    dispatcher.waiting.remove(item)
            if admission is Admission.GATED:
                self._outcomes.hand_back(leaving)

    def _ask(self, delivery: Delivery, task_id: str, takes: bool) -> Admission:
        holder = self._outcomes.holder
        admission = limits.admit(
            holder.leases, delivery.token, task_id, delivery.stamp, delivery.limits, takes
        )
        if admission in (Admission.WAITS, Admission.GONE):
            if len(self._full_at) > MAX_FULL_LIMITS:
                self._full_at.clear()
            self._full_at |= dict.fromkeys((limit.name for limit in delivery.limits), time.monotonic())
            self._outcomes.forget(delivery)
            holder.tokens.discard(delivery.token)
        return admission

    def _of_same_queue(self, delivery: Delivery) -> list[Delivery]:
        limit = delivery.limits[-1]
        return [item for item in list(self._dispatcher.waiting) if item.must_ask and limit in item.limits]
