"""The metrics behind `hooks`."""

from collections.abc import Iterable

from beatqueue.telemetry import hooks, instruments, names
from beatqueue.telemetry.labels import schedule_label, task_labels

# A cron trigger takes some 10 microseconds a step, on the scheduler's own thread.
MAX_STEPS = 2000


class Metering(hooks.Observer):
    def task_died(self, queue: str, task: object, reason: str) -> None:
        instruments.dead.add(task_labels(queue, task) | {names.REASON: str(reason)})

    def slots_sent(self, lags: Iterable[tuple[str, float]]) -> None:
        for task, seconds in lags:
            instruments.scheduler_lag.record(max(seconds, 0), {names.TASK: schedule_label(task)})

    def slots_missed(self, series: Iterable[tuple[str, hooks.Timetable, int, int]]) -> None:
        counts: dict[tuple[hooks.Timetable, int, int], int] = {}
        for task, trigger, first, last in series:
            if (key := (trigger, first, last)) not in counts:
                counts[key] = count_slots(*key)
            instruments.missed.add({names.TASK: schedule_label(task)}, counts[key])


def count_slots(trigger: hooks.Timetable, first: int, last: int) -> int:
    """Past `MAX_STEPS` it goes by the mean gap so far, which is exact for an interval."""
    slot = first
    for steps in range(MAX_STEPS):
        if slot >= last:
            return steps + 1
        slot = trigger.after(slot)
    return round((last - first) * MAX_STEPS / (slot - first)) + 1
