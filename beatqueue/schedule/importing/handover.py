"""What an old scheduler must know before it runs again. By its own last runs, every entry is overdue."""

from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from beatqueue.schedule.api.access import Access
from beatqueue.schedule.clock import NEVER, to_datetime
from beatqueue.schedule.importing.foreign import BUILT_IN
from beatqueue.schedule.store import queries


class Update(NamedTuple):
    # In the app's zone, as stock's crontab expects. None if the old scheduler's own stands.
    last_run_at: datetime | None
    enabled: bool


@dataclass(frozen=True)
class HandedBack:
    id: str
    last_run_at: datetime | None
    warning: str | None = None


class Handover:
    def __init__(self, app: Any) -> None:
        with closing(Access(app)) as access, access.reading() as connection:
            live = queries.live_replicas(connection, access.namespace, access.clock.now())
            rows, _ = queries.page(connection, access.namespace, (), None, None, 0)
        if live:
            names = ", ".join(replica.name for replica in live)
            raise ValueError(f"Schedulers are still running ({names}). Stop them first.")
        if not any(row.last_slot for row in rows):
            raise ValueError(
                "No scheduler has sent anything from this database. If one has run, "
                "give this command the same beatqueue_database_url and beatqueue_namespace."
            )
        self._zone = app.timezone
        self._rows = {row.id: row for row in rows}
        self._taken: dict[str, HandedBack] = {}

    def take(self, name: str, last_run_at: datetime | None, enabled: bool | None) -> Update | None:
        """From what the old scheduler holds of an entry. `enabled` is None if it knows no pauses."""
        if (row := self._rows.get(name) or self._rows.get(name.strip())) is None:
            if enabled and name != BUILT_IN:
                self._taken[name] = HandedBack(
                    name, None, "beatqueue does not run it, but that scheduler will"
                )
            return None
        slot = row.last_slot and to_datetime(row.last_slot).astimezone(self._zone)
        later = slot if slot and (last_run_at is None or slot > last_run_at) else None
        warning = "paused, but stock beat will run it" if enabled is None and not _runs(row) else None
        self._taken[row.id] = HandedBack(row.id, later or last_run_at, warning)
        return Update(later, _runs(row))

    def results(self) -> list[HandedBack]:
        unknown = (
            HandedBack(name, None, "unknown to that scheduler")
            for name, row in self._rows.items()
            if name not in self._taken and _runs(row)
        )
        return sorted([*self._taken.values(), *unknown], key=lambda result: result.id)


def _runs(row: Any) -> bool:
    return bool(row.enabled if row.override is None else row.override) and row.next_slot != NEVER
