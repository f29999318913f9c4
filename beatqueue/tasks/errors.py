"""The exceptions that end a `@task` without a retry."""


class PayloadError(ValueError):
    """A task's arguments or result do not fit its annotations.

    The message names the task and each bad field, and shows no values. It is the only argument, as
    that is all that a JSON result backend keeps.
    """

    #: True when a worker refused the arguments of the very task that this error ended.
    invalid_message = False


class PermanentError(Exception):
    """Raise this, or a subclass, in a `@task` to fail at once, whatever attempts are left."""
