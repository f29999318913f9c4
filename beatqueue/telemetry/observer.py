"""The metrics behind `hooks`."""

from collections.abc import Iterable, Sequence

from beatqueue.telemetry import hooks, instruments, names
from beatqueue.telemetry.labels import schedule_label, task_labels

# For all the series of one batch, whose slots wait to be sent meanwhile.
MAX_STEPS = 10_000


class Metering(hooks.Observer):
    def task_died(self, queue: str, task: object, reason: str) -> None:
        instruments.dead.add(task_labels(queue, task) | {names.REASON: str(reason)})

    def slots_sent(self, lags: Iterable[tuple[str, float]]) -> None:
        for task, seconds in lags:
            instruments.scheduler_lag.record(max(seconds, 0), {names.TASK: schedule_label(task)})

    def slots_missed(self, series: Sequence[tuple[str, hooks.Timetable, int, int]]) -> None:
        distinct = {each[1:] for each in series}
        counts = {key: count_slots(*key, max(MAX_STEPS // len(distinct), 1)) for key in distinct}
        for task, trigger, first, last in series:
            instruments.missed.add({names.TASK: schedule_label(task)}, counts[trigger, first, last])


def count_slots(trigger: hooks.Timetable, first: int, last: int, most_steps: int = MAX_STEPS) -> int:
    """Past `most_steps` it goes by the mean gap so far, which is exact for an interval."""
    slot = first
    for steps in range(most_steps):
        if slot >= last:
            return steps + 1
        slot = trigger.after(slot)
    return round((last - first) * most_steps / (slot - first)) + 1
