"""The verdict: what became of every task id."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from beatqueue.broker.dead_letters import Reason
from beatqueue.queues.records import DeadLetter
from chaos.ledger import Ledger
from chaos.outbox import Transactions
from chaos.overlaps import Absence, Span, crowds, unexcused
from chaos.plan import CONCURRENCY_LIMIT, FIRST_OUTBOX_NUMBER, Plan


@dataclass(frozen=True)
class Audit:
    counts: dict[str, int]
    # Task numbers, by the promise that they break.
    breaches: dict[str, list[int]]

    def __or__(self, other: Audit) -> Audit:
        return Audit(self.counts | other.counts, self.breaches | other.breaches)


def audit(
    plan: Plan, attempted: int, doubtful: Collection[int], ledger: Ledger, letters: Sequence[DeadLetter]
) -> Audit:
    dead = {_number(letter) for letter in letters}
    accepted = set(range(attempted)).difference(doubtful)
    unfinished = [letter for letter in letters if _number(letter) not in ledger.succeeded]
    reasons = Counter(
        {_number(letter): letter.reason for letter in unfinished if _number(letter) in accepted}.values()
    )
    blamed = {_number(letter) for letter in letters if letter.reason == Reason.WORKER_LOST}
    counts = {
        "sent": len(accepted),
        "succeeded": len(accepted & ledger.succeeded),
        **{f"dead as {reason}": count for reason, count in sorted(reasons.items())},
        "worker-lost, but never started": len(blamed - ledger.started),
        "worker-lost, but succeeded": len(blamed & ledger.succeeded),
        "late-ack tasks started again": sum(not plan.acks_early(number) for number in ledger.repeats),
        "sends that raised": len(doubtful),
        "sends that raised, but landed": len(ledger.started.intersection(doubtful)),
    }
    # Once a doubtful task has started, it has landed.
    owed = accepted | ledger.started
    breaches = {
        "lost": sorted(owed - ledger.succeeded - ledger.raised - dead),
        "failed, but left no dead letter": sorted(ledger.raised - dead),
        "early-ack tasks started twice": sorted(filter(plan.acks_early, ledger.repeats)),
        "dead for a wrong reason": sorted(
            _number(it) for it in letters if not _is_deserved(plan, ledger, it)
        ),
        "started ahead of time": sorted(ledger.ahead_of_time),
    }
    return Audit(counts, breaches)


def audit_limits(spans: Sequence[Span], absences: Sequence[Absence]) -> Audit:
    """A task that is left waiting for its turn is among the lost."""
    judged = list(crowds(unexcused(spans, absences)))
    counts = {
        "runs under a limit": len(spans),
        "runs that filled their limit": sum(crowd == CONCURRENCY_LIMIT for _, crowd in judged),
        "runs excused, as their worker was frozen or dead": len(spans) - len(judged),
    }
    over = sorted({number for number, crowd in judged if crowd > CONCURRENCY_LIMIT})
    return Audit(counts, {"started over their limit": over})


def audit_outbox(transactions: Transactions, ledger: Ledger, letters: Sequence[DeadLetter]) -> Audit:
    seen = ledger.started | {_number(letter) for letter in letters}
    sent = {number for number in seen if number >= FIRST_OUTBOX_NUMBER}
    counts = {
        "outbox tasks committed": len(transactions.committed),
        "outbox tasks left to the scheduler": transactions.relayed,
        "outbox transactions rolled back": transactions.rolled_back,
        "outbox senders killed": transactions.senders_killed,
    }
    breaches = {
        "committed, but never sent": sorted(transactions.committed - sent),
        "committed, and sent twice": sorted(transactions.committed & ledger.repeats.keys()),
        "sent, but never committed": sorted(sent - transactions.committed),
    }
    return Audit(counts, breaches)


def _number(letter: DeadLetter) -> int:
    return int(letter.task_id or -1)


def _is_deserved(plan: Plan, ledger: Ledger, letter: DeadLetter) -> bool:
    number = _number(letter)
    match letter.reason:
        case Reason.FAILED:
            return number in ledger.raised
        case Reason.WORKER_LOST:
            return plan.acks_early(number)
        case Reason.TOO_MANY_DELIVERIES:
            return not plan.acks_early(number) and number in ledger.repeats
    return False
