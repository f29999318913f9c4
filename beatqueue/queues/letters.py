"""Reading dead letters, and the completed tasks that are kept in the same way."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched

from beatqueue.broker import dead_letters
from beatqueue.broker.dead_letters import Box, Letter
from beatqueue.broker.envelope import summarize
from beatqueue.broker.locks import digest
from beatqueue.broker.server import Server
from beatqueue.masking import masked_text
from beatqueue.queues.filters import DeadFilter, TaskFilter
from beatqueue.queues.records import CompletedTask, DeadLetter, moment
from beatqueue.queues.shown import shown_arguments

LETTERS_PER_CALL = 100
GROUP_KEY_LENGTH = 12
_WORD_WITH_A_DIGIT = re.compile(
    r"\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|\b(?:0x)?[a-f]*\d[\da-f]*\b|\d+"
)


def select(server: Server, where: TaskFilter) -> Iterator[Letter]:
    """Newest first. A `DeadFilter` chooses among dead letters, and a plain one among completed tasks."""
    sources = (dead_letters.read_letters(server, box) for box in boxes_of(server, where))
    return (letter for letter in heapq.merge(*sources, reverse=True) if matches(letter, where))


def matches(letter: Letter, where: TaskFilter) -> bool:
    cover = letter.cover
    named = where.ids is None or letter.id in where.ids or cover.task_id in where.ids
    return named and where.admits(cover.task, letter.died) and _has_error(letter, where)


def takes_whole_boxes(where: TaskFilter) -> bool:
    return {name for name, value in vars(where).items() if value is not None} <= {"queue", "reason"}


def count(server: Server, where: TaskFilter) -> int:
    if takes_whole_boxes(where):
        return sum(dead_letters.count_letters(server, box) for box in boxes_of(server, where))
    return sum(1 for _ in select(server, where))


def read_message(server: Server, letter: DeadLetter) -> bytes | None:
    boxes = boxes_of(server, DeadFilter(queue=letter.queue, reason=letter.reason))
    messages = (dead_letters.read_message(server, box, letter.id) for box in boxes)
    return next((message for message in messages if message is not None), None)


def describe_completed(server: Server, letters: Iterable[Letter]) -> Iterator[CompletedTask]:
    for it in describe(server, letters):
        yield CompletedTask(it.task_id, it.task, it.queue, it.worker, it.died_at, it.args, it.kwargs)


def describe(server: Server, letters: Iterable[Letter]) -> Iterator[DeadLetter]:
    for letter, message in with_messages(server, letters):
        cover, (args, kwargs) = letter.cover, shown_arguments(summarize(message))
        yield DeadLetter(
            id=letter.id,
            task_id=cover.task_id,
            task=cover.task,
            queue=letter.box.queue,
            reason=letter.box.reason,
            error=masked_text(cover.error),
            traceback=masked_text(cover.traceback),
            worker=cover.worker,
            died_at=moment(letter.died),
            args=args,
            kwargs=kwargs,
        )


def with_messages(server: Server, letters: Iterable[Letter]) -> Iterator[tuple[Letter, bytes]]:
    """A letter that has gone meanwhile is left out."""
    for page in batched(letters, LETTERS_PER_CALL, strict=False):
        messages: dict[Letter, bytes | None] = {}
        for box, some in by_box(page).items():
            fields = (f"{letter.id}:message" for letter in some)
            messages.update(
                zip(
                    some,
                    server.shard_of(box.lane()).call("HMGET", server.keys.dead_letters(str(box)), *fields),
                    strict=True,
                )
            )
        yield from ((letter, message) for letter in page if (message := messages[letter]) is not None)


def by_box(letters: Iterable[Letter]) -> dict[Box, list[Letter]]:
    boxes = defaultdict(list)
    for letter in letters:
        boxes[letter.box].append(letter)
    return boxes


def _has_error(letter: Letter, where: TaskFilter) -> bool:
    if not isinstance(where, DeadFilter):
        return True
    # In the masked text, or the filter would let a secret be guessed letter by letter.
    if where.error is not None and where.error.casefold() not in masked_text(letter.cover.error).casefold():
        return False
    return where.group is None or where.group.strip().lower() == group_key(letter)


def group_key(letter: Letter) -> str:
    cover = letter.cover
    shape = _WORD_WITH_A_DIGIT.sub("#", masked_text(cover.error.removeprefix(cover.worker)))
    return digest(repr((cover.task, letter.box.reason, shape)))[:GROUP_KEY_LENGTH]


def boxes_of(server: Server, where: TaskFilter) -> list[Box]:
    if isinstance(where, DeadFilter):
        boxes = [box for box in dead_letters.boxes(server) if where.reason in (None, box.reason)]
    else:
        boxes = dead_letters.boxes(server, completed=True)
    return [box for box in boxes if where.queue in (None, box.queue)]
