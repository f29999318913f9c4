"""Importing the files of `beatqueue_crons_dir`, so that one which fails takes no other with it."""

import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from beatqueue.schedule.crons.declared import Declared
from beatqueue.schedule.names import storable
from beatqueue.schedule.refusals import Refusal, reason_of

PACKAGE = "beatqueue_crons"

# The directory that is being read, and what its files have declared.
_reading: ContextVar[tuple[Path, list[Declared]] | None] = ContextVar("beatqueue_crons", default=None)


def collect(declared: Declared) -> bool:
    """Hold back a job of the directory until its whole file has run. False for any other job."""
    if (reading := _reading.get()) and declared.path.is_relative_to(reading[0]):
        reading[1].append(declared)
        return True
    return False


def read(directory: Path) -> Iterator[Declared | Refusal]:
    """Names that start with _ or a dot are passed over, and can be shared: `from ._shared import x`."""
    if not directory.is_dir():
        yield Refusal(
            storable(str(directory)), "beatqueue_crons_dir names it, but it is no directory", "file"
        )
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]
    package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
    package.__path__ = [str(directory)]
    declared: list[Declared] = []
    failed = set()
    for path in sorted(directory.rglob("*.py")):
        relative = path.relative_to(directory)
        if any(part.startswith(("_", ".")) for part in relative.parts):
            continue
        token = _reading.set((directory, declared))
        try:
            _import(path, ".".join((PACKAGE, *relative.with_suffix("").parts)))
        except (Exception, SystemExit) as error:
            failed.add(path.resolve())
            yield Refusal(storable(str(relative)), _explained(error, path), "file")
        finally:
            _reading.reset(token)
    yield from (job for job in declared if job.path not in failed)


def _import(path: Path, name: str) -> None:
    if name in sys.modules:
        return
    spec = spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _explained(error: BaseException, path: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{type(error).__name__}: {reason_of(error)}{f' (line {lines[-1]})' if lines else ''}"
