"""This replica's standing among the others: its database, its clock, and the code that it declares."""

import logging
import socket
from contextlib import suppress

from beatqueue.schedule.brokers import Broker
from beatqueue.schedule.clock import MINUTE, SECOND, SharedClock, monotonic
from beatqueue.schedule.declarations import Declarations
from beatqueue.schedule.errors import DatabaseAway
from beatqueue.schedule.heartbeat import Heartbeat
from beatqueue.schedule.slots import MERELY_LATE
from beatqueue.schedule.store import schema
from beatqueue.schedule.store.deploys import deploy
from beatqueue.schedule.store.replicas import Fleet, Replica
from beatqueue.schedule.tenure import LAPSES_AFTER, Tenure
from beatqueue.schedule.trouble import Trouble
from beatqueue.settings import Settings

logger = logging.getLogger(__name__)

CHECK_IN_EVERY = SECOND
# A database that takes over from another sends the slots that fell in between, if the gap is this short.
LONGEST_HANDOVER = MINUTE


class Membership:
    def __init__(
        self, replica: Replica, broker: Broker, clock: SharedClock, database_name: str, settings: Settings
    ) -> None:
        self._may_migrate = settings.auto_migrate
        self._replica = replica
        self._broker = broker
        self._clock = clock
        self._description = f"{database_name} (used on {socket.gethostname()})"
        self._identity = ""
        self._trusts_identity = False
        self._tenure = Tenure(0)
        self._checked_in_at: int | None = None
        self._deployed: tuple[int, Fleet] | None = None
        self._heartbeat: Heartbeat | None = None
        self._standing_by = Trouble(
            "Standing by: the app %r is being scheduled from another database, %s, and this one is %s. Give "
            "all replicas the same beatqueue_database_url or, if these are different apps, give each its own "
            "beatqueue_namespace.",
            "The scheduler on the other database has gone. Taking over.",
        )

    @property
    def can_judge_others(self) -> bool:
        return self._heartbeat is not None and self._heartbeat.can_judge_others

    @property
    def others_ran_until(self) -> int:
        """The last instant at which a scheduler on another database may have sent a slot."""
        seen_at = self._tenure.predecessor_seen_at
        return seen_at and seen_at + LAPSES_AFTER

    @property
    def floor(self) -> int:
        """Slots up to here were another database's. A broker that drops repeats lets the two overlap."""
        if self._broker.drops_repeats:
            return max(self._tenure.predecessor_seen_at - MERELY_LATE, 0)
        return self.others_ran_until

    def keep_up(self, declarations: Declarations) -> bool:
        """True if this replica may claim. Raises `DatabaseAway` or `BrokerAway`."""
        if not self._trusts_identity or self._is_due_to_check_in():
            self.check_in()
            if self._tenure.rival is None and self._deploy(declarations):
                self.check_in()  # a large deploy takes seconds
        return self._tenure.rival is None

    def keep_up_without_database(self) -> bool:
        """True if this replica may send. Only for a broker that keeps the time."""
        if self._is_due_to_check_in():
            self._renew_tenure()
        return self._tenure.rival is None

    def check_in(self) -> None:
        if not self._trusts_identity:
            schema.migrate(self._replica.database, self._may_migrate)
            self._identity = schema.identity(self._replica.database, self._replica.namespace)
            self._trusts_identity = True
        self._renew_tenure()

    def _is_due_to_check_in(self) -> bool:
        return self._checked_in_at is None or monotonic() - self._checked_in_at >= CHECK_IN_EVERY

    def _renew_tenure(self) -> None:
        self._checked_in_at = None
        database, namespace = self._replica.database, self._replica.namespace
        started = monotonic()
        self._tenure = self._broker.check_in(self._identity, self._description) or Tenure(database.now())
        self._clock.set(self._tenure.now)
        self._checked_in_at = started
        if self._tenure.rival is None:
            self._standing_by.clear()
        else:
            self._standing_by.report(namespace, self._tenure.rival, self._description)

    def refresh(self) -> None:
        """Do not wait for the next check-in."""
        self._checked_in_at = None

    def distrust_database(self) -> None:
        """It may come back empty, or as another."""
        self._trusts_identity = False

    def leave(self) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop()
            with suppress(DatabaseAway):
                self._replica.leave()

    def _deploy(self, declarations: Declarations) -> bool:
        now = self._clock.now()
        if self._deployed is not None and self._deployed[0] == declarations.digest:
            with self._replica.database.read() as connection:
                fleet, before = self._replica.fleet(connection, now), self._deployed[1]
            someone_left = not fleet.manifests >= before.manifests
            if fleet == before or (
                someone_left and fleet.includes_this_replica and not self.can_judge_others
            ):
                return False
        fleet = deploy(self._replica, declarations, self._since(declarations, now), now)
        if self._heartbeat is None:
            self._heartbeat = Heartbeat(self._replica, self._clock)
            logger.info("Scheduling with %s. Entries: %d.", self._description, len(declarations.jobs))
        self._deployed = (declarations.digest, fleet)
        return True

    def _since(self, declarations: Declarations, now: int) -> int:
        """New schedules run from when they were declared, or from when the previous database stopped."""
        handing_over = now - self.floor < LONGEST_HANDOVER and self._deployed is None
        return self.floor if handing_over else max(self._clock.at(declarations.made_at), self.floor)
