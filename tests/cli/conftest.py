from tests.support.queues import open_queues, promoter

__all__ = ["open_queues", "promoter"]
