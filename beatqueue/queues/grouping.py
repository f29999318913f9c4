"""Dead letters by their error. A letter never changes, so each is read and classed only once."""

from collections import defaultdict

from msgspec.structs import replace

from beatqueue.broker import dead_letters
from beatqueue.broker.dead_letters import Box, Letter
from beatqueue.broker.server import Server
from beatqueue.masking import masked_text
from beatqueue.queues import letters
from beatqueue.queues.filters import DeadFilter
from beatqueue.queues.records import ErrorGroup, moment

# By id: the key of a letter's group, and the letter without its traceback.
type Classed = dict[bytes, tuple[str, Letter]]


class Grouper:
    """It holds no more than the server does. Threads may share it, as it replaces what it holds whole."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._known: dict[Box, Classed] = {}

    def groups(self, where: DeadFilter) -> list[ErrorGroup]:
        """The largest first and, among equals, the latest."""
        known = {box: self._known.get(box, {}) for box in dead_letters.boxes(self._server)}
        members, is_whole = defaultdict(list), letters.takes_whole_boxes(where)
        for box in letters.boxes_of(self._server, where):
            known[box] = self._update(box, known.get(box, {}))
            for key, letter in known[box].values():
                if is_whole or letters.matches(letter, where):
                    members[key].append(letter)
        self._known = known
        groups = (_group(key, some) for key, some in members.items())
        return sorted(groups, key=lambda group: (group.count, group.last_at), reverse=True)

    def _update(self, box: Box, before: Classed) -> Classed:
        shard = self._server.shard_of(box.lane())
        ids = shard.call("ZRANGE", shard.keys.dead_index(str(box)), 0, -1)
        now = {id: before[id] for id in ids if id in before}
        new = set(ids) - now.keys()
        # They are the newest, so this seldom reads more than one page.
        for letter in dead_letters.read_letters(self._server, box) if new else ():
            if (id := letter.id.encode()) in new:
                now[id] = (
                    letters.group_key(letter),
                    letter._replace(cover=replace(letter.cover, traceback="")),
                )
                new.remove(id)
                if not new:
                    break
        return now


def _group(key: str, members: list[Letter]) -> ErrorGroup:
    latest = max(members)
    return ErrorGroup(
        key=key,
        count=len(members),
        task=latest.cover.task,
        reason=latest.box.reason,
        queues=tuple(sorted({letter.box.queue for letter in members})),
        first_at=moment(min(members).died),
        last_at=moment(latest.died),
        error=masked_text(latest.cover.error),
        letter_id=latest.id,
    )
