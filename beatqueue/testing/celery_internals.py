"""The private parts of Celery that moving an app to another server cannot avoid."""

from typing import Any

from beatqueue.app.celery_internals import forget_backend


def forget_connections(app: Any) -> None:
    """The next send and the next result read the app's URLs again."""
    app._pool = app.amqp._producer_pool = None
    forget_backend(app)


def drop_subscriptions(consumer: Any) -> None:
    """A result handle that is collected later would otherwise wait for the server to come back."""
    consumer.stop()
    consumer.subscribed_to.clear()
    consumer._pubsub = None
