"""What telemetry costs: with its code taken out, with no SDK, and with an SDK that exports nothing.

Run it as `python -m benchmarks.telemetry`. Each figure is the best of several rounds, in turn.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import click

from beatqueue.testing.valkey import Valkey

MODES = ("taken out", "no SDK", "SDK")
CHUNK = 250


@click.group(invoke_without_command=True)
@click.option("-r", "--rounds", type=click.IntRange(min=1), default=5)
@click.option("-n", "--size", type=click.IntRange(min=4 * CHUNK), default=4000, help="Tasks in a round.")
@click.pass_context
def main(context: click.Context, rounds: int, size: int) -> None:
    if context.invoked_subcommand:
        return
    figures: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with TemporaryDirectory() as directory, Valkey(Path(directory) / "valkey") as valkey:
        for mode in MODES * rounds:
            valkey.client.flushall()
            report = Path(directory) / "report"
            command = [sys.executable, "-m", "benchmarks.telemetry", "trial", mode, valkey.url, str(size)]
            subprocess.run([*command, report], env=environment, check=True, stdout=subprocess.DEVNULL)
            for name, value in json.loads(report.read_text()).items():
                figures[name][mode].append(value)
    click.echo(f"{'':28}" + "".join(f"{mode:>12}" for mode in MODES))
    for name, by_mode in figures.items():
        click.echo(f"{name:28}" + "".join(f"{min(by_mode[mode]):12.1f}" for mode in MODES))


@main.command(hidden=True)
@click.argument("mode")
@click.argument("url")
@click.argument("size", type=int)
@click.argument("report", type=Path)
def trial(mode: str, url: str, size: int, report: Path) -> None:
    """Import, send, and then run the tasks as a solo worker."""
    if mode == "taken out":
        sys.modules["beatqueue.telemetry.activation"] = SimpleNamespace(install=lambda: None)  # type: ignore[assignment]
    began = time.perf_counter()
    import beatqueue

    app = beatqueue.Celery("benchmark", broker=url)
    app.conf.task_ignore_result = True
    starts: list[float] = []

    @beatqueue.task(name="work")
    def work(number: int) -> None:
        starts.append(time.perf_counter())
        if len(starts) == size:
            report.write_text(json.dumps(figures | {"run, µs": _best_chunk(starts)}))
            os._exit(0)

    work.delay(0)
    figures = {"import and first send, ms": (time.perf_counter() - began) * 1000}
    if mode == "SDK":
        _set_providers()
    sends = []
    for number in range(size):
        sends.append(time.perf_counter())
        work.delay(number)
    figures |= {"send, µs": _best_chunk(sends), "Python calls in a send": _count_calls(work)}
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    app.worker_main(["worker", "-P", "solo", "-l", "ERROR", "--without-mingle"])


def _best_chunk(times: list[float]) -> float:
    return min(times[at + CHUNK] - times[at] for at in range(0, len(times) - CHUNK, CHUNK)) / CHUNK * 1e6


def _count_calls(task: Any) -> int:
    """Unlike a time, this shows a difference of one call."""
    events: list[str] = []
    sys.setprofile(lambda _, event, __: events.append(event))
    task.delay(0)
    sys.setprofile(None)
    return events.count("call")


def _set_providers() -> None:
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(TracerProvider())
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))


if __name__ == "__main__":
    main()
