"""What can go wrong in a scheduler, sorted by what it does next."""


class DatabaseAway(Exception):
    """The database cannot be used now. The scheduler waits. The message holds no password."""


class BrokerAway(Exception):
    """The broker cannot be used now. The scheduler waits."""


class NewerSchema(Exception):
    """A later release has migrated the database. The scheduler ends."""
