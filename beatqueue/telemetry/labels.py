"""Keeps the number of metric series bounded, whatever names the messages carry."""

from beatqueue.telemetry import names

OTHER = "_OTHER"
MAX_QUEUES = 100
MAX_TASKS = 1000
MAX_ERROR_TYPES = 50
MAX_CHARACTERS = 200


class Bounded:
    """The first `most` values pass, and later ones become `OTHER`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[object] = set()

    def admits(self, value: object) -> bool:
        if value not in self._seen and len(self._seen) < self._most:
            self._seen.add(value)
        return value in self._seen

    def __call__(self, value: str) -> str:
        return value if len(value) <= MAX_CHARACTERS and self.admits(value) else OTHER


queue_label = Bounded(MAX_QUEUES)
error_label = Bounded(MAX_ERROR_TYPES)
schedule_label = Bounded(MAX_TASKS)
_pairs = Bounded(MAX_TASKS)


def task_labels(queue: str, task: object) -> dict[str, str]:
    queue = queue_label(queue)
    if not (isinstance(task, str) and len(task) <= MAX_CHARACTERS and _pairs.admits((queue, task))):
        task = OTHER
    return {names.DESTINATION: queue, names.TASK: task}
