from contextlib import contextmanager

from beatqueue.testing.celery_internals import drop_subscriptions


@contextmanager
def listening_for_results(app):
    consumer = app.backend.result_consumer
    # Valkey 8.0.1 answers an error when Celery 5.6 unsubscribes again with no subscription left.
    consumer.consume_from("never-finishes")
    try:
        yield
    finally:
        drop_subscriptions(consumer)
