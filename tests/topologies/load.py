"""A producer that keeps sending through a fault, and remembers which sends returned."""

import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

from kombu.exceptions import OperationalError

from beatqueue.testing.waiting import wait_for
from tests.topologies.shop import QUEUES


class Load:
    def __init__(self, project):
        self.accepted = []
        self.stopping = threading.Event()
        self._project = project

    def send(self):
        for number in count():
            if self.stopping.wait(0.01):
                return
            with suppress(OperationalError):
                options = {"queue": QUEUES[number % len(QUEUES)], "countdown": None if number % 5 else 0.2}
                self._project.shop.note.apply_async([number], ignore_result=True, **options)
                self.accepted.append(number)

    def wait_for_more(self):
        wanted = len(self.accepted) + 20
        wait_for(lambda: len(self.accepted) > wanted and self.accepted[wanted] in self._runs(), "more runs")

    def assert_each_ran_once(self):
        wait_for(lambda: self._runs().keys() >= set(self.accepted), "every accepted task to run")
        assert max(self._runs().values()) == 1

    def _runs(self):
        return Counter(value for value in self._project.records("noted") if isinstance(value, int))


@contextmanager
def steady_load(project):
    load = Load(project)
    thread = threading.Thread(target=load.send)
    thread.start()
    try:
        load.wait_for_more()
        yield load
    finally:
        load.stopping.set()
        thread.join()
