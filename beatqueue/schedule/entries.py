"""The entries of `beat_schedule`, as `Scheduler.schedule` shows them to the app."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from celery.beat import ScheduleEntry


class Entries(MutableMapping[Any, Any]):
    """Counts its changes, so that an idle tick need not compare the entries.

    An entry stays the dict that the app wrote until someone asks for it.
    """

    def __init__(self, app: Any) -> None:
        self.as_written: dict[Any, Any] = {}
        self.version = 0
        self._app = app
        self._configured: set[Any] = set()

    def take_configured(self) -> None:
        """Take what was added to `beat_schedule` since the last call, as `add_periodic_task` does."""
        configured = self._app.conf.beat_schedule or {}
        if len(configured) != len(self._configured):
            self.update({name: configured[name] for name in list(configured) if name not in self._configured})
            self._configured = set(configured)

    def replace(self, entries: Mapping[Any, Any]) -> None:
        self.as_written = dict(entries)
        self.version += 1

    def __getitem__(self, name: Any) -> Any:
        entry = self.as_written[name]
        if not isinstance(entry, ScheduleEntry):
            entry = ScheduleEntry(**dict(entry, name=name, app=self._app))
        self[name] = entry  # counts as a change, since the caller may edit it
        return entry

    def __setitem__(self, name: Any, entry: Any) -> None:
        self.as_written[name] = entry
        self.version += 1

    def __delitem__(self, name: Any) -> None:
        del self.as_written[name]
        self.version += 1

    def __contains__(self, name: object) -> bool:
        return name in self.as_written

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_written)

    def __len__(self) -> int:
        return len(self.as_written)
