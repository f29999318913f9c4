"""Sending a group's members in batches."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from kombu.exceptions import OperationalError

from beatqueue.tasks.celery_internals import as_operational_errors, batch_of
from beatqueue.tasks.publish.templates import can_batch
from beatqueue.transport.batch import PromptBatch, diverted
from beatqueue.transport.transport import Transport


@contextmanager
def batching(app: Any, acquired: AbstractContextManager[Any]) -> Iterator[Any]:
    with acquired as producer:
        if (
            batch_of(producer)
            or not can_batch(app)
            or not isinstance(producer.connection.transport, Transport)
        ):
            yield producer
            return
        with as_operational_errors(producer):
            # Celery reads a generator ahead, so the first member says nothing of how slow it is.
            batch = PromptBatch(producer.channel, first_alone=True)
        with diverted(batch):
            try:
                yield producer
            except OperationalError:
                batch.discard()
                raise
            finally:
                # As on stock, the members before a bad one are sent.
                batch.flush()
