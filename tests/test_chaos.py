import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from beatqueue.queues.records import DeadLetter
from tests.tasks.isolation import own_apps

# Its tasks would otherwise join the app of every other test.
with own_apps():
    from chaos.audit import audit, audit_limits, audit_outbox
    from chaos.faults import KINDS
    from chaos.ledger import Event, Ledger, record
    from chaos.outbox import Transactions
    from chaos.overlaps import Absence, Span
    from chaos.plan import FIRST_OUTBOX_NUMBER, Plan


def letter(number, reason):
    return DeadLetter("", str(number), "", "a", reason, "", "", "", datetime.now(UTC), None, None)


def chaos(directory, monkeypatch, words):
    monkeypatch.setenv("TMPDIR", str(directory))
    command = [sys.executable, "-m", "chaos", "--json", *words.split()]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as process:
        try:
            report = json.loads(process.communicate()[0])
        finally:
            # Unlike a kill, this lets it end its servers and workers.
            process.terminate()
    return process.returncode, report


@pytest.mark.slow
def test_no_task_is_lost_and_no_early_ack_task_starts_twice_under_every_fault(tmp_path, monkeypatch):
    code, report = chaos(tmp_path, monkeypatch, f"--tasks 10000 --faults {len(KINDS)} --lease 1 --seed 1")

    assert (code, report["complaints"], [*filter(None, report["breaches"].values())]) == (0, [], [])
    assert report["faults"].keys() == set(KINDS)
    assert report["counts"]["sent"] == 10_000
    for exercised in (
        "runs that filled their limit",
        "outbox tasks committed",
        "outbox tasks left to the scheduler",
        "outbox transactions rolled back",
        "outbox senders killed",
    ):
        assert report["counts"][exercised], exercised


@pytest.mark.slow
def test_stocks_transport_fails_the_same_audit(tmp_path, monkeypatch):
    words = (
        "--transport stock --tasks 2000 --faults 4 --lease 0.5 --patience 3 --only kill-machine -P threads"
    )

    code, report = chaos(tmp_path, monkeypatch, words)

    assert code == 1
    assert report["breaches"]["lost"]
    assert report["breaches"]["failed, but left no dead letter"]


def test_the_audit_notices_each_kind_of_breach(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    started, succeeded = (0, Event.STARTED), (0, Event.SUCCEEDED)
    # Even numbers acknowledge early.
    histories = {
        0: [started, started, succeeded],
        1: [started, started, succeeded],
        2: [started, (1, Event.STARTED), (1, Event.SUCCEEDED)],
        3: [started],
        4: [started],
        5: [started, (0, Event.RAISED)],
        6: [started, (1, Event.STARTED), (1, Event.STARTED), (1, Event.SUCCEEDED)],
        7: [started, (0, Event.AHEAD_OF_TIME), succeeded],
        8: [started],
        11: [started],
        12: [started, (0, Event.RAISED)],
    }
    for number, history in histories.items():
        for attempt, event in history:
            record(str(ledger.path), number, attempt, event)
    ledger.catch_up()
    letters = [
        letter(number, reason)
        for number, reason in {3: "worker-lost", 4: "worker-lost", 5: "failed", 8: "failed"}.items()
    ]

    verdict = audit(Plan(10, 0, 1, (), "single", "redis", 1, (), 1), 13, {10, 11}, ledger, letters)

    assert verdict.breaches == {
        "lost": [9, 11],
        "failed, but left no dead letter": [12],
        "early-ack tasks started twice": [0, 6],
        "dead for a wrong reason": [3, 8],
        "started ahead of time": [7],
    }


@pytest.mark.parametrize(
    ("third", "absences", "over"),
    [
        (Span(3, 0, "c", 12, 13), [], [3]),
        (Span(3, 1, "c", 12, 13), [], []),
        (Span(3, 0, "c", 14, 16), [], []),
        (Span(3, 0, "c", 12, 13), [Absence("a", 11, 12)], []),
        (Span(3, 0, "c", 12, 13), [Absence("a", 1, 9), Absence("a", 21, 22)], [3]),
        (Span(3, 0, "c", 12, 13), [Absence("d", 0, 99)], [3]),
    ],
    ids=[
        "over",
        "another key",
        "after an end",
        "frozen meanwhile",
        "frozen at other times",
        "another frozen",
    ],
)
def test_the_audit_notices_a_run_over_its_limit_unless_a_holder_was_absent(third, absences, over):
    spans = [third, Span(1, 0, "a", 10, 20), Span(2, 0, "b", 11, 14)]

    assert audit_limits(spans, absences).breaches == {"started over their limit": over}


def test_the_audit_notices_each_breach_of_the_outbox(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    once, twice, unsent, dead, rolled_back, rolled_back_and_dead = range(FIRST_OUTBOX_NUMBER, 2**32, 2)[:6]
    for number in (0, once, twice, twice, rolled_back):
        record(str(ledger.path), number, 0, Event.STARTED)
    ledger.catch_up()
    letters = [letter(dead, "worker-lost"), letter(rolled_back_and_dead, "worker-lost")]

    verdict = audit_outbox(Transactions({once, twice, unsent, dead}), ledger, letters)

    assert verdict.breaches == {
        "committed, but never sent": [unsent],
        "committed, and sent twice": [twice],
        "sent, but never committed": [rolled_back, rolled_back_and_dead],
    }
