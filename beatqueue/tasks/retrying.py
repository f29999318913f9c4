"""Attempts, and the waits between them."""

import random
from datetime import timedelta
from typing import Any, NoReturn

from celery.exceptions import MaxRetriesExceededError, Retry, TaskPredicate
from celery.utils.time import maybe_iso8601, maybe_make_aware

from beatqueue.tasks.errors import PayloadError, PermanentError

DEFAULT_ATTEMPTS = 3
DEFAULT_BACKOFF_SECONDS = 1.0
DEFAULT_BACKOFF_CAP_SECONDS = 600.0
# Jitter makes a wait up to this many times longer, never shorter.
JITTER_FACTOR = 1.25
# Far past any cap, and short of overflowing a float.
MAX_DOUBLINGS = 100

# TaskPredicate covers Retry, Ignore and Reject, by which a task chooses its own end.
_FINAL = (PayloadError, PermanentError, TaskPredicate)


def backoff_seconds(retries: int, first: float, cap: float, jitter: bool) -> float:
    """The wait after a run that followed `retries` earlier ones."""
    spread = JITTER_FACTOR if jitter else 1
    longest = min(first * 2 ** min(retries, MAX_DOUBLINGS) * spread, cap)
    return round(random.uniform(longest / spread, longest), 3)


class Retrying:
    name: str
    app: Any
    request: Any
    default_retry_delay: float
    beatqueue_schema: Any
    #: The first wait in seconds, or None for Celery's fixed `default_retry_delay`.
    beatqueue_backoff: float | None

    def retry(
        self,
        args: Any = None,
        kwargs: Any = None,
        exc: BaseException | None = None,
        throw: bool = True,
        eta: Any = None,
        countdown: float | None = None,
        max_retries: int | None = None,
        **options: Any,
    ) -> Any:
        # Celery's autoretry_for comes through here too.
        if isinstance(exc, _FINAL):
            raise exc
        request = self.request
        if eta is None and countdown is None and self.beatqueue_backoff is not None:
            cap = getattr(self, "retry_backoff_max", max(DEFAULT_BACKOFF_CAP_SECONDS, self.beatqueue_backoff))
            jitter = getattr(self, "retry_jitter", True)
            countdown = backoff_seconds(request.retries, self.beatqueue_backoff, cap, jitter)
        try:
            # A worker would discard that attempt as revoked, and the failure with it.
            if "expires" not in options and self._expires_before(eta, countdown):
                raise exc or MaxRetriesExceededError(f"{self.name}[{request.id}] expires before its retry")
            return super().retry(  # type: ignore[misc]
                args=args, kwargs=kwargs, exc=exc, throw=throw, eta=eta, countdown=countdown,
                max_retries=max_retries, **options,
            )  # fmt: skip
        except Exception as error:
            if not request.called_directly:
                request.beatqueue_retry_raised = True
            if isinstance(error, MaxRetriesExceededError) and self.beatqueue_schema.received.has_secrets:
                # Celery's message spells out the arguments.
                error.args = (f"Can't retry {self.name}[{request.id}]",)
                error.task_args, error.task_kwargs = [], {}
            raise

    def _expires_before(self, eta: Any, countdown: float | None) -> bool:
        if self.request.is_eager or not self.request.expires:
            return False
        wait = timedelta(seconds=self.default_retry_delay if countdown is None else countdown)
        expires, due = (
            maybe_make_aware(maybe_iso8601(time), self.app.timezone)
            for time in (self.request.expires, self.app.now() + wait if countdown or not eta else eta)
        )
        return bool(expires <= due)

    def retry_or_raise(self, error: Exception) -> NoReturn:
        """Decide what follows an exception from the task's body."""
        if (
            # With autoretry_for, Celery's own wrapper decides.
            getattr(self, "autoretry_for", None) is not None
            or isinstance(error, tuple(getattr(self, "dont_autoretry_for", ())))
            # The body called retry() itself, and that gave up.
            or getattr(self.request, "beatqueue_retry_raised", False)
        ):
            raise error
        raise self.retry(exc=error, **getattr(self, "retry_kwargs", {}))

    def apply(self, *args: Any, **options: Any) -> Any:
        try:
            return super().apply(*args, **options)  # type: ignore[misc]
        except Retry as retry:
            # With task_eager_propagates, Celery raises Retry in the caller instead of running again.
            if retry.sig is None or retry.sig.task != self.name:
                raise
            again = retry.sig
        return again.apply(throw=True)
