"""The Lua scripts, with their `--@include` lines filled in."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_DIRECTORY = Path(__file__).with_name("scripts")
_INCLUDE = re.compile(r"^--@include (\w+)$", re.MULTILINE)


class Script(NamedTuple):
    source: str
    sha: str

    @classmethod
    def of(cls, source: str) -> Script:
        return cls(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())

    def with_spare_key(self) -> Script:
        """The same script, for a call with one more key at the end, which it never sees."""
        return _with_spare_key(self.source)


@cache
def _with_spare_key(source: str) -> Script:
    return Script.of(source.replace("\n", "\ntable.remove(KEYS) ", 1))


@cache
def load_script(name: str, when_full: bool = True) -> Script:
    """With `when_full`, the script also runs on a server that is at its memory limit."""
    included: set[str] = set()

    def expand(path: Path) -> str:
        return _INCLUDE.sub(include, path.read_text(encoding="utf-8"))

    def include(line: re.Match[str]) -> str:
        if line[1] in included:
            return ""
        included.add(line[1])
        return expand(_DIRECTORY / "shared" / f"{line[1]}.lua")

    source = f"#!lua{' flags=allow-oom' if when_full else ''}\n{expand(_DIRECTORY / f'{name}.lua')}"
    return Script.of(source)
