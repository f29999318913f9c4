"""`celery`, with a worker that also consumes every queue that `task_routes` or a task names."""

from typing import Any

from celery import maybe_patch_concurrency


def consume_routed_queues(instance: Any, **_: Any) -> None:
    from celery.exceptions import QueueNotFound

    app = instance.app
    for name, task in app.tasks.items():
        named = {"queue": queue} if (queue := getattr(task, "queue", None)) else {}
        try:
            app.amqp.queues.select_add(app.amqp.router.route(named, name, (), {}, task)["queue"])
        except QueueNotFound, LookupError, TypeError, AttributeError:
            continue  # Its router needs the call's arguments.


if __name__ == "__main__":
    # gevent must patch before the rest of Celery is imported.
    maybe_patch_concurrency()

    from celery import signals
    from celery.bin.celery import main

    signals.celeryd_after_setup.connect(consume_routed_queues)
    main()
