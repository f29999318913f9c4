"""What the scheduler needs of a broker, and how much of it each kind can give."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from kombu.exceptions import OperationalError
from redis import RedisError

from beatqueue.broker import durability
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.housekeeping import housekeeping_thread
from beatqueue.broker.keys import FORMAT_VERSION
from beatqueue.broker.run_reports import RunReports
from beatqueue.broker.server import Server
from beatqueue.broker.slots import Slot, forget_slots
from beatqueue.schedule import tenure
from beatqueue.schedule.errors import BrokerAway
from beatqueue.schedule.names import name_at_broker
from beatqueue.schedule.store.claims import Claim
from beatqueue.transport.batch import batched
from beatqueue.transport.transport import Transport

logger = logging.getLogger(__name__)

type SlotMarker = Callable[[Claim], AbstractContextManager[Any]]
# A way to run commands, and the key of the record of which database schedules the app.
type RecordPlace = tuple[Callable[..., Any], str]


class Broker:
    """Any broker that kombu knows. It takes each message at once, and would take a repeat."""

    drops_repeats = False
    # What a crash can send twice is at most one batch.
    batch_size = 25
    # Only on our transport, where workers report how runs end.
    server: Server | None = None
    reports: RunReports | None = None

    def __init__(self, app: Any, connection: Any, namespace: str) -> None:
        self._app = app
        self._connection = connection
        self._namespace = namespace
        self._producer: Any = None
        self.errors: tuple[type[BaseException], ...] = (
            *(OperationalError, BrokerError, RedisError, OSError),
            *connection.connection_errors,
            *connection.channel_errors,
        )

    @property
    def producer(self) -> Any:
        if self._producer is None:
            self._connect()
            self._producer = self._app.amqp.Producer(self._connection, auto_declare=False)
        return self._producer

    def check_in(self, identity: str, description: str) -> tenure.Tenure | None:
        """Prove that the broker is there. None if it can keep neither a record nor the time."""
        with self.as_away():
            place = self._place_of_record()
            return place and tenure.renew(*place, identity, description)

    def read_record(self) -> tenure.Record | None:
        with self.as_away():
            place = self._place_of_record()
            return place and tenure.read(*place)

    @contextmanager
    def batch(self, duplicates: dict[str, str]) -> Iterator[SlotMarker]:
        """`duplicates` gets the task ids that were dropped for a lock, each with the id that held it."""
        yield lambda _: nullcontext()

    def forget(self, keys: Sequence[int]) -> None:
        """Drop what the broker remembers of these schedules."""

    def disconnect(self) -> None:
        self._producer = None
        with suppress(*self.errors):
            self._connection.collect(socket_timeout=1)

    def close(self) -> None:
        with suppress(*self.errors):
            self._connection.release()

    def _connect(self) -> None:
        # The one retry moves on to the next of several URLs.
        self._connection.ensure_connection(max_retries=1, interval_start=0, interval_step=0)

    def _place_of_record(self) -> RecordPlace | None:
        _ = self.producer
        return None

    @contextmanager
    def as_away(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            self.disconnect()
            raise BrokerAway(str(error)) from error


class StockRedisBroker(Broker):
    def _place_of_record(self) -> RecordPlace:
        channel = self.producer.channel
        # The same key as on our transport. kombu does not prefix the keys of EVAL.
        prefix = f"{channel.global_keyprefix or ''}beatqueue:{FORMAT_VERSION}:"
        return channel.client.execute_command, prefix + tenure.record_name(self._namespace)


class BeatqueueBroker(Broker):
    """Takes messages in batches, and drops a slot that it has taken before."""

    drops_repeats = True
    batch_size = 1000

    def __init__(self, app: Any, connection: Any, namespace: str) -> None:
        super().__init__(app, connection, namespace)
        shared = connection.transport.server
        # Also inside a worker, whose own connections would wait for ever.
        self.server: Server = Server(shared.address, shared.options, always_hurried=True)
        self.reports = RunReports(self.server, namespace)
        self._stop_housekeeping: Callable[[], None] | None = None

    def check_in(self, identity: str, description: str) -> tenure.Tenure | None:
        if self._stop_housekeeping is None:
            with self.as_away():
                durability.enforce(self.server)
            self._stop_housekeeping = housekeeping_thread(self._connection.transport.server)
        return super().check_in(identity, description)

    @contextmanager
    def batch(self, duplicates: dict[str, str]) -> Iterator[SlotMarker]:
        with batched(self.producer) as batch:
            yield lambda claim: batch.slot(
                Slot(
                    schedule=name_at_broker(self._namespace, claim.key), at=claim.slot, settled=claim.settled
                )
            )
        duplicates.update(batch.duplicates)

    def forget(self, keys: Sequence[int]) -> None:
        with self.as_away():
            forget_slots(self.server, [name_at_broker(self._namespace, key) for key in keys])

    def disconnect(self) -> None:
        """The server's connections mend themselves."""

    def close(self) -> None:
        if self._stop_housekeeping is not None:
            self._stop_housekeeping()
        self.server.close()
        super().close()

    def _place_of_record(self) -> RecordPlace:
        return self.server.call, self.server.keys.own(tenure.record_name(self._namespace))


def open_broker(app: Any, namespace: str) -> Broker:
    """Connects on first use."""
    connection = app.connection_for_write()
    if isinstance(connection.transport, Transport):
        return BeatqueueBroker(app, connection, namespace)
    if connection.transport.driver_type == "redis":
        return StockRedisBroker(app, connection, namespace)
    logger.info("This broker cannot tell whether all replicas share one database. Make sure that they do.")
    return Broker(app, connection, namespace)
