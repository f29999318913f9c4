"""One run, from starting the servers to the audit."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random

from celery import Celery
from kombu.exceptions import OperationalError

from beatqueue.queues.queues import Queues
from beatqueue.queues.records import DeadLetter
from chaos.audit import Audit, audit, audit_limits, audit_outbox
from chaos.faults import Saboteur, shuffled_rounds
from chaos.fleet import Fleet
from chaos.ledger import Ledger
from chaos.outbox import Outbox
from chaos.overlaps import read_spans
from chaos.plan import Plan
from chaos.producer import Producer
from chaos.topologies import TOPOLOGIES

TICK_SECONDS = 0.02
START_SECONDS = 120
QUIET_LOOKS = 3


@dataclass(frozen=True)
class Outcome:
    audit: Audit
    faults: Counter[str]
    complaints: list[str]
    letters: list[DeadLetter]

    @property
    def passed(self) -> bool:
        return not self.complaints and not any(self.audit.breaches.values())


class Run:
    def __init__(self, plan: Plan, directory: Path, log: Callable[[str], None]) -> None:
        self._plan, self._directory, self._log = plan, directory, log
        self._ledger = Ledger(directory / "ledger")
        self._spans = directory / "spans"
        self._faults: Counter[str] = Counter()
        self._complaints: list[str] = []

    def execute(self) -> Outcome:
        plan = self._plan
        with ExitStack() as stack:
            topology = TOPOLOGIES[plan.topology](self._directory)
            topology.start()
            stack.callback(topology.close)
            options = topology.settings.get("broker_transport_options", {})
            settings = topology.settings | {
                "broker_transport": plan.transport,
                "broker_transport_options": options | {"lease_seconds": plan.lease_seconds},
                "chaos_ledger": str(self._ledger.path),
                "chaos_spans": str(self._spans),
            }
            app = stack.enter_context(Celery("chaos", set_as_current=False, changes=settings))
            self._queues = stack.enter_context(Queues(app))
            fleet = Fleet(plan.pools, self._directory, settings, patience=2 * plan.patience_seconds)
            self._fleet = stack.enter_context(closing(fleet))
            self._outbox = outbox = stack.enter_context(closing(Outbox(plan, self._directory, settings)))
            outbox.start()
            self._saboteur = Saboteur(fleet, topology, plan.lease_seconds)
            self._producer = producer = Producer(app, plan)
            producer.start()
            stack.callback(producer.stopping.set)

            if not self._wait(
                lambda: all(w.is_fit for w in fleet.workers) or bool(fleet.complaints), START_SECONDS
            ):
                self._complaints.append("The workers did not start.")
            elif not self._wait(outbox.is_ready, START_SECONDS):
                self._complaints.append("The scheduler did not start.")
            elif not fleet.complaints:
                self._send_and_strike()
                self._drain()
            letters = self._queues.dead()
            self._ledger.catch_up()
            verdict = audit(plan, producer.attempted, producer.doubtful, self._ledger, letters)
            verdict |= audit_limits(read_spans(self._spans), self._saboteur.absences)
            verdict |= audit_outbox(outbox.transactions(), self._ledger, letters)
            complaints = self._complaints + fleet.complaints + outbox.complaints
            return Outcome(verdict, self._faults, complaints, letters)

    def _send_and_strike(self) -> None:
        """Tasks are released in shares, and a fault falls while workers are in the thick of each."""
        kinds = shuffled_rounds(self._plan.kinds, Random(f"kinds {self._plan.seed}"))
        for index, kind in enumerate(islice(kinds, self._plan.faults)):
            if (victim := self._strike(index, kind)) is None:
                self._complaints.append(f"There was no target for {kind}.")
                break
            self._faults[kind] += 1
            self._log(f"fault {index + 1}: {kind} on {victim}, {len(self._ledger.started):,} tasks in")
        self._producer.allowance = self._plan.tasks

    def _strike(self, index: int, kind: str) -> str | None:
        plan, started, chance = self._plan, self._ledger.started, Random(f"fault {index} {self._plan.seed}")
        share = plan.tasks / (plan.faults + 1)
        if not self._wait(lambda: self._saboteur.has_target(kind), START_SECONDS):
            return None
        self._producer.allowance = round((index + 1) * share)
        goal = (index + chance.uniform(0.1, 0.6)) * share
        # Tasks that an earlier fault has stranded or killed must not hold up the next.
        self._wait(lambda: len(started) >= goal, plan.lease_seconds)
        while self._wait(lambda: self._saboteur.has_target(kind), START_SECONDS):
            if victim := self._saboteur.strike(kind, chance):
                return victim
        return None

    def _drain(self) -> None:
        patience = self._plan.patience_seconds
        self._wait(lambda: any(worker.is_fit for worker in self._fleet.workers), START_SECONDS)
        if not self._wait(lambda: self._saboteur.is_done and not self._producer.is_alive(), patience):
            self._producer.stopping.set()
            self._producer.join(patience)
        if self._producer.accepted < self._plan.tasks:
            self._complaints.append(f"Only {self._producer.accepted:,} tasks could be sent.")
        if not self._wait(self._outbox.is_empty, patience):
            self._complaints.append("The outbox did not empty.")
        # Depths are no snapshot, so one look could miss a task on the move.
        if not self._wait(lambda: all(self._is_empty() for _ in range(QUIET_LOOKS)), patience):
            self._complaints.append(f"The queues did not empty: {self._queues.depths()}")
        if trimmed := sum(depth.trimmed for depth in self._queues.depths()):
            self._complaints.append(f"{trimmed:,} dead letters were trimmed, so their tasks count as lost.")

    def _is_empty(self) -> bool:
        time.sleep(5 * TICK_SECONDS)
        try:
            depths = self._queues.depths()
        except OperationalError:
            return False
        return not any(d.ready or d.delayed or d.running or d.prefetched or d.orphaned for d in depths)

    def _wait(self, condition: Callable[[], bool], patience: float) -> bool:
        """Keep everything going until `condition` holds, or no task has moved for `patience` seconds."""
        seen, give_up_at = None, 0.0
        while True:
            self._saboteur.repair()
            self._fleet.supervise()
            self._outbox.supervise(self._producer.allowance)
            self._ledger.catch_up()
            if condition():
                return True
            if (moves := self._ledger.entries + self._producer.accepted) != seen:
                seen, give_up_at = moves, time.monotonic() + patience
            elif time.monotonic() > give_up_at:
                return False
            time.sleep(TICK_SECONDS)
