"""Making a dead letter a task again."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from kombu.utils.functional import maybe_list

from beatqueue.broker import interventions
from beatqueue.broker.dead_letters import Letter
from beatqueue.broker.envelope import mapping
from beatqueue.broker.revokes import stamp_subject
from beatqueue.broker.rewriting import REPLAYED_HEADER, Draft
from beatqueue.broker.server import Server
from beatqueue.queues.letters import with_messages
from beatqueue.queues.records import moment
from beatqueue.queues.results import forget_failure


def replay(app: Any, server: Server, letters: Sequence[Letter]) -> int:
    now, replayed = server.now(), 0
    for (box, suffix), run in groupby(with_messages(server, letters), _lane_of):
        messages = {}
        for letter, message in run:
            # First, since afterwards it could clear the failure of the new run.
            if letter.cover.task_id:
                forget_failure(app, letter.cover.task, letter.cover.task_id)
            messages[letter.id] = _renewed(server, message, now)
        replayed += interventions.replay(server, box, suffix, messages)
    return replayed


def _renewed(server: Server, message: bytes, now: int) -> bytes:
    """With all its retries, and free of whatever would keep it from running."""
    if (draft := Draft.of(message)) is None:
        return message
    fields = draft.fields
    # A worker ignores the revokes from before this time. Retries keep the header.
    draft.as_if_sent_now().set(retries=0, eta=None, **{REPLAYED_HEADER: now})
    if not _is_ahead(fields.get("expires"), moment(now)):
        draft.set(expires=None)
    if stamps := mapping(fields.get("stamps")):
        # Celery itself remembers a revoked stamp, and cannot be told to make an exception.
        kept = {name: values for name, values in stamps.items() if not _is_revoked(server, name, values)}
        if kept != stamps:
            draft.set(stamps=kept, stamped_headers=list(kept))
    return bytes(draft)


def _is_ahead(expires: Any, now: datetime) -> bool:
    try:
        return datetime.fromisoformat(expires) > now
    except TypeError, ValueError:
        return False


def _is_revoked(server: Server, header: str, values: object) -> bool:
    subjects = [stamp_subject(header, value) for value in maybe_list(values) or ()]
    return bool(subjects) and any(server.call("ZMSCORE", server.keys.revoked, *subjects))


def _lane_of(item: tuple[Letter, bytes]) -> tuple[Any, str]:
    return item[0].box, item[0].cover.suffix
