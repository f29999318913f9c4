"""Broker states made through the broker's own operations, for tests that need no worker."""

import gc

import pytest

from beatqueue.broker.dead_letters import Death, Reason, bury
from beatqueue.broker.envelope import summarize
from beatqueue.broker.fetching import Holder, Sources
from beatqueue.broker.housekeeping import housekeeping_thread
from beatqueue.broker.leases import Profile, mark_until
from beatqueue.queues.queues import Queues
from beatqueue.testing.waiting import wait_for


def server_of(app):
    return app.connection_for_write().transport.server


def wait_for_promoter(app):
    server = server_of(app)
    wait_for(lambda: server.call("ZCARD", server.keys.promoters))


def hold(app, queue="celery", count=1, started=0, lease_seconds=600, rerun_tasks=frozenset()):
    """Lease messages as a worker would, and never renew."""
    server = server_of(app)
    holder = Holder(server, Profile("holder@test", lease_seconds, queues=(queue,), rerun_tasks=rerun_tasks))
    holder.enlist()
    haul = holder.fetch(Sources(server.keys, [queue]), count, mark_count=started, mark=mark_until(0))
    assert len(haul.fetched) == count
    return holder.leases, haul.fetched


def kill_next(app, queue="celery", reason="failed", error="ValueError('no')", notify=False, count=1):
    """Make dead letters of the messages at the front of a queue."""
    leases, fetched = hold(app, queue, count)
    for item in fetched:
        death = Death(Reason(reason), error, f"Traceback:\n  {error}", notify)
        bury(leases, item.token, summarize(item.message), "holder@test", death)
    leases.discharge()


@pytest.fixture
def open_queues(valkey):
    opened = []
    yield lambda app: opened.append(Queues(app)) or opened[-1]
    for queues in opened:
        queues.close()
    # An AsyncResult unsubscribes when it is freed, which takes a server.
    gc.collect()


@pytest.fixture
def promoter():
    """Start a scheduler's housekeeping, so that delayed tasks wait on the server. Returns how to stop it."""
    stops = []

    def start(app):
        stops.append(housekeeping_thread(server_of(app)))
        wait_for_promoter(app)
        return stops[-1]

    yield start
    for stop in stops:
        stop()
