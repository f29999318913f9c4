"""The faults. Each is named "<signal>-<target>", apart from dropped connections and a topology's own."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import inf
from random import Random

import psutil

from chaos.fleet import Fleet, Worker
from chaos.overlaps import Absence
from chaos.topologies import Topology

DROP = "drop-connections"
_SIGNALS = {"term": signal.SIGTERM, "kill": signal.SIGKILL, "stop": signal.SIGSTOP}
# A machine is a worker with all that it started.
_TARGETS = ("worker", "machine", "child", "keeper", "server")
KINDS = (*(f"{how}-{target}" for target in _TARGETS for how in _SIGNALS), DROP)


def shuffled_rounds(kinds: Sequence[str], chance: Random) -> Iterator[str]:
    """Every kind comes once before any comes again."""
    while True:
        yield from chance.sample(kinds, len(kinds))


class Saboteur:
    def __init__(self, fleet: Fleet, topology: Topology, lease_seconds: float) -> None:
        self._fleet, self._topology, self._lease_seconds = fleet, topology, lease_seconds
        self._repairs: list[tuple[float, Callable[[], None]]] = []
        self._server_is_away = False
        self.absences: list[Absence] = []

    def has_target(self, kind: str) -> bool:
        target = kind.partition("-")[2]
        if kind == DROP or target == "server" or kind in self._topology.faults:
            return not self._server_is_away and self._topology.is_whole()
        return bool(self._candidates(target))

    def strike(self, kind: str, chance: Random) -> str | None:
        """Return what was hit, or None if the target has just gone."""
        word, _, target = kind.partition("-")
        # Some are over within a lease, and some outlast it.
        until = time.monotonic() + self._lease_seconds * chance.choice((0.1, 0.5, 1.2, 2.5))
        if kind in self._topology.faults:
            self._await_server(self._topology.strike(kind, chance), chance)
            return "the servers"
        if kind != DROP and target != "server":
            return self._strike_worker(_SIGNALS[word], target, chance, until)
        if kind == DROP:
            self._topology.drop_connections(chance)
        else:
            self._await_server(self._topology.stop_server(chance, _SIGNALS[word]), chance)
        return "the server"

    def repair(self) -> None:
        now = time.monotonic()
        due = [repair for at, repair in self._repairs if at <= now]
        self._repairs = [(at, repair) for at, repair in self._repairs if at > now]
        for repair in due:
            repair()

    @property
    def is_done(self) -> bool:
        return not self._repairs

    def _candidates(self, target: str) -> list[tuple[Worker, list[psutil.Process]]]:
        fit = (worker for worker in self._fleet.workers if worker.is_fit)
        return [(worker, parts) for worker in fit if (parts := _parts(worker, target))]

    def _await_server(self, bring_back: Callable[[], None], chance: Random) -> None:
        self._server_is_away = True
        until = time.monotonic() + self._lease_seconds * chance.choice((0, 0.2, 1.2))

        def repair() -> None:
            bring_back()
            self._server_is_away = False

        self._repairs.append((until, repair))

    def _strike_worker(self, how: signal.Signals, target: str, chance: Random, until: float) -> str | None:
        if not (candidates := self._candidates(target)):
            return None
        worker, parts = chance.choice(candidates)
        victims = parts if target == "machine" else [chance.choice(parts)]
        struck_at = time.monotonic()
        _send(victims, how)
        if how == signal.SIGSTOP:
            worker.frozen = True

            def thaw() -> None:
                _send(victims, signal.SIGCONT)
                worker.frozen = False
                self._excuse(worker, struck_at, time.monotonic())

            self._repairs.append((until, thaw))
        elif target in ("worker", "machine"):
            worker.doomed_at = time.monotonic()
            if how == signal.SIGKILL:
                # Its children may outlive it.
                self._excuse(worker, struck_at, inf)
        elif target == "keeper":
            # On a busy machine its successor may take longer to start than a short lease lasts.
            self._excuse(worker, struck_at, struck_at + self._lease_seconds)
        return worker.name

    def _excuse(self, worker: Worker, start: float, end: float) -> None:
        """A task that was given its place before a freeze may start a little after it."""
        self.absences.append(Absence(worker.name, start, end + self._lease_seconds))


def _parts(worker: Worker, target: str) -> list[psutil.Process]:
    if target == "worker":
        return [worker.main]
    if target == "machine":
        # The keeper first, so that it has no time to tidy up after the rest.
        return [*worker.descendants(keeper=True), worker.main, *worker.descendants(keeper=False)]
    return worker.descendants(keeper=target == "keeper")


def _send(victims: Sequence[psutil.Process], how: signal.Signals) -> None:
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(how)
