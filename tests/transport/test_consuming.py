"""Plain kombu consumers, as apps and Celery's own tools use them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from kombu import Consumer, Queue

from beatqueue.broker import dead_letters
from beatqueue.testing.waiting import wait_for


def test_three_consumers_that_requeue_three_messages_leave_exactly_three(connect, valkey):
    for number in range(3):
        connect(valkey.url).Producer().publish(number, routing_key="inbox")

    def requeue_often(connection):
        with connection.SimpleQueue("inbox") as inbox:
            for _ in range(1000):
                inbox.get(timeout=30).requeue()
        connection.release()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(requeue_often, [connect(valkey.url) for _ in range(3)]))
    assert valkey.client.llen("inbox") == 3
    with connect(valkey.url).SimpleQueue("inbox") as inbox:
        assert sorted(inbox.get_nowait().payload for _ in range(3)) == [0, 1, 2]


def test_a_consumer_holds_no_more_than_its_prefetch_and_gives_it_back_on_close(connect, valkey):
    connection, received = connect(valkey.url), []
    for number in range(5):
        connection.Producer().publish(number, routing_key="inbox")
    with Consumer(connection, [Queue("inbox")], on_message=received.append, prefetch_count=2):
        connection.drain_events(timeout=30)
        connection.drain_events(timeout=30)
        with pytest.raises(TimeoutError):
            connection.drain_events(timeout=0.1)
        received[0].ack()
        connection.drain_events(timeout=30)
        received[1].reject()
    server = connection.transport.server
    connection.release()

    assert dead_letters.boxes(server) == [dead_letters.Box("rejected", "inbox")]
    with connect(valkey.url).SimpleQueue("inbox") as inbox:
        left = [inbox.get_nowait() for _ in range(3)]
    assert [(message.payload, "redelivered" in message.delivery_info) for message in left] == [
        (2, True),
        (3, False),
        (4, False),
    ]


def test_queue_declare_counts_messages_of_every_priority(connect, valkey):
    connection = connect(valkey.url, global_keyprefix="shop:")
    for priority in (0, 5, 9):
        connection.Producer().publish("hello", routing_key="inbox", priority=priority)
    channel = connection.default_channel
    assert channel.queue_declare("inbox", passive=True).message_count == 3
    assert channel.client.llen("inbox") == 1


def test_inspect_calls_that_time_out_or_are_killed_leave_no_keys(project, valkey):
    settings = {"control_queue_expires": 1, "broker_transport_options": {"lease_seconds": 1}}
    shop = project.define("", **settings)
    worker = project.worker()
    assert shop.app.control.ping([worker.name], timeout=20)
    wait_for(lambda: valkey.client.exists(project.server.keys.promoters))
    before = set(valkey.client.keys())

    for _ in range(500):
        shop.app.control.inspect(timeout=0.0001).stats()
    abandoned = project.start("celery", "inspect", "stats", "--timeout", "600")
    abandoned.wait_for_output("OK")
    abandoned.kill()
    assert set(valkey.client.keys()) - before
    wait_for(lambda: set(valkey.client.keys()) <= before, "the keys to go")
