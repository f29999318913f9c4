"""Telling the processes that are alive from those that only left their names behind."""

import time
from collections.abc import Callable
from typing import NamedTuple

from beatqueue.broker.leases import Leases, Profile, all_holders
from beatqueue.broker.server import MICROSECONDS, Server, pairs

LOOK_EVERY_SECONDS = 0.1


class RollCall(NamedTuple):
    live: dict[str, Profile]
    gone: list[str]
    # Live housekeepers that hold no leases.
    schedulers: int


def call_roll(server: Server, on_wait: Callable[[float, float], None]) -> RollCall:
    """Watch who renews. That takes up to one lease; `on_wait` gets the seconds waited and the most."""
    started, first = server.now(), _deadlines(server)
    # A holder that looks expired may only have been cut off, so one with leases gets a whole lease to speak.
    patience = {name: (deadline - started) / MICROSECONDS for name, deadline in first.items()}
    for name in all_holders(server).keys() & first.keys():
        if (leases := Leases(server, name)).tokens():
            patience[name] = max(patience[name], leases.profile().lease_seconds)
    while True:
        waited, latest = (server.now() - started) / MICROSECONDS, _deadlines(server)
        silent = {name for name, deadline in latest.items() if deadline == first.get(name)}
        longest = max((patience[name] for name in silent), default=0)
        if waited > longest or not silent:
            break
        on_wait(waited, longest)
        time.sleep(LOOK_EVERY_SECONDS)
    holders = all_holders(server).keys()
    return RollCall(
        live={name: Leases(server, name).profile() for name in holders - silent},
        gone=sorted(holders & silent),
        schedulers=len(latest.keys() - silent - holders),
    )


def _deadlines(server: Server) -> dict[str, int]:
    # On Cluster, every housekeeper comes to the first shard.
    promoters = pairs(server.call("ZRANGE", server.keys.promoters, 0, -1, "WITHSCORES"))
    return {name.decode(): int(float(deadline)) for name, deadline in promoters} | all_holders(server)
