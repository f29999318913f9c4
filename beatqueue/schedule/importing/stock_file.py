"""When stock beat last ran each entry, so that a switch neither loses a slot nor repeats one."""

import dbm
import logging
import shelve
import time
from datetime import datetime
from pathlib import Path

from celery.beat import PersistentScheduler
from celery.utils.time import maybe_make_aware

from beatqueue.schedule.importing.foreign import LONGEST_SWITCH
from beatqueue.schedule.importing.handover import Handover

logger = logging.getLogger(__name__)


def stock_last_runs(filename: str | None) -> dict[str, datetime]:
    """The file is only read. It holds pickles, and is trusted as stock beat trusts it."""
    paths = [Path(f"{filename}{suffix}") for suffix in (*PersistentScheduler.known_suffixes, "-wal")]
    written_at = max((path.stat().st_mtime for path in paths if filename and path.is_file()), default=0)
    # An older file is a leftover. Believing it would make everything due at once.
    if time.time() - written_at > LONGEST_SWITCH.total_seconds():
        return {}
    try:
        with shelve.open(str(filename), "r") as store:
            return {name: maybe_make_aware(entry.last_run_at) for name, entry in store["entries"].items()}
    except Exception as error:
        logger.warning(
            "Stock beat's file %r cannot be read, so its last runs are unknown: %r", filename, error
        )
        return {}


def hand_back_to_stock(filename: str, handover: Handover) -> None:
    if dbm.whichdb(filename) is None:
        raise ValueError(
            f"There is no file {filename}. Name the one that stock beat keeps with --schedule. "
            "If it starts without one, it repeats nothing and you can skip this step."
        )
    try:
        with shelve.open(filename, "w", writeback=True) as store:
            for name, entry in store["entries"].items():
                update = handover.take(name, maybe_make_aware(entry.last_run_at), enabled=None)
                if update and update.last_run_at:
                    entry.last_run_at = update.last_run_at
    except Exception as error:
        raise ValueError(
            f"{filename} cannot be updated: {error!r}. Delete it, so that stock beat starts afresh."
        ) from None
