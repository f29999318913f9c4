"""Finding the user's app, only once a command needs it."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import click

from beatqueue.cli.errors import Failure, describe

if TYPE_CHECKING:
    from celery import Celery

_ENOUGH_WITHOUT_AN_APP = ("CELERY_BROKER_URL", "CELERY_CONFIG_MODULE", "CELERY_LOADER")


def pass_app[**P, T](command: Callable[Concatenate[Any, P], T]) -> Callable[P, T]:
    """Give a command the app as its first argument."""

    @wraps(command)
    def with_app(*args: P.args, **kwargs: P.kwargs) -> T:
        return command(current_app(), *args, **kwargs)

    return with_app


def current_app() -> Celery:
    root = click.get_current_context().find_root()
    if root.obj is None:
        name = (root.params["app"] or "").strip()
        if not name and not any(map(os.environ.get, _ENOUGH_WITHOUT_AN_APP)):
            root.fail("Name the app with -A, as in `beatqueue -A shop doctor`, or set CELERY_APP.")
        try:
            # What an app prints while it loads would spoil --json.
            with redirect_stdout(sys.stderr):
                root.obj = _load(name)
        except Exception as error:
            if root.params["traceback"]:
                raise
            raise Failure(f"Cannot load the app {name!r}. {_explain(name, error)}") from None
    return root.obj


def _load(name: str) -> Celery:
    from celery import Celery
    from celery.app.utils import find_app

    app = find_app(name) if name else Celery()
    if not isinstance(app, Celery):
        raise ValueError(f"It is a {type(app).__name__}, not a Celery app.")
    app.conf.get("broker_url")  # Settings load on first use, and may fail or print.
    return app


def _explain(name: str, error: Exception) -> str:
    module = name.partition(":")[0]
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"There is no module {error.name!r}. Give its import name, and its directory with --workdir."
    if isinstance(error, AttributeError) and getattr(error.obj, "__name__", None) == module:
        return f"No Celery app was found in {module!r}. Name it as {module}:NAME."
    return f"{describe(error)} (--traceback shows where)"
