"""Users' text as it may be shown. A plain task's sender masks nothing, so that is done here."""

from beatqueue.broker.envelope import Summary
from beatqueue.masking import masked_text


def shown_arguments(task: Summary) -> tuple[str | None, str | None]:
    return task.args and masked_text(task.args), task.kwargs and masked_text(task.kwargs)
