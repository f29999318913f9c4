"""A worker that was given no queues also consumes those that `@task(queue=...)` names."""

from typing import Any

import click
from celery.utils.text import str_to_list
from kombu import Queue

from beatqueue.tasks.celery_internals import has_queue_selection
from beatqueue.tasks.sending import Sending


def consume_named_queues(sender: Any, **_: Any) -> None:
    """A `worker_init` receiver: by then every task is imported, and -Q and -X are applied."""
    app = sender.app
    # The worker keeps neither flag, and Celery 5.6 turns -X into a selection.
    command = click.get_current_context(silent=True)
    flags = command.params if command else {}
    excluded = str_to_list(flags.get("exclude_queues")) or ()
    if flags.get("queues") or (has_queue_selection(app) and not excluded):
        return
    queues = app.amqp.queues
    for task in app.tasks.values():
        queue = getattr(task, "queue", None)
        if not (queue and isinstance(task, Sending)):
            continue
        if not isinstance(queue, Queue):
            if queue not in queues and not queues.create_missing:
                # Celery refuses to send to it.
                continue
            queue = queues[queue]
        if queue.name not in excluded:
            queues.select_add(queue)
