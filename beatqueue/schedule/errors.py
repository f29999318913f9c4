"""What can go wrong with schedules. No message holds a password."""


class DatabaseAway(Exception):
    """The database cannot be used now. A scheduler tries again."""


class BrokerAway(Exception):
    """The broker cannot be used now. A scheduler tries again."""


class SchemaMismatch(Exception):
    """The database's tables are not those of this release. A scheduler ends."""


class NewerSchema(SchemaMismatch):
    """A later release has migrated the database."""


class WrongDatabase(Exception):
    """The app's schedulers use another database than this process does."""


class UnknownSchedule(LookupError):
    """No schedule has this id."""


class InvalidSchedule(ValueError):
    """A schedule, or a change to one, was refused. Nothing was stored."""


class StillRunning(Exception):
    """A job that must not overlap was not triggered, as another of its runs is unfinished."""

    def __init__(self, schedule_id: str, run_id: str) -> None:
        super().__init__(schedule_id, run_id)
        self.schedule_id = schedule_id
        self.run_id = run_id

    def __str__(self) -> str:
        return f"{self.schedule_id!r} was not started, as its run {self.run_id} has not finished."


class CronTimeout(Exception):
    """A cron job ran past its timeout."""
