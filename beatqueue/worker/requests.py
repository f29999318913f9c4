"""Celery's request for a message that did not come through its strategy."""

from typing import Any

from celery.utils.imports import symbol_by_name
from celery.worker.strategy import hybrid_to_proto2, proto1_to_proto2
from kombu.serialization import prepare_accept_content

from beatqueue.worker.delivery import Delivery, TaskMessage


def request_for(consumer: Any, delivery: Delivery) -> Any:
    """Sends no signal or event. Raises any kind of exception if the task is unknown or unreadable."""
    message = TaskMessage(delivery.raw, None)
    message.delivery, delivery.stamp = delivery, message.stamp
    message.accept = prepare_accept_content(consumer.app.conf.accept_content)
    body, headers, decoded = message.body, message.headers, False
    if isinstance(message.payload, dict):
        convert = hybrid_to_proto2 if "task" in headers else proto1_to_proto2
        body, headers, decoded, _ = convert(message, message.payload)
    task = consumer.app.tasks[headers["task"]]
    delivery.request = symbol_by_name(task.Request)(
        message,
        on_ack=delivery.ack,
        on_reject=delivery.reject,
        app=consumer.app,
        hostname=consumer.hostname,
        eventer=consumer.event_dispatcher,
        task=task,
        body=body,
        headers=headers,
        decoded=decoded,
    )
    return delivery.request
