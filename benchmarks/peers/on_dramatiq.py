"""Dramatiq as a contender. `send` prints the seconds that it took."""

import os
import sys
import time
from pathlib import Path

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.ledger import Ledger

ledger = Ledger(Path(os.environ["BENCHMARK_LEDGER"]))
dramatiq.set_broker(broker := RedisBroker(url=os.environ["BENCHMARK_URL"]))  # type: ignore[no-untyped-call]


@dramatiq.actor
def work(number: int) -> None:
    ledger.record(number)


def main(command: str) -> None:
    if command == "work":
        arguments = ["-m", "dramatiq", "benchmarks.peers.on_dramatiq", "--processes", "2"]
        os.execv(sys.executable, [sys.executable, *arguments])
    broker.client.ping()
    began = time.perf_counter()
    for number in range(int(os.environ["BENCHMARK_SIZE"])):
        work.send(number)
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main(sys.argv[1])
