"""Waiting until replicas have a write, as `wait_for_replicas` asks."""

import logging

from beatqueue.broker.errors import Unavailable
from beatqueue.broker.link import Link
from beatqueue.broker.script import load_script

logger = logging.getLogger(__name__)

# Of the link's timeout, which must also cover the reply.
TIMEOUT_SHARE = 0.7


class Replicas:
    def __init__(self, wanted: int, scratch_key: str) -> None:
        self._wanted = wanted
        self._scratch_key = scratch_key
        self._are_missing = False

    def require(self, link: Link) -> None:
        """For a send. Raises `Unavailable` unless enough replicas have all that `link` has done."""
        if (reached := self._wait(link, link.timeout * TIMEOUT_SHARE)) < self._wanted:
            link.doubt()
            raise Unavailable(
                f"{reached} of the replicas of {link.node} confirmed the send, and wait_for_replicas is "
                f"{self._wanted}. The task may run all the same."
            )

    def prefer(self, link: Link) -> None:
        """For all else, since queues must drain while replicas are down."""
        were_missing = self._are_missing
        if self._wait(link, 0 if were_missing else link.timeout * TIMEOUT_SHARE) >= self._wanted:
            self._are_missing = False
        elif not were_missing:
            # Its replicas may have left it for a new primary, which this raises for.
            link.doubt()
            link.call("PING")
            self._are_missing = True
            logger.warning("%s has fewer replicas than wait_for_replicas. Work goes on without.", link.node)

    def _wait(self, link: Link, seconds: float) -> int:
        if not link.has_written:
            # WAIT covers one connection's writes, and the repeat of a command may have made none.
            link.evaluate(load_script("touch"), (self._scratch_key,), None)
            link.has_written = True
        return int(link.call("WAIT", self._wanted, max(1, int(seconds * 1000))))
