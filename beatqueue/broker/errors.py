"""What can go wrong between a process and its broker."""


class ConfigurationError(ValueError):
    """A broker URL or option that beatqueue cannot use."""


class BrokerError(Exception):
    """The server did not do what it was asked."""


class Unavailable(BrokerError):
    """The server is away, or cannot take writes for now. The command may still have run."""


class ServerFull(BrokerError):
    """The server is at its memory limit."""


class MessageTooLarge(BrokerError):
    """A message is past the size limit, and was not sent."""


class Duplicate(Exception):
    """A task was not queued, because the task `task_id` stands for it."""

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id


class UnsafeServer(Exception):
    """The server is set up in a way that loses tasks, or that beatqueue cannot work with."""
