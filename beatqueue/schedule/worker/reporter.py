"""Getting reports to Valkey without ever holding up or failing a run."""

import logging
import os
import time
from collections import deque
from dataclasses import replace
from threading import Lock, Thread

from beatqueue.broker.errors import BrokerError
from beatqueue.broker.run_reports import RunReports
from beatqueue.broker.server import Server
from beatqueue.schedule.reports import Report, encode_report

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 0.25
TRY_EVERY_SECONDS = 0.5
MOST_WAITING = 500


class Reporter:
    """One brief try. After a failure, reports wait in order for a thread that keeps trying."""

    _is_retrying: bool

    def __init__(self, shared: Server) -> None:
        options = replace(shared.options, publish_timeout=TIMEOUT_SECONDS)
        self.server = Server(shared.address, options, always_hurried=True)
        self._patient_server = Server(shared.address, shared.options, always_hurried=True)
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def send(self, namespace: str, report: Report) -> None:
        raw = encode_report(report)
        if not self._is_retrying:
            try:
                RunReports(self.server, namespace).add([raw])
                return
            except BrokerError as error:
                logger.warning("The history of scheduled runs will be late. %s", error)
        with self._lock:
            self._waiting.append((namespace, raw))
            if not self._is_retrying:
                self._is_retrying = True
                Thread(target=self._retry, name="beatqueue-reports", daemon=True).start()

    def _start_afresh(self) -> None:
        self._lock = Lock()
        self._waiting = deque[tuple[str, bytes]](maxlen=MOST_WAITING)
        self._is_retrying = False

    def _retry(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._is_retrying = False
                    return
                namespace, raw = self._waiting.popleft()
            while not self._try(namespace, raw):
                time.sleep(TRY_EVERY_SECONDS)

    def _try(self, namespace: str, raw: bytes) -> bool:
        try:
            RunReports(self._patient_server, namespace).add([raw])
        except BrokerError:
            return False
        return True
