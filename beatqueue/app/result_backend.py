"""Celery's Redis result backend, with the broker's two profiles: senders fail fast, and workers wait."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import redis
from celery.app import backends
from celery.backends import redis as stock
from kombu.exceptions import OperationalError

from beatqueue.app.celery_internals import forget_backend, is_set
from beatqueue.app.defaults import Process
from beatqueue.app.overfilling import Overfilling
from beatqueue.broker.options import Options
from beatqueue.broker.server import PATIENT_PAUSE_SECONDS, Server

logger = logging.getLogger(__name__)

# The rest of publish_timeout lets the error reach the caller in time.
TIMEOUT_SHARE = 0.95

# True while the caller waits for a result, which is worth Celery's own retries.
_waiting = ContextVar("beatqueue_waiting_for_result", default=False)
_preparing_chord = ContextVar("beatqueue_preparing_chord", default=False)


class ResultConsumer(stock.ResultConsumer):  # type: ignore[misc]
    """Gives up on a lost subscription at once, and takes it up again when it is next needed."""

    _pubsub: Any

    def consume_from(self, task_id: str) -> None:
        self._resume()
        super().consume_from(task_id)

    def on_wait_for_pending(self, result: Any, **kwargs: Any) -> None:
        self._resume()
        super().on_wait_for_pending(result, **kwargs)

    def drain_events(self, timeout: float | None = None) -> None:
        token = _waiting.set(True)
        try:
            self._resume()
            super().drain_events(timeout)
        finally:
            _waiting.reset(token)

    def cancel_for(self, task_id: str) -> None:
        # This runs whenever a result handle is collected. Celery 5.6 would unsubscribe twice.
        if self.backend.get_key_for_task(task_id) in self.subscribed_to:
            with suppress(RuntimeError, OperationalError):
                super().cancel_for(task_id)

    def _resume(self) -> None:
        if self._pubsub is None and self.subscribed_to:
            self._reconnect()

    def _reconnect(self) -> None:
        try:
            if isinstance(error := sys.exception(), redis.TimeoutError) and self.backend.is_hurried():
                raise self.backend.away(error)
            super()._reconnect()
        except BaseException:
            self._pubsub = None
            raise


class ResultBackend(stock.RedisBackend):  # type: ignore[misc]
    ResultConsumer = ResultConsumer

    def __init__(self, *args: Any, url: str | None = None, **kwargs: Any) -> None:
        if url and url.startswith(("valkey://", "valkeys://")):
            url = "redis" + url.removeprefix("valkey")
        super().__init__(*args, url=url, **kwargs)
        self._has_own_policy = "retry_policy" in (self.app.conf.result_backend_transport_options or {})
        self._subscribing = threading.RLock()
        self._failure: tuple[float, str] = (0, "")

    @property
    def in_worker(self) -> bool:
        return Process.is_worker

    def is_hurried(self) -> bool:
        return not (self.in_worker or self._has_own_policy or _waiting.get())

    def away(self, error: BaseException) -> OperationalError:
        return OperationalError(f"Cannot reach the result backend {self.as_uri()}: {error}")

    @property
    def client(self) -> Any:
        # Chosen each time, as a worker makes its backend before it knows that it is one.
        return self._workers_client if self.in_worker else self._hurried_client

    def on_task_call(self, producer: Any, task_id: str) -> None:
        asked_at = time.monotonic()
        with self._subscribing:
            # Threads that share a backend also share a failure, or each would wait its turn to time out.
            if self._failure[0] > asked_at:
                raise OperationalError(self._failure[1])
            try:
                with self._as_operational_error():
                    super().on_task_call(producer, task_id)
            except OperationalError as error:
                self._failure = time.monotonic(), str(error)
                self.result_consumer.subscribed_to.discard(self.get_key_for_task(task_id))
                raise

    def apply_chord(self, *args: Any, **kwargs: Any) -> Any:
        # Celery 5.7 would keep each member's handle and subscription until somebody waited for it.
        with _preparing_chord.set(True):
            return super().apply_chord(*args, **kwargs)

    def add_pending_result(self, result: Any, weak: bool = False, start_drainer: bool = True) -> Any:
        return super().add_pending_result(result, weak or _preparing_chord.get(), start_drainer)

    def ensure(self, fun: Callable[..., Any], args: tuple[Any, ...], **policy: Any) -> Any:
        if policy or not self.is_hurried():
            stock_way = partial(super().ensure, fun, args, **policy)
            return stock_way() if policy else self._patiently(partial(fun, *args), stock_way)
        with self._as_operational_error():
            return fun(*args)

    # Storing a result also takes these, which Celery tries only once.

    def get(self, key: Any) -> Any:
        return self._patiently(partial(super().get, key))

    def mget(self, keys: Any) -> Any:
        return self._patiently(partial(super().mget, keys))

    def on_chord_part_return(self, *args: Any, **kwargs: Any) -> Any:
        return self._patiently(partial(super().on_chord_part_return, *args, **kwargs))

    def _patiently(self, action: Callable[[], Any], otherwise: Callable[[], Any] | None = None) -> Any:
        """Repeat `action` for as long as the worker would wait for its broker."""
        reported = False
        while Server.is_patient() and not self._has_own_policy:
            try:
                return action()
            except (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError) as error:
                if not reported:
                    logger.warning("beatqueue is waiting for the result backend. %s", error)
                    reported = True
                # After a failover, only a new connection finds the new primary.
                self.client.connection_pool.disconnect(inuse_connections=False)
                time.sleep(PATIENT_PAUSE_SECONDS)
        return (otherwise or action)()

    @contextmanager
    def _as_operational_error(self) -> Iterator[None]:
        try:
            yield
        except self.connection_errors as error:
            raise self.away(error) from None
        except RuntimeError as error:
            # What Celery raises once its retries are spent.
            if not isinstance(error.__cause__, self.connection_errors):
                raise
            raise self.away(error.__cause__) from None

    @cached_property
    def _workers_client(self) -> Any:
        return Overfilling(connection_pool=self._get_pool(**self.connparams))

    @cached_property
    def _hurried_client(self) -> Any:
        seconds = Options.read(self.app.conf.broker_transport_options or {}).publish_timeout * TIMEOUT_SHARE
        parameters = dict(self.connparams)
        for name in ("socket_timeout", "socket_connect_timeout"):
            if not (is_set(self.app, f"redis_{name}") or f"{name}=" in (self.url or "")):
                parameters[name] = seconds
        return self._create_client(**parameters)


class WorkersResultBackend(ResultBackend):
    in_worker = True


def replace_stock_backend(app: Any) -> None:
    """For a worker that was given only the transport."""
    kind, url = backends.by_url(app.backend_cls or app.conf.result_backend, app.loader)
    if kind is stock.RedisBackend:
        # By name, which also reaches a child that is spawned.
        name = f"{__name__}:{WorkersResultBackend.__name__}"
        app.backend_cls = f"{name}+{url}" if url else name
        forget_backend(app)
