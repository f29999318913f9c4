"""A request as data, so that each method is written once for both clients."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, overload
from urllib.parse import quote

if TYPE_CHECKING:
    from beatqueue.client.clients import AsyncClient, Client


@dataclass(frozen=True)
class Call[T]:
    method: str
    path: str
    # From the body of a successful answer.
    read: Callable[[bytes], T]
    query: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None
    # How much longer than usual the server may take.
    extra_seconds: float = 0


class endpoint[**P, T]:
    """Makes a method that returns a `Call[T]` return T on a `Client`, and await T on an `AsyncClient`."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self._describe = describe
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: Client, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: AsyncClient, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: None, owner: type) -> Callable[Concatenate[Any, P], Call[T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self._describe
        describe = self._describe.__get__(client)
        return wraps(describe)(lambda *args, **kwargs: client.send(describe(*args, **kwargs)))


def segment(name: str) -> str:
    """A name as one step of a path."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"A name must be text that is not empty, not {name!r}.")
    # HTTP clients resolve these two as steps, even when escaped. The server ignores the space.
    return quote(f"{name} " if name in (".", "..") else name, safe="")
