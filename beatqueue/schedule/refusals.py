"""A job or a file that was left out, so that the rest could run."""

from dataclasses import dataclass
from typing import Literal

from beatqueue.masking import masked_text
from beatqueue.schedule.names import storable

MAX_REASON_LENGTH = 2000


@dataclass(frozen=True)
class Refusal:
    """`id` is a job's id or, for a file, its path."""

    id: str
    reason: str
    kind: Literal["job", "file"] = "job"

    def __str__(self) -> str:
        what = (
            f"Schedule {self.id!r} is refused" if self.kind == "job" else f"The file {self.id!r} is skipped"
        )
        reason = self.reason.rstrip(".")
        return f"{what}: {reason}{'' if reason.endswith('?') else '.'}"


def reason_of(error: BaseException) -> str:
    return storable(masked_text(" ".join(str(error).split())[:MAX_REASON_LENGTH])) or type(error).__name__
