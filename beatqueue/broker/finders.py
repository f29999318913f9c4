"""Which of several servers is the primary: by asking sentinels, or by trying a list of URLs."""

import time
from collections import deque
from contextlib import closing

from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError
from beatqueue.broker.link import Finder, Link, pairs

# After a failover, the old primary can go on taking writes for seconds, and all of them are lost.
ASK_EVERY_SECONDS = 0.25
# The pause after a look that may have taken a whole timeout, while the known primary still works.
LOOK_AGAIN_SECONDS = 5


def finder_for(address: Address) -> Finder | None:
    if address.sentinel is not None:
        return SentinelFinder(address)
    return ListFinder(address) if address.alternates else None


class _Remembering:
    def __init__(self) -> None:
        self._primary: Address | None = None
        self._good_until = 0.0

    def find(self, timeout: float) -> Address:
        now = time.monotonic()
        if self._primary is None or now >= self._good_until:
            # Other threads go on with the last answer meanwhile.
            self._good_until = now + timeout
            try:
                found, good_for = self._look(timeout)
            except ConnectionError:
                if self._primary is None:
                    raise
                found, good_for = self._primary, LOOK_AGAIN_SECONDS
            if self._primary is None or found != self._primary:
                self._primary = found
            self._good_until = time.monotonic() + good_for
        return self._primary

    def doubt(self, node: Address) -> None:
        self._good_until = 0

    def close(self) -> None:
        pass

    def _look(self, timeout: float) -> tuple[Address, float]:
        """Return the primary, and for how many seconds to believe it."""
        raise NotImplementedError


class SentinelFinder(_Remembering):
    """Any one sentinel is enough. While none answers, the last known primary stays in use."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        assert address.sentinel is not None
        self._address, self._settings = address, address.sentinel
        self._sentinels = deque(address.sentinel.login.at(*place) for place in address.places)
        self._idle: list[Link] = []

    def doubt(self, node: Address) -> None:
        """The sentinel in use may be cut off from the others, and behind."""
        super().doubt(node)
        self._sentinels.rotate(-1)

    def close(self) -> None:
        links, self._idle = self._idle, []
        for link in links:
            link.close()

    def _look(self, timeout: float) -> tuple[Address, float]:
        problems = []
        for sentinel in list(self._sentinels):
            link = self._link_to(sentinel)
            link.timeout = timeout / max(len(self._sentinels), 2)
            try:
                host, port = self._ask(link, sentinel)
            except BrokerError as error:
                link.close()
                problems.append(str(error))
                self._sentinels.rotate(-1)
                continue
            self._idle.append(link)
            return self._address.at(host.decode(), int(port)), ASK_EVERY_SECONDS
        if "NOAUTH" in (problem := " ".join(problems)):
            problem += " Give the sentinels' own password in broker_transport_options['sentinel_kwargs']."
        raise ConnectionError(f"no sentinel named a primary. {problem}")

    def _link_to(self, sentinel: Address) -> Link:
        try:
            link = self._idle.pop()
        except IndexError:
            return Link(sentinel)
        if link.address is sentinel:
            return link
        link.close()
        return Link(sentinel)

    def _ask(self, link: Link, sentinel: Address) -> list[bytes]:
        name, wanted = self._settings.master_name, self._settings.min_other_sentinels
        place: list[bytes] | None = link.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
        if not place:
            raise BrokerError(f"{sentinel} watches no primary named {name!r}: check master_name.")
        if wanted:
            others = int(dict(pairs(link.call("SENTINEL", "MASTER", name)))[b"num-other-sentinels"])
            if others < wanted:
                raise BrokerError(f"{sentinel} knows {others} others, and min_other_sentinels is {wanted}.")
        return place


class ListFinder(_Remembering):
    """The first that answers as a primary, so that all processes come to agree on one."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._nodes = [address.at(*place) for place in address.places]

    def _look(self, timeout: float) -> tuple[Address, float]:
        problems: list[str] = []
        for node in self._nodes:
            with closing(Link(node)) as link:
                link.timeout = timeout / len(self._nodes)
                try:
                    # Any node of a cluster can tell where the others are.
                    if not (hello := link.hello()).is_replica or hello.mode == "cluster":
                        return node, LOOK_AGAIN_SECONDS if problems else float("inf")
                    problems.append(f"{node} is a replica.")
                except BrokerError as error:
                    problems.append(str(error))
        raise ConnectionError(f"none of them is a primary. {' '.join(problems)}")
