"""`beatqueue dev`"""

import sys
from pathlib import Path
from typing import Any

import click

from beatqueue.cli.app import pass_app
from beatqueue.cli.commands import admin
from beatqueue.cli.errors import Failure
from beatqueue.extras import needing_admin_extra

LEVELS = ("debug", "info", "warning", "error")
STOCK_SCHEDULER = "celery.beat:PersistentScheduler"


@click.command("dev")
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The dashboard's. [default: {admin.DEFAULT_PORT}, if free]",
)
@click.option(
    "-c", "--concurrency", type=click.IntRange(min=1), default=2, show_default=True, help="The worker's."
)
@click.option(
    "--schedulers", type=click.IntRange(0, 9), default=1, show_default=True, help="How many to run."
)
@click.option(
    "-l", "--loglevel", type=click.Choice(LEVELS, case_sensitive=False), default="info", show_default=True
)
@click.option(
    "--watch",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Where the code is. [default: the working directory and beatqueue_crons_dir]",
)
@click.argument("worker_options", nargs=-1, metavar="[-- OPTIONS OF CELERY WORKER]")
@pass_app
def command(
    app: Any,
    port: int | None,
    concurrency: int,
    schedulers: int,
    loglevel: str,
    watch: tuple[Path, ...],
    worker_options: tuple[str, ...],
) -> None:
    """Run a worker, a scheduler and the dashboard, and reload them when a Python file changes.

    If the broker's address is on this machine and nothing is there, it starts Valkey too.
    """
    with needing_admin_extra():
        from beatqueue.cli.dev.supervisor import Supervisor
    from beatqueue.cli.dev.broker import broker_for
    from beatqueue.cli.dev.services import Service, show_line
    from beatqueue.queues.connection import has_switched

    name = (click.get_current_context().find_root().params["app"] or "").strip()
    of_app = ["-A", name] if name else []
    port = _free_port(port)
    # The same after each reload, so that the browser stays signed in.
    token = None if admin.has_token(app) else admin.new_token()

    def start() -> list[Service]:
        def celery(module: str, *words: str) -> list[str]:
            return [sys.executable, "-m", module, *of_app, "--quiet", *words]

        has_queues = any(
            word.startswith(("-Q", "--queues", "-X", "--exclude-queues")) for word in worker_options
        )
        worker = celery("celery" if has_queues else "beatqueue.cli.dev.worker", "worker", "-l", loglevel)
        worker += ["-c", str(concurrency), "-n", "dev@%h", "--without-mingle", *worker_options]
        beat = celery("celery", "beat", "-l", loglevel)
        beat += ["-S", "beatqueue:Scheduler"] if app.conf.beat_scheduler == STOCK_SCHEDULER else []
        dashboard = [sys.executable, "-m", "beatqueue", *of_app, "admin", "--port", str(port)]
        # We are already there, and it may be a relative path.
        env = {"CELERY_WORKDIR": ""}
        return [
            Service("worker", worker, env),
            *(
                Service(f"scheduler {n + 1}" if schedulers > 1 else "scheduler", beat, env)
                for n in range(schedulers)
            ),
            Service("dashboard", dashboard, env | ({admin.MADE_TOKEN_VARIABLE: token} if token else {})),
        ]

    supervisor = Supervisor()
    with broker_for(app) as broker:
        show_line("dev", broker)
        if not has_switched(app):
            show_line(
                "dev",
                "The app is on stock's transport. Set broker_transport to 'beatqueue:Transport' to see more.",
            )
        show_line("dev", "Saving a Python file reloads everything. Press Ctrl-C to stop.")
        supervisor.run(start, watch or _code_directories(app))
    show_line("dev", "Stopped.")


def _free_port(wanted: int | None) -> int:
    try:
        listener = admin.listen("127.0.0.1", admin.DEFAULT_PORT if wanted is None else wanted)
    except Failure:
        if wanted is not None:
            raise
        listener = admin.listen("127.0.0.1", 0)
    with listener:
        return int(listener.getsockname()[1])


def _code_directories(app: Any) -> list[Path]:
    from beatqueue.settings import load_settings

    crons = load_settings(app).crons_dir
    return [Path.cwd(), *([crons.absolute()] if crons and crons.is_dir() else [])]
