"""A fleet of consumers, each with a real `Holder` and `Lookout` and its own blocked connection."""

import selectors
import time

import psutil
import pytest

from beatqueue.broker.fetching import Holder
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Profile
from beatqueue.broker.sending import Outgoing, send
from beatqueue.testing.waiting import wait_for
from beatqueue.transport.lookout import Lookout
from tests.support.project import Project


class Fleet:
    """Stands where the poller of each consumer would."""

    def __init__(self, server, size):
        self.woken = self.fetches = 0
        self.received = []
        self._selector = selectors.DefaultSelector()
        self._consumers = []
        for _ in range(size):
            holder = Holder(server, Profile(lease_seconds=600))
            holder.enlist()
            lookout = Lookout(server, self, "round_robin", self._on_marker)
            lookout.follow(["celery"])
            self._consumers.append((holder, lookout))

    def watch(self, descriptor, on_readable):
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def unwatch(self, descriptor):
        self._selector.unregister(descriptor)

    def turn(self):
        for key, _ in self._selector.select(0.005):
            key.data()
        for holder, lookout in self._consumers:
            if lookout.fetch_at <= time.monotonic():
                haul = holder.fetch(lookout.sources, 2, mark_count=2, mark="0")
                self.fetches += 1
                self.received += [item.message for item in haul.fetched]
                lookout.saw(haul, 2)
                lookout.block()

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.turn()

    def close(self):
        for _, lookout in self._consumers:
            lookout.close()
        self._selector.close()

    def _on_marker(self):
        self.woken += 1


@pytest.fixture
def fleet(connect, valkey):
    fleet = Fleet(connect(valkey.url).transport.server, 500)
    fleet.turn()
    yield fleet
    fleet.close()


def test_a_send_wakes_one_of_500_consumers(connect, valkey, fleet):
    wait_for(lambda: valkey.client.info("clients")["blocked_clients"] == 500)

    send(connect(valkey.url).transport.server, [Outgoing(Lane("celery"), b"{}")])

    assert valkey.client.info("clients")["blocked_clients"] == 499
    wait_for(lambda: fleet.turn() or fleet.received)
    assert fleet.received == [b"{}"]


def test_one_idle_consumer_polls_for_all_and_finds_what_stock_producers_send(valkey, fleet):
    before, started = fleet.fetches, time.monotonic()
    fleet.run_for(2)
    # Once a second each, and twenty times for the one on watch. Alone, each would poll twenty times.
    assert fleet.fetches - before < 600 * (time.monotonic() - started + 1)

    for number in range(1, 6):
        valkey.client.lpush("celery", b"{}")
        wait_for(lambda number=number: fleet.turn() or len(fleet.received) == number)
        wait_for(lambda: fleet.turn() or valkey.client.hexists("beatqueue:1:control", "watch:celery"))


def test_a_worker_has_no_more_connections_than_stocks(tmp_path, valkey):
    def count_connections(database, transport):
        (directory := tmp_path / str(database)).mkdir()
        project = Project(directory, valkey.url.replace("/0", f"/{database}"))
        try:
            shop = project.define("@app.task\ndef note(): record('ran')", broker_transport=transport)
            worker = project.worker(pool="prefork")
            shop.note.delay()
            project.wait_for_records("ran")
            assert shop.app.control.ping([worker.name], timeout=30)
            return connections_of(worker, valkey.port)
        finally:
            project.close()

    assert 0 < count_connections(1, "beatqueue:Transport") <= count_connections(2, "redis")


def connections_of(worker, port):
    main = psutil.Process(worker.pid)
    sockets = (found for process in (main, *main.children()) for found in process.net_connections())
    return len({found.laddr for found in sockets if found.raddr and found.raddr.port == port})
