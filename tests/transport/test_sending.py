import json
import signal
import subprocess
import sys
import time

import kombu
import pytest
from kombu.exceptions import OperationalError

from beatqueue.broker.sending import MAX_MESSAGE_BYTES

SHOP = "@app.task\ndef note(value=None): record('ran', value)"

FORKING_PRODUCER = """
import os, threading
from shop import note

note.delay("before")
child = os.fork()

def send(thread):
    for number in range(10):
        note.delay([bool(child), thread, number])

threads = [threading.Thread(target=send, args=(thread,)) for thread in range(20)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
if child:
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_send_to_a_dead_or_frozen_server_raises_and_is_not_retried_by_kombu(project, valkey, fault, warm):
    shop = project.define(SHOP)
    if warm:
        shop.note.delay()
    valkey.process.signal(fault)
    for _ in range(2):
        started = time.monotonic()
        with pytest.raises(OperationalError, match=f"127.0.0.1:{valkey.port}"):
            shop.note.delay()
        # Room for a busy machine, but not for a second `publish_timeout`.
        assert time.monotonic() - started < 3.5


def test_a_send_whose_reply_is_lost_is_queued_once(project, valkey, proxy):
    shop = project.define(SHOP, broker_url=proxy.url)
    shop.note.delay("loads the script")
    proxy.lose_reply_to(b"echoed")
    shop.note.delay("echoed")
    assert (proxy.replies_lost, valkey.client.llen("celery")) == (1, 2)


def test_a_send_works_at_once_after_the_server_restarts(project, valkey):
    shop = project.define(SHOP)
    shop.note.delay()
    valkey.kill()
    valkey.start()
    result = shop.note.delay()
    assert result.id.encode() in valkey.client.lindex("celery", 0)


def test_threads_on_both_sides_of_a_fork_share_no_socket(project, valkey):
    project.write(SHOP)
    subprocess.run([sys.executable, "-c", FORKING_PRODUCER], cwd=project.directory, check=True, timeout=60)
    sent = [json.loads(raw)["headers"]["argsrepr"] for raw in valkey.client.lrange("celery", 0, -1)]
    assert len(sent) == len(set(sent)) == 401


def test_a_message_past_the_size_limit_is_refused_and_a_large_one_is_not(project, valkey):
    shop = project.define(SHOP)
    with pytest.raises(OperationalError, match="limit is 128 MiB"):
        shop.note.delay("x" * (MAX_MESSAGE_BYTES * 3 // 4))
    assert valkey.client.llen("celery") == 0
    shop.note.delay("x" * 5_000_000)
    project.worker()
    assert project.wait_for_records("ran") == ["x" * 5_000_000]


def test_a_task_that_no_queue_would_get_is_refused(project):
    shop = project.define(SHOP)
    with pytest.raises(OperationalError, match="No queue is bound to exchange 'orders'"):
        shop.note.apply_async(exchange="orders", routing_key="nowhere", declare=[])


if kombu.VERSION >= (5, 7):

    def test_a_batch_goes_in_one_step_and_an_exception_discards_it(project, valkey):
        shop = project.define(SHOP)
        with shop.app.producer_or_acquire() as producer:
            with producer.batch():
                for number in range(5):
                    shop.note.apply_async((number,), producer=producer)
                assert valkey.client.llen("celery") == 0
            with pytest.raises(KeyError), producer.batch():
                shop.note.apply_async(("discarded",), producer=producer)
                raise KeyError
        assert valkey.client.llen("celery") == 5
        project.worker()
        assert project.wait_for_records("ran", 5) == [0, 1, 2, 3, 4]
