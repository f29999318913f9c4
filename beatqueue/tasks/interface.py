"""What a type checker sees of a `@task`. Celery's own classes carry no annotations."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Concatenate, Protocol, overload


class Result[R](Protocol):
    id: str

    def get(self, timeout: float | None = None, **options: Any) -> R: ...

    def __getattr__(self, name: str) -> Any: ...


class OnCommit[**P, R](Protocol):
    def delay(self, *args: P.args, **kwargs: P.kwargs) -> Result[R]: ...

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Result[R]: ...


class TypedTask[**P, Returned, R](Protocol):
    """`Returned` comes from a direct call and `R` from a worker; they differ for `async def`."""

    name: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Returned: ...

    def delay(self, *args: P.args, **kwargs: P.kwargs) -> Result[R]: ...

    async def adelay(self, *args: P.args, **kwargs: P.kwargs) -> Result[R]: ...

    def delay_many(
        self, calls: Iterable[tuple[Any, ...] | list[Any]], /, **options: Any
    ) -> Sequence[Result[R]]: ...

    def delay_on_commit(self, *args: P.args, **kwargs: P.kwargs) -> Result[R]: ...

    def using(self, session: Any, *, outbox: bool | None = None) -> OnCommit[P, R]: ...

    def si(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...

    def apply_async(self, args: Any = None, kwargs: Any = None, **options: Any) -> Result[R]: ...

    def __getattr__(self, name: str) -> Any: ...


class Decorator(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> TypedTask[P, Coroutine[Any, Any, R], R]: ...

    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> TypedTask[P, R, R]: ...


class BindingDecorator(Protocol):
    @overload
    def __call__[**P, R](
        self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]], /
    ) -> TypedTask[P, Coroutine[Any, Any, R], R]: ...

    @overload
    def __call__[**P, R](self, function: Callable[Concatenate[Any, P], R], /) -> TypedTask[P, R, R]: ...


class InjectingDecorator(Protocol):
    """No type can say "these parameters, less those named", so the arguments are left open."""

    def __call__(self, function: Callable[..., Any], /) -> TypedTask[..., Any, Any]: ...
