"""The name and type of every key. All of them start with `global_keyprefix`.

On Cluster, a shard's hash tag follows the prefix. A link adds it, so no name here has one.
"""

from bisect import bisect
from functools import lru_cache
from typing import NamedTuple, Self

from beatqueue.broker.options import Options

FORMAT_VERSION = 1
NOTICES = "!"


class Lane(NamedTuple):
    """One list of a queue: a priority step, named by the suffix that stock gives it, or its notices."""

    queue: str
    suffix: str = ""
    # On Cluster. The partitions of a queue have the same keys, on different shards.
    partition: int = 0

    def __str__(self) -> str:
        if self.partition:
            return f"{self.queue}\n{self.suffix}\r{self.partition}"
        return f"{self.queue}\n{self.suffix}"

    @classmethod
    def parse(cls, text: str) -> Self:
        queue, _, suffix = text.rpartition("\n")
        if "\r" not in suffix:
            return cls(queue, suffix)
        suffix, _, partition = suffix.rpartition("\r")
        return cls(queue, suffix, int(partition))


class Keys:
    def __init__(self, options: Options, db: int) -> None:
        self.prefix = options.global_keyprefix
        self._options = options
        self._db = db
        self.suffixes = tuple(f"{options.sep}{step}" if step else "" for step in options.priority_steps)
        self.for_lane = lru_cache(maxsize=1024)(self._for_lane)

        self.holders = self.own("holders")  # zset: holder -> when its leases run out
        self.profiles = self.own("profiles")  # hash: holder -> its Profile
        self.promoters = self.own("promoters")  # zset: housekeeper -> when it counts as gone
        self.due = self.own("due")  # zset: lane -> when its delayed messages next need a look
        self.senders = self.own("senders")  # zset: sender -> the number of its last send
        self.slots = self.own("slots")  # hash: schedule -> the slots accepted for it
        # hash: "paused:<queue>" -> 1; "limit:<queue>" -> its rule; "gate:<queue>" -> when it has room;
        # "limited" -> how many queues have a limit; "revoked" -> the time of the latest revoke;
        # "partitions:<queue>" -> how many it has; "watch:<queue>" -> who polls it for all, and until when
        self.control = self.own("control")
        self.locks = self.own("locks")  # hash: lock -> its record; "<lock>:message" -> a copy, while it waits
        self.lock_reviews = self.own("lock-reviews")  # zset: lock -> when to see whether it has lapsed
        self.limit_rules = self.own("limit-rules")  # hash: "rule:<limit>" -> its rule; "timer:", "turn:"
        self.limit_reviews = self.own("limit-reviews")  # zset: limit in use -> when to check on it
        self.counts = self.own("counts")  # hash: "<end>:<queue>" -> how many tasks ended so
        self.revoked = self.own("revoked")  # zset: task id or stamp -> when it was revoked
        self.queues = self.own("queues")  # set: lasting queues that were declared
        self.fanouts = self.own("fanouts")  # set: fanout exchanges that have had a consumer
        self.expiring = self.own("expiring")  # zset: a queue or binding with x-expires -> when it goes
        self.dead_bytes = self.own("dead-bytes")  # hash: box -> the size of its letters
        self.dead_trimmed = self.own("dead-trimmed")  # hash: box -> letters dropped by its bounds

        self.stock_unacked = self.prefix + options.unacked_key  # hash: tag -> [message, exchange, key]
        self.stock_unacked_index = self.prefix + options.unacked_index_key  # zset: tag -> when fetched

    def own(self, name: str) -> str:
        return f"{self.prefix}beatqueue:{FORMAT_VERSION}:{name}"

    def lane(self, queue: str, priority: int) -> Lane:
        return Lane(queue, self.suffixes[bisect(self._options.priority_steps, priority) - 1])

    def lanes(self, queue: str) -> list[Lane]:
        """Most urgent first."""
        return [Lane(queue, suffix) for suffix in self.suffixes]

    def ready(self, lane: Lane) -> str:
        """list: messages, in on the left and out on the right. Stock's own key, except for notices."""
        if lane.suffix == NOTICES:
            return self.own(f"notices:{lane.queue}")
        return self.prefix + lane.queue + lane.suffix

    def wake(self, queue: str) -> str:
        """zset: one marker, on which idle consumers block."""
        return self.own(f"wake:{queue}")

    def delayed(self, lane: Lane) -> str:
        """zset: entry -> when it is due."""
        return self.own(f"delayed:{lane.queue}{lane.suffix}")

    def parked(self, lane: Lane) -> str:
        """hash: entry -> delayed message. An entry is named by its task id."""
        return self.own(f"parked:{lane.queue}{lane.suffix}")

    def _for_lane(self, lane: Lane) -> tuple[str, str, str, str]:
        """The keys that `lane_at` expects in a script."""
        return self.ready(lane), self.wake(lane.queue), self.delayed(lane), self.parked(lane)

    def held(self, holder: str) -> str:
        """hash: token -> leased message."""
        return self.own(f"held:{holder}")

    def marks(self, holder: str) -> str:
        """hash: token -> mark, for each leased message that may have started."""
        return self.own(f"marks:{holder}")

    def for_holder(self, holder: str) -> tuple[str, str, str]:
        """The keys that `take_lease` expects in a script."""
        return self.holders, self.held(holder), self.marks(holder)

    def for_limit(self, name: str) -> tuple[str, str, str]:
        """set: the leases that run under it; list: the times of its latest starts; zset: who waits."""
        return self.own(f"running:{name}"), self.own(f"starts:{name}"), self.own(f"waiting:{name}")

    def counts_of_minute(self, minute_of_day: int) -> str:
        """hash: as `counts`, with "minute" -> the minute since the epoch that it is for."""
        return self.own(f"counts:{minute_of_day}")

    def dead_index(self, box: str) -> str:
        """zset: letter id -> when it died. A box is "<reason>:<queue>"."""
        return self.own(f"dead:{box}")

    def dead_letters(self, box: str) -> str:
        """hash: letter id -> its cover; "<letter id>:message" -> its message."""
        return self.own(f"letters:{box}")

    def for_box(self, box: str) -> tuple[str, str, str, str]:
        """The keys that `box_at` expects in a script."""
        return self.dead_index(box), self.dead_letters(box), self.dead_bytes, self.dead_trimmed

    def bindings(self, exchange: str) -> str:
        """set, stock's: routing key, pattern and queue, joined by `sep`."""
        return f"{self.prefix}_kombu.binding.{exchange}"

    def permanent_bindings(self, exchange: str) -> str:
        """set, stock's: the bindings that its sweep must spare."""
        return f"{self.prefix}_kombu.binding_permanent.{exchange}"

    def topic(self, exchange: str, routing_key: str) -> str:
        """The pub/sub channel of a fanout exchange, as stock names it."""
        chosen = self._options.fanout_prefix
        start = chosen if isinstance(chosen, str) else "/{db}." if chosen else ""
        end = f"/{routing_key}" if routing_key and self._options.fanout_patterns else ""
        return self.prefix + start.format(db=self._db) + exchange + end
