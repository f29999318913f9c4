"""Sits between Celery's requests and its pool, to learn when each task really ends."""

from collections.abc import Callable
from functools import partial
from typing import Any

from billiard.einfo import ExceptionInfo
from celery.concurrency import prefork, solo, thread
from celery.exceptions import TimeLimitExceeded

from beatqueue.transport.message import load_json
from beatqueue.worker import celery_internals
from beatqueue.worker.delivery import Delivery
from beatqueue.worker.verdicts import settle_cut_short, settle_failure


class PoolWatch:
    def __init__(self, pool: Any, on_end: Callable[[Delivery], None]) -> None:
        self.pool = pool
        self.forks = isinstance(pool, prefork.TaskPool)
        self.is_solo = isinstance(pool, solo.TaskPool)
        self.has_threads = isinstance(pool, thread.TaskPool)
        self._in_process = self.is_solo or self.has_threads or pool.is_green
        # By request: the deliveries that are in the pool, or on their way there.
        self.running: dict[Any, Delivery] = {}
        self._on_end = on_end
        self._apply_async, pool.apply_async = pool.apply_async, self._apply_watched

    def size(self) -> int:
        return 1 if self.is_solo else celery_internals.pool_size(self.pool)

    def take_back_unsent(self) -> list[Delivery]:
        """Remove the deliveries that the pool accepted, but has not passed to a child."""
        unsent = []
        for delivery in list(self.running.values()) if self.forks else ():
            if delivery.job is None or celery_internals.take_back_unsent(delivery.job, self.pool):
                del self.running[delivery.request]
                delivery.in_pool = False
                unsent.append(delivery)
        return unsent

    def keep_waiting_for_jobs(self) -> None:
        if self.forks:
            celery_internals.keep_waiting_for(delivery.job for delivery in self.running.values())

    def _apply_watched(self, target: Any, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        delivery = self.running.get(getattr(options.get("accept_callback"), "__self__", None))
        if delivery is None:
            return self._apply_async(target, args, kwargs, **options)
        delivery.in_pool = True
        on_error = options["error_callback"]
        options["callback"] = partial(self._on_result, delivery, options["callback"], on_error)
        if self._in_process:
            target = partial(_catching, delivery, target)
            message = delivery.request.message
            if delivery.token and len(args) == 6 and args[3] is message.body and message.is_plain_json:
                # The tracer would decode the body again, and slowly. It takes one with no type as it is.
                args = (*args[:3], load_json(message.body), None, None)
            if options.get("timeout"):
                options["timeout_callback"] = partial(self._on_timeout, delivery, options["timeout_callback"])
            return self._apply_async(target, args, kwargs, **options)
        options["error_callback"] = partial(self._on_error, delivery, on_error)
        delivery.job = self._apply_async(target, args, kwargs, **options)
        return delivery.job

    def _on_result(self, delivery: Delivery, on_result: Any, on_error: Any, result: Any) -> None:
        if isinstance(result, ExceptionInfo):
            self._on_error(delivery, on_error, result)
            return
        failed, value, _ = result
        try:
            if failed:
                settle_failure(delivery, value, partial(on_result, result), in_task=True)
            elif delivery.was_killed:
                # Celery reports a killed greenlet as a success.
                settle_cut_short(delivery)
            else:
                try:
                    on_result(result)
                finally:
                    delivery.outcomes.succeed(delivery)
        finally:
            self._on_end(delivery)

    def _on_error(self, delivery: Delivery, on_error: Any, failure: Any) -> None:
        if delivery.request not in self.running:
            on_error(failure)
            return
        try:
            settle_failure(delivery, failure, partial(on_error, failure), in_task=False)
        finally:
            self._on_end(delivery)

    def _on_timeout(self, delivery: Delivery, on_timeout: Any, soft: bool, seconds: float) -> None:
        """A green pool reports a time limit here, and nowhere else."""
        try:
            raise TimeLimitExceeded(seconds)
        except TimeLimitExceeded:
            self._on_error(delivery, lambda _: on_timeout(soft, seconds), ExceptionInfo())


def _catching(delivery: Delivery, target: Any, *args: Any) -> Any:
    """What escapes Celery's tracer would otherwise end a thread or greenlet with no callback at all."""
    try:
        return target(*args)
    except Exception:
        return ExceptionInfo()
    except BaseException:
        delivery.was_killed = True
        raise
