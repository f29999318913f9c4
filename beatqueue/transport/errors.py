"""The broker's errors, in the kinds that kombu and Celery act on."""

from collections.abc import Callable
from functools import wraps

from kombu.exceptions import OperationalError

from beatqueue.broker.errors import BrokerError, Unavailable


class ConnectFailed(ConnectionError):
    """The only error that kombu retries, for those who ask it to wait for a connection."""


class BrokerAway(OperationalError):  # type: ignore[misc]
    """Consumers reconnect on it. Producers do not retry it, as `publish_timeout` is spent."""


def as_kombu_errors[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def translated(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Unavailable as error:
            raise BrokerAway(str(error)) from None
        except BrokerError as error:
            raise OperationalError(str(error)) from None

    return translated
