"""pytest fixtures for an app's own tests. Every pytest run loads this, so each imports what it needs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from beatqueue.testing.process import Process
    from beatqueue.testing.sent import SentTasks
    from beatqueue.testing.valkey import Valkey


@pytest.fixture
def sent_tasks() -> Iterator[SentTasks]:
    """Collects the tasks that any app sends, checked, routed and serialized, with no server."""
    from beatqueue.testing.offline import capturing

    with capturing() as sent:
        yield sent


@pytest.fixture
def inline_tasks() -> Iterator[None]:
    """Runs each task where it is sent, with the same checks. Its exception reaches the sender."""
    from beatqueue.testing.offline import running_inline

    with running_inline():
        yield


@pytest.fixture
def run_cron() -> Callable[..., Any]:
    """Calls a `@cron` function, plain or async. Keywords set the fields of its `CronContext`."""
    from beatqueue.testing.crons import call_cron

    return call_cron


@pytest.fixture
def beatqueue_valkey(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Valkey]:
    """A new Valkey server on loopback. Its address is in `url`."""
    from beatqueue.testing.valkey import Valkey

    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture
def beatqueue_worker(beatqueue_valkey: Valkey) -> Iterator[Callable[..., Process]]:
    """`beatqueue_worker("shop", "-Q", "email")` starts a worker, and points the app at its Valkey."""
    from beatqueue.testing.workers import running_worker

    with ExitStack() as cleanup:
        yield lambda app, *options: cleanup.enter_context(running_worker(beatqueue_valkey, app, options))
