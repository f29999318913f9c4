"""Fails when Celery or billiard changes a private name that the worker relies on."""

import inspect

import billiard.pool
from celery.concurrency import asynpool, gevent
from celery.worker.consumer import Consumer
from celery.worker.request import Request

from beatqueue.worker import celery_internals


def test_a_request_starts_as_neither_revoked_nor_cancelled():
    assert not celery_internals.was_revoked(Request)
    assert not celery_internals.was_cancelled(Request)
    assert "self._already_revoked = True" in inspect.getsource(Request._announce_revoked)
    assert "self._already_cancelled = True" in inspect.getsource(Request._announce_cancelled)


def test_kombus_json_decoder_can_be_recognised():
    assert celery_internals.uses_own_json_decoder()


def test_pools_keep_their_size_jobs_and_buffer_where_we_look():
    assert "self._pool = self.Pool(self.limit)" in inspect.getsource(gevent.TaskPool.on_start)
    assert "self.outbound_buffer = deque()" in inspect.getsource(asynpool.AsynPool.__init__)
    assert "cache[self._job] = self" in inspect.getsource(billiard.pool.ApplyResult.__init__)
    assert callable(Consumer.cancel_active_requests)
