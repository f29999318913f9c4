"""What `Queues` refuses."""


class UnknownQueue(LookupError):
    """Neither the app nor the server knows a queue of that name."""


class NotSwitched(RuntimeError):
    """It would have no effect on stock workers."""


class ResultBackendError(RuntimeError):
    """The result backend did not do its part."""
