"""Attribute names. The semantic-conventions package is not imported, as its messaging part is unstable."""

SYSTEM = "messaging.system.name"
# Its former name, by which most backends still recognise a messaging span.
OLD_SYSTEM = "messaging.system"
OPERATION_NAME = "messaging.operation.name"
OPERATION_TYPE = "messaging.operation.type"
DESTINATION = "messaging.destination.name"
MESSAGE_ID = "messaging.message.id"
CONVERSATION_ID = "messaging.message.conversation_id"
CLIENT_ID = "messaging.client.id"
ERROR_TYPE = "error.type"

# As opentelemetry-instrumentation-celery has them.
TASK = "celery.task_name"
RETRIES = "celery.retries"
STATE = "celery.state"

REASON = "beatqueue.dead.reason"
QUEUE_STATE = "beatqueue.queue.state"
REDELIVERED = "beatqueue.redelivered"
DUPLICATE_OF = "beatqueue.duplicate_of"
SCHEDULED_AT = "beatqueue.scheduled_at"


def operation(kind: str) -> dict[str, str]:
    return {SYSTEM: "beatqueue", OPERATION_NAME: kind, OPERATION_TYPE: kind}


def destination(exchange: object, routing_key: object) -> str:
    """Celery sends straight to a queue unless the exchange is a topic or a fanout, whose keys are many."""
    return str(getattr(exchange, "name", exchange) or routing_key or "")
