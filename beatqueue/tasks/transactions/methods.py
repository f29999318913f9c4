"""A task's ways to send on commit."""

from typing import TYPE_CHECKING, Any

from beatqueue.tasks.transactions.calls import Call
from beatqueue.tasks.transactions.in_django import send_on_commit

if TYPE_CHECKING:
    from beatqueue.tasks.transactions.in_sqlalchemy import Using


class Transactional:
    beatqueue_base: Any
    beatqueue_outbox: bool
    to_wire: Any

    def using(self, session: Any, *, outbox: bool | None = None) -> Using:
        """Check calls now, and send them only if this SQLAlchemy session commits."""
        from beatqueue.tasks.transactions.in_sqlalchemy import Using

        return Using(self, session, self.beatqueue_outbox if outbox is None else outbox)

    def delay_on_commit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Check the call now, and send it only if Django's transaction commits."""
        if self._base_has_its_own("delay_on_commit"):
            args, kwargs = self.to_wire(args, kwargs)
            return super().delay_on_commit(*args, **kwargs)  # type: ignore[misc]
        return self.apply_async_on_commit(args, kwargs)

    def apply_async_on_commit(self, args: Any = None, kwargs: Any = None, **options: Any) -> Any:
        """Takes the options of `apply_async`, `outbox`, and `using` for the alias of a database."""
        if self._base_has_its_own("apply_async_on_commit"):
            return super().apply_async_on_commit(*self.to_wire(args, kwargs), **options)  # type: ignore[misc]
        outbox, alias = options.pop("outbox", self.beatqueue_outbox), options.pop("using", None)
        return send_on_commit(Call.check(self, args, kwargs, options), outbox, alias)

    def _base_has_its_own(self, name: str) -> bool:
        method = getattr(self.beatqueue_base, name, None)
        return method is not None and method.__module__ != "celery.contrib.django.task"
