"""What becomes of the leases of a holder that is gone."""

import logging

from msgspec.structs import replace

from beatqueue.broker.dead_letters import Death, Reason, bury
from beatqueue.broker.envelope import Stamp, Summary, summarize
from beatqueue.broker.journal import Journal, Progress
from beatqueue.broker.keys import NOTICES
from beatqueue.broker.leases import RERUN_MARK, Leases, Move, Profile, lane_of, serial_of

logger = logging.getLogger(__name__)


def after_interruption(stamp: Stamp, max_deliveries: int, *, counted: bool, shared: bool) -> Stamp | Death:
    """The stamp with which a task that was cut short runs again, or its death.

    A crash that it `shared` with other tasks never convicts it: it gets a last run by itself.
    """
    if not counted:
        return replace(stamp, redelivered=True)
    runs = stamp.interrupted + 1
    if runs >= max_deliveries and not shared:
        return Death(Reason.TOO_MANY_DELIVERIES, f"It was started {runs} times, and cut short each time.")
    alone = stamp.alone or (shared and runs >= max_deliveries - 1)
    return replace(stamp, redelivered=True, interrupted=runs, alone=alone)


def lost_with(worker: str) -> Death:
    return Death(
        Reason.WORKER_LOST,
        f"{worker} was lost while the task may have been running. "
        "It acknowledges early, so it was not run again.",
    )


def reap(leases: Leases, journal: Journal | None = None) -> int:
    """Settle every lease and forget the holder. Return how many leases were put back or buried."""
    profile, marks = leases.profile(), leases.marks()
    moves: dict[str, Move] = {}
    suspects = []
    for token in leases.tokens():
        progress = journal.progress(serial_of(token)) if journal else Progress.UNKNOWN
        if progress is Progress.DONE:
            leases.ack([token])
            continue
        moves[token] = Move(token, if_mark=marks.get(token, ""))
        if token in marks and progress is not Progress.WAITING:
            suspects.append(token)

    counted, buried = not (journal and journal.shutting_down), 0
    for token in suspects:
        summary = summarize(leases.message(token) or b"")
        fate: Stamp | Death = lost_with(profile.name)
        if _may_run_again(profile, token, marks[token], summary):
            shared = len(suspects) > 1 or (profile.has_siblings and not summary.stamp.alone)
            fate = after_interruption(summary.stamp, profile.max_deliveries, counted=counted, shared=shared)
        if isinstance(fate, Stamp):
            moves[token] = moves[token]._replace(stamp=fate)
            continue
        del moves[token]
        if lane_of(token).suffix == NOTICES:
            leases.ack([token])
        else:
            buried += bury(leases, token, summary, profile.name, fate, if_mark=marks[token])

    requeued = leases.requeue(list(moves.values()))
    leases.discharge()
    if counted and (requeued or buried):
        logger.warning("%r is gone. Its tasks: %d put back, %d dead.", profile.name, requeued, buried)
    return requeued + buried


def _may_run_again(profile: Profile, token: str, mark: str, summary: Summary) -> bool:
    if profile.rerun_tasks is None or lane_of(token).suffix == NOTICES:
        return True
    return mark.endswith(RERUN_MARK) or summary.task in profile.rerun_tasks
