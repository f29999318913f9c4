"""A worker's copy of the revokes that the server remembers."""

import math
from collections import OrderedDict
from typing import Any

from celery.worker import state
from kombu.utils.functional import maybe_list

from beatqueue.broker.envelope import NO_STAMP, Stamp, mapping, sent_at_of
from beatqueue.broker.revokes import KEEP_COUNT, read_revokes, stamp_subject
from beatqueue.broker.rewriting import REPLAYED_HEADER
from beatqueue.broker.server import MICROSECONDS, Server


class Revokes:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.subjects: OrderedDict[str, int] = OrderedDict()
        self._latest = 0

    def catch_up(self, latest: int) -> None:
        if latest == self._latest:
            return
        # The server's latest goes back in time only if it has lost data.
        for subject, time in read_revokes(self._server, after=self._latest if latest > self._latest else 0):
            self.subjects[subject] = time
            self.subjects.move_to_end(subject)
            # Covers a request that is already here, should its broadcast have been missed.
            if subject in state.requests:
                state.revoked.add(subject)
        self._latest = latest
        while len(self.subjects) > KEEP_COUNT:
            self.subjects.popitem(last=False)

    def apply(self, fields: dict[str, Any], properties: dict[str, Any], stamp: Stamp = NO_STAMP) -> bool:
        """If the task was revoked, let Celery know, so that it takes its usual path."""
        replayed_at = fields.get(REPLAYED_HEADER)
        if not (self.subjects or stamp.revoked or replayed_at):
            return False
        # A replay undoes the revokes that came before it.
        since = replayed_at if isinstance(replayed_at, int) else 0
        if stamp.revoked or self._is_revoked(fields, properties, since):
            state.revoked.add(fields["id"])
            return True
        if since:
            state.revoked.discard(fields["id"])
        return False

    def _is_revoked(self, fields: dict[str, Any], properties: dict[str, Any], since: int) -> bool:
        # Ids and stamps can be used again, so a revoke spares what is sent long after it.
        # A step of a canvas is the exception: it is only sent when its turn comes.
        deadlines = [
            time / MICROSECONDS
            for header, values in mapping(fields.get("stamps")).items()
            for value in maybe_list(values) or ()
            if (time := self.subjects.get(stamp_subject(header, value), 0)) > since
        ]
        if (time := self.subjects.get(str(fields["id"]), 0)) > since:
            deadlines.append(
                math.inf if fields.get("parent_id") else time / MICROSECONDS + state.REVOKE_EXPIRES
            )
        if not deadlines:
            return False
        return not (sent_at := sent_at_of(properties)) or sent_at.timestamp() <= max(deadlines)
