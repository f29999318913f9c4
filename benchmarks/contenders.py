"""The systems that are compared, as the Celery settings that select each."""

from typing import Any

OURS = "beatqueue"
STOCK = "stock"
REDIS_PLUS = "redis-plus"
# These are not Celery. See `peers`.
DRAMATIQ = "dramatiq"
BULLMQ = "bullmq"

CONTENDERS: dict[str, dict[str, Any]] = {
    OURS: {"broker_transport": "beatqueue:Transport"},
    STOCK: {},
    REDIS_PLUS: {"broker_transport": "celery_redis_plus.transport:Transport"},
}
