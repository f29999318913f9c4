"""A redis-py client that also writes to a full server.

A full server must drain. A worker that could not store a result would report a finished task as failed,
and one that waited for room would stop making it.
"""

from typing import Any

import redis
from redis.client import Pipeline

_HEADER = "#!lua flags=allow-oom,allow-cross-slot-keys\n"
# ARGV holds each command's length, then its words.
_RUN_ALL = f"""{_HEADER}
local replies, at = {{}}, 1
while ARGV[at] do
  local last = at + tonumber(ARGV[at])
  replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies"""

type Command = tuple[tuple[Any, ...], dict[str, Any]]


class Overfilling(redis.Redis):
    """What a full server refuses, it has not begun, so it is safe to run again inside a script."""

    def execute_command(self, *words: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*words, **options)  # type: ignore[no-untyped-call]
        except redis.OutOfMemoryError:
            if words[0] in ("EVAL", "EVALSHA"):
                raise
            return self.run_when_full([(words, options)])[0]

    def register_script(self, script: Any) -> Any:
        return super().register_script(_HEADER + script)

    def pipeline(self, transaction: Any = True, shard_hint: Any = None) -> Any:
        if not transaction:
            # Part of it may have run.
            return super().pipeline(transaction, shard_hint)
        pipeline = _Transaction(self.connection_pool, self.response_callbacks, transaction, shard_hint)
        pipeline.owner = self
        return pipeline

    def run_when_full(self, commands: list[Command]) -> list[Any]:
        replies: Any = self.eval(
            _RUN_ALL, 0, *(word for words, _ in commands for word in (len(words), *words))
        )
        parsed = []
        for (words, options), reply in zip(commands, replies, strict=True):
            parse: Any = self.response_callbacks.get(words[0])
            options.pop("keys", None)
            parsed.append(parse(reply, **options) if parse else reply)
        return parsed


class _Transaction(Pipeline):
    owner: Overfilling

    def execute(self, raise_on_error: bool = True) -> Any:
        commands: Any = list(self.command_stack)
        try:
            return super().execute(raise_on_error)
        except redis.ResponseError as error:
            # The server may also fill up between MULTI and EXEC.
            is_full = isinstance(error, redis.OutOfMemoryError) or "because of: OOM" in str(error)
            if not is_full:
                raise
        return self.owner.run_when_full(commands)
