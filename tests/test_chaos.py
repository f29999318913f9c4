import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from beatqueue.queues.records import DeadLetter
from chaos.audit import audit
from chaos.faults import KINDS
from chaos.ledger import Event, Ledger, record
from chaos.plan import Plan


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
        DeadLetter("", str(number), "", "a", reason, "", "", "", datetime.now(UTC), None, None)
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
