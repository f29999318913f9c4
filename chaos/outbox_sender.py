"""A process that sends tasks from SQLite transactions, rolls some back, and is killed in others."""

import logging
import os
import signal
import threading
import time
from ctypes import c_long
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from sqlalchemy import Engine, create_engine, event, text
from sqlalchemy.orm import Session

from chaos.app import app
from chaos.plan import QUEUES, Plan

BUSY_SECONDS = 60
PAUSE_SECONDS = 0.02
ROLLED_BACK_SHARE = 0.2
MOST_KILLED_SHARE = 0.2
DEATHS = ("before the commit", "before the send", "before the delete", "at any moment")


@dataclass(frozen=True)
class Progress:
    """Counts of transactions, in shared memory. Each has one writer, so a kill leaves no lock held."""

    allowed: c_long
    begun: c_long
    rolled_back: c_long


def send(plan: Plan, settings: dict[str, Any], progress: Progress, log: Path) -> None:
    logging.basicConfig(filename=log, format="%(asctime)s %(message)s")
    app.conf.update(settings)
    engine = create_engine(settings["beatqueue_database_url"], connect_args={"timeout": BUSY_SECONDS})
    while (index := progress.begun.value) < plan.transactions:
        if index >= progress.allowed.value:
            time.sleep(PAUSE_SECONDS)
            continue
        progress.begun.value += 1
        if not _transact(plan, engine, index):
            progress.rolled_back.value += 1


def _transact(plan: Plan, engine: Engine, index: int) -> bool:
    """Return whether it committed."""
    chance = Random(f"transaction {index} {plan.seed}")
    is_killed = chance.random() < min(plan.faults / plan.transactions, MOST_KILLED_SHARE)
    death = chance.choice(DEATHS) if is_killed else None
    with Session(engine) as session:
        if death == "before the send":
            event.listen(session, "after_commit", _die)
        elif death == "before the delete":
            event.listen(engine, "before_cursor_execute", _die_if_deleting)
        elif death == "at any moment":
            threading.Timer(chance.uniform(0, 0.02), _die).start()
        for number in plan.draw_outbox_numbers(index, chance):
            # The audit's own record of what was committed.
            session.execute(text("INSERT INTO orders VALUES (:number)"), {"number": number})
            app.tasks["outboxed"].using(session).apply_async(task_id=str(number), queue=chance.choice(QUEUES))
        if death == "before the commit":
            _die()
        commits = death is not None or chance.random() >= ROLLED_BACK_SHARE
        if commits:
            session.commit()
        else:
            session.rollback()
    return commits


def _die(*_: Any) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _die_if_deleting(_connection: Any, _cursor: Any, statement: str, *_: Any) -> None:
    if statement.startswith("DELETE"):
        _die()
