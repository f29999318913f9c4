from contextlib import contextmanager


@contextmanager
def listening_for_results(app):
    consumer = app.backend.result_consumer
    # Valkey 8.0.1 answers an error when Celery 5.6 unsubscribes again with no subscription left.
    consumer.consume_from("never-finishes")
    try:
        yield
    finally:
        consumer.stop()
        # A result handle that is collected later would wait for the server to come back.
        consumer._pubsub = None
