"""The class that `worker_pool` names."""

from typing import Any

from celery.concurrency.base import BasePool
from celery.exceptions import ImproperlyConfigured
from celery.platforms import signals
from celery.utils.threads import USE_FAST_LOCALS
from celery.worker import state
from kombu.utils.compat import detect_environment

from beatqueue.transport.transport import TRANSPORT_PATH, Transport
from beatqueue.worker.pool.supervisor import Supervisor


class Pool(BasePool):  # type: ignore[misc]
    beatqueue_step = "beatqueue.worker.pool.step:PoolStep"
    # Set by that step, before the pool starts.
    supervisor: Supervisor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not isinstance(self.app.connection_for_read().transport, Transport):
            raise _refusal("another transport", f"Set broker_transport to {TRANSPORT_PATH!r}")
        if (environment := detect_environment()) != "default":
            raise _refusal(environment, "Remove the monkey patching")
        if USE_FAST_LOCALS:
            raise _refusal("USE_FAST_LOCALS", "Remove it from the environment")
        if not self.forking_enable:
            raise _refusal("worker_pool_start_method='spawn'", "Remove that setting")

    @property
    def num_processes(self) -> int:
        return self.supervisor.size

    def on_start(self) -> None:
        self.supervisor.fill()

    def on_close(self) -> None:
        self.supervisor.begin_shutdown()

    def on_stop(self) -> None:
        # A cold shutdown calls this from its signal handler, and `on_terminate` afterwards.
        if state.should_terminate is not True:
            self.supervisor.join()

    def on_terminate(self) -> None:
        self.supervisor.cut_all_short()
        self.supervisor.join()

    def on_apply(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("beatqueue:Pool runs only what its children fetch. Send a task instead.")

    def terminate_job(self, pid: int, signal: int | str | None = None) -> None:
        self.supervisor.terminate(pid, signals.signum(signal or "TERM"))

    def grow(self, n: int = 1) -> None:
        self.supervisor.grow(n)

    def shrink(self, n: int = 1) -> None:
        self.supervisor.shrink(n)

    def restart(self) -> None:
        for child in self.supervisor.children:
            child.retire()

    def _get_info(self) -> dict[str, Any]:
        return {
            **super()._get_info(),
            "implementation": "beatqueue:Pool",
            "processes": [child.pid for child in self.supervisor.children],
            "max-tasks-per-child": self.options.get("maxtasksperchild") or "N/A",
            "timeouts": (self.options.get("soft_timeout") or 0, self.options.get("timeout") or 0),
        }


def _refusal(what: str, fix: str) -> Exception:
    error: Exception = ImproperlyConfigured(
        f"beatqueue:Pool does not work with {what}. {fix}, or use the prefork pool."
    )
    return error
