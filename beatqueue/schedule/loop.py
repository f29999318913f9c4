"""One turn of the scheduler: keep up with the other replicas, then claim, publish and mark a batch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import URL

from beatqueue.schedule.asking import Asker
from beatqueue.schedule.brokers import open_broker
from beatqueue.schedule.clock import DAY, HOUR, SECOND, SharedClock
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.errors import BrokerAway, DatabaseAway
from beatqueue.schedule.membership import Membership
from beatqueue.schedule.sender import Sender
from beatqueue.schedule.stop_signals import stop_deferred
from beatqueue.schedule.store import claims, outcomes, sweep
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.url import shown
from beatqueue.schedule.trouble import Trouble
from beatqueue.settings import Settings

# With `claims.HOLD`, this bounds how late a slot is when the replica that claimed it dies.
POLL_SECONDS = 0.25
RETRY_SECONDS = 0.5
SWEEP_EVERY = HOUR


class Loop:
    def __init__(self, app: Any, settings: Settings, url: URL, max_interval: float) -> None:
        self._history = int(settings.history_days * DAY)
        self._clock = SharedClock()
        self._replica = Replica(Database(url), settings.namespace)
        self._broker = open_broker(app, settings.namespace)
        self._membership = Membership(self._replica, self._broker, self._clock, shown(url))
        self._sender = Sender(app, self._broker, self._clock)
        self._asker = Asker(app, self._replica, self._clock, max_interval)
        self._unrecorded: outcomes.Outcomes | None = None
        self._left_for_others = 0
        self._sweep_at = 0
        self._database_name = shown(url)
        self._database_away = Trouble("Waiting for the database %s: %s", "The database is back.")
        self._broker_away = Trouble("Waiting for the broker: %s", "The broker is back.")

    def turn(self, declarations: Declarations) -> float:
        """Return the seconds until the next turn. An outage only makes that longer."""
        try:
            may_claim = self._membership.keep_up(declarations)
            self._record()
            wait = self._work(declarations) if may_claim else POLL_SECONDS
        except DatabaseAway as error:
            self._database_away.report(self._database_name, error)
            self._membership.distrust_database()
            with suppress(BrokerAway):
                self._broker.attend()
            return RETRY_SECONDS
        except BrokerAway as error:
            self._broker_away.report(error)
            self._membership.refresh()
            return RETRY_SECONDS
        self._database_away.clear()
        self._broker_away.clear()
        return wait

    def close(self) -> None:
        with suppress(DatabaseAway):
            self._record()
        self._membership.leave()
        self._broker.close()
        self._replica.database.close()

    def _work(self, declarations: Declarations) -> float:
        now = self._clock.now()
        outlook = claims.outlook(self._replica, now)
        busy = False
        if outlook.resend_at is not None and outlook.resend_at <= now:
            busy |= self._resend(declarations, now)
        if outlook.overdue_slot is not None:
            busy |= self._send_due(declarations, now)
        if busy or self._sweep(now):
            return 0
        if outlook.coming_slot is None:
            return POLL_SECONDS
        return min(max(outlook.coming_slot - self._clock.now(), 0) / SECOND, POLL_SECONDS)

    def _resend(self, declarations: Declarations, now: int) -> bool:
        # Where a repeat would land, a claim is taken only from a replica that is known to be dead.
        harmless = self._broker.drops_repeats
        with stop_deferred():
            taken = outcomes.take_over(
                self._replica,
                declarations.job_to_resend,
                now,
                self._broker.batch_size,
                from_live=harmless,
                from_dead=harmless or self._membership.can_judge_others,
            )
            self._send(taken, now)
        return bool(taken)

    def _send_due(self, declarations: Declarations, now: int) -> bool:
        with stop_deferred():
            batch = claims.claim_due(
                self._replica,
                declarations.job_to_claim,
                now,
                self._membership.floor,
                self._broker.batch_size,
                self._left_for_others,
            )
            self._send(batch.claims, now)
        # Page past rows that only other code can send, or enough of them would hide the rest.
        self._left_for_others = self._left_for_others + batch.left_for_others if batch.is_full else 0
        for row, job in batch.to_ask:
            if answer := self._asker.ask(row, job, self._membership.others_ran_until):
                with stop_deferred():
                    now = self._clock.now()
                    self._send(claims.claim_asked(self._replica, row, job, *answer, now), now)
        return batch.is_full or batch.left_for_others < batch.size

    def _send(self, taken: Sequence[Claim], taken_at: int) -> None:
        if not taken:
            return
        results = self._unrecorded = outcomes.Outcomes()
        unsent = self._sender.send(taken, taken_at, results)
        try:
            # Either the broker is away or it rejects some message, which must not hold up the rest.
            if unsent:
                self._membership.check_in()
            while unsent:
                suspect = unsent[0]
                if self._sender.send([suspect], taken_at, results):
                    self._membership.check_in()
                    self._sender.set_aside(suspect, results)
                del unsent[0]
        except BrokerAway:
            results.put_off += ((claim, self._clock.now()) for claim in unsent)
            self._record()
            raise
        self._record()

    def _record(self) -> None:
        """Outcomes are kept until the database has them, since a claim that stays unmarked is sent again."""
        if self._unrecorded is not None:
            outcomes.record(self._replica, self._unrecorded, self._clock.now())
            self._unrecorded = None

    def _sweep(self, now: int) -> bool:
        if now < self._sweep_at:
            return False
        before = now - self._history
        if sweep.sweep_runs(self._replica, before) or sweep.sweep_retired(
            self._replica, before, self._broker.forget
        ):
            return True
        self._sweep_at = now + SWEEP_EVERY
        return False
