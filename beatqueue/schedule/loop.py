"""One turn of the scheduler: keep up with the other replicas, then claim, publish and mark a batch."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import URL

from beatqueue.broker.errors import BrokerError
from beatqueue.schedule.asking import Asker
from beatqueue.schedule.brokers import open_broker
from beatqueue.schedule.chores import Chores
from beatqueue.schedule.clock import SECOND, SharedClock, monotonic
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.errors import BrokerAway, DatabaseAway
from beatqueue.schedule.membership import Membership
from beatqueue.schedule.outage import Outage
from beatqueue.schedule.outbox_relay import start_relay
from beatqueue.schedule.presence import Presence
from beatqueue.schedule.sender import Sender
from beatqueue.schedule.stop_signals import stop_deferred
from beatqueue.schedule.stopgap import Stopgap
from beatqueue.schedule.store import claims, outcomes
from beatqueue.schedule.store.claims import Claim
from beatqueue.schedule.store.database import Database
from beatqueue.schedule.store.replicas import Replica
from beatqueue.schedule.store.url import shown
from beatqueue.schedule.trouble import Trouble
from beatqueue.settings import Settings

# With `claims.HOLD`, this bounds how late a slot is when the replica that claimed it dies.
POLL_SECONDS = 0.25
RETRY_SECONDS = 0.5


class Loop:
    def __init__(self, app: Any, settings: Settings, url: URL, max_interval: float) -> None:
        self.database_away = Trouble("Waiting for the database %s: %s", "The database is back.")
        self.broker_away = Trouble("Waiting for the broker: %s", "The broker is back.")
        self._clock = SharedClock()
        self._replica = Replica(Database(url), settings.namespace)
        self._broker = open_broker(app, settings.namespace)
        self._membership = Membership(self._replica, self._broker, self._clock, shown(url), settings)
        self._sender = Sender(app, settings.namespace, self._broker, self._clock)
        self._asker = Asker(app, self._replica, self._clock, max_interval)
        self._chores = Chores(self._replica, self._broker, self._clock, settings)
        server = self._broker.server
        self._presence = Presence(server, settings.namespace, self._replica.id) if server else None
        self._database_name = shown(url)
        self._unrecorded: outcomes.Outcomes | None = None
        self._left_for_others = 0
        self._outage: Outage | None = None
        self._stopgap: Stopgap | None = None
        # The last instant at which nothing was left to send.
        self._caught_up_at: int | None = None
        self._broker_lost_at: int | None = None
        self._stop_relay = start_relay(app, settings)

    def turn(self, declarations: Declarations) -> float:
        """Return the seconds until the next turn. An outage only makes that longer."""
        try:
            wait = self._turn_with_database(declarations)
            if wait is None:
                wait = self._turn_without_database(declarations)
        except BrokerAway as error:
            self.broker_away.report(error)
            self._broker_lost_at = self._broker_lost_at or monotonic()
            self._membership.refresh()
            return RETRY_SECONDS
        self.broker_away.clear()
        return wait

    def close(self) -> None:
        self._stop_relay()
        if self._outage is not None:
            self._outage.abandon()
        with suppress(DatabaseAway):
            self._record()
        self._membership.leave()
        if self._presence is not None and not self._broker_lost_at:
            with suppress(*self._broker.errors):
                self._presence.leave()
        self._broker.close()
        self._replica.database.close()

    def _turn_with_database(self, declarations: Declarations) -> float | None:
        if self._outage is None or self._outage.is_over:
            try:
                may_claim = self._membership.keep_up(declarations)
                self._record()
                wait = self._work(declarations) if may_claim else POLL_SECONDS
            except DatabaseAway as error:
                self._outage = Outage(self._replica.database, str(error))
                self._membership.distrust_database()
                self._chores.fall_behind()
            else:
                self._outage = self._stopgap = None
                self.database_away.clear()
                return wait
        self.database_away.report(self._database_name, self._outage.reason)
        return None

    def _turn_without_database(self, declarations: Declarations) -> float:
        server = self._broker.server
        if server is None or self._presence is None or not self._membership.keep_up_without_database():
            return RETRY_SECONDS
        self._announce(declarations, has_database=False)
        with self._broker.as_away():
            if self._stopgap is None or self._stopgap.code is not declarations:
                since = max(self._caught_up_at or 0, self._clock.at(declarations.made_at))
                self._stopgap = Stopgap(
                    server, self._replica.namespace, self._sender, self._presence, declarations, since
                )
            return self._until(self._stopgap.send_due(self._clock.now()))

    def _announce(self, declarations: Declarations, has_database: bool) -> None:
        if self._presence is not None:
            # A server that is full must not keep history from being written.
            with self._broker.as_away(), suppress(BrokerError):
                self._presence.announce(declarations, self._clock.now(), has_database)

    def _work(self, declarations: Declarations) -> float:
        self._announce(declarations, has_database=True)
        if self._chores.catch_up():
            return 0
        now = self._clock.now()
        outlook = claims.outlook(self._replica, now)
        busy = False
        if outlook.resend_at is not None and outlook.resend_at <= now:
            busy |= self._resend(declarations, now)
        if outlook.overdue_slot is not None:
            busy |= self._send_due(declarations, now)
        if not busy:
            self._caught_up_at, self._broker_lost_at = now, None
        return 0 if self._chores.do_some(busy) or busy else self._until(outlook.coming_slot)

    def _until(self, slot: int | None) -> float:
        return POLL_SECONDS if slot is None else min(max(slot - self._clock.now(), 0) / SECOND, POLL_SECONDS)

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
                waited=monotonic() - self._broker_lost_at if self._broker_lost_at else 0,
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
        self._unrecorded = outcomes.Outcomes(awaited=self._broker.server is not None)
        try:
            self._sender.deliver(taken, taken_at, self._unrecorded, self._membership.check_in)
        except BrokerAway:
            self._record()
            raise
        self._record()

    def _record(self) -> None:
        """Outcomes are kept until the database has them, since a claim that stays unmarked is sent again."""
        if self._unrecorded is not None:
            outcomes.record(self._replica, self._unrecorded, self._clock.now())
            self._unrecorded = None
