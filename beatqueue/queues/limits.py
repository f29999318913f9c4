"""Limits on whole queues."""

from datetime import timedelta

from beatqueue.broker import limits
from beatqueue.broker.limits import MAX_CONCURRENCY, MAX_RATE_COUNT, Rule
from beatqueue.broker.locks import MAX_SECONDS
from beatqueue.broker.server import Server
from beatqueue.queues.records import Limit


def read_limits(server: Server) -> dict[str, Limit]:
    return {
        queue: Limit(rule.concurrency, (rule.rate[0], timedelta(seconds=rule.rate[1])) if rule.rate else None)
        for queue, rule in limits.read_queue_limits(server).items()
    }


def as_rule(concurrency: int | None, rate: tuple[int, timedelta] | None) -> Rule:
    if concurrency is not None and not (type(concurrency) is int and 1 <= concurrency <= MAX_CONCURRENCY):
        raise ValueError(
            f"The concurrency must be from 1 to {MAX_CONCURRENCY:,}. To start nothing, pause the queue."
        )
    match rate:
        case None:
            return Rule(concurrency=concurrency)
        case [int(starts), timedelta() as period]:
            if 1 <= starts <= MAX_RATE_COUNT and 0.001 <= period.total_seconds() <= MAX_SECONDS:
                return Rule(concurrency=concurrency, rate=(starts, period.total_seconds()))
    raise ValueError(
        f"A rate must be from 1 to {MAX_RATE_COUNT:,} starts, and a period from 1 ms to 10 years."
    )
