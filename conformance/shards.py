"""Running tests of the suite side by side, each shard with its own Valkey. They mostly wait."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import batched, groupby, takewhile
from pathlib import Path

from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from conformance import suite

REPOSITORY = Path(__file__).parent.parent
SHARD_TESTS = 30
TEST_TIMEOUT_SECONDS = 300
SHARD_TIMEOUT_SECONDS = 2 * 60 * 60

PASSED = "passed"
PASSED_ON_RETRY = "passed on a retry"
SKIPPED = "skipped or expected to fail"
FAILED = "failed"

type Shard = tuple[str, ...]


def start_pytest(
    cleanup: ExitStack, root: Path, arguments: Sequence[str], transport: str, directory: Path
) -> Process:
    valkey = cleanup.enter_context(Valkey(directory))
    environment = {
        # Without any one of these four, the suite uses RabbitMQ's or Redis's usual port.
        "TEST_BROKER": valkey.url,
        "TEST_BACKEND": valkey.url,
        "REDIS_HOST": "127.0.0.1",
        "REDIS_PORT": str(valkey.port),
        # Celery prefers these to an app's settings, so the caller's own must not get through.
        "CELERY_BROKER_URL": "",
        "CELERY_BROKER_READ_URL": "",
        "CELERY_BROKER_WRITE_URL": "",
        "CELERY_RESULT_BACKEND": "",
        "CELERY_LOADER": "conformance.loader:Loader",
        "CONFORMANCE_TRANSPORT": transport,
        "CONFORMANCE_OUTCOMES": str(directory / "outcomes"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(root), str(REPOSITORY)]),
        "PYTHONUNBUFFERED": "1",
        # Some tests read the worker's log.
        "WORKER_LOGLEVEL": "INFO",
    }
    (directory / "outcomes").write_text("")
    command = [sys.executable, "-m", "pytest", "-p", "celery.contrib.pytest", "-p", "conformance.plugin"]
    command += ["-p", "no:cacheprovider", f"--timeout={TEST_TIMEOUT_SECONDS}", *arguments]
    process = Process(command, directory / "pytest.log", root, environment)
    cleanup.callback(process.kill)
    return process


def collect(root: Path, keyword: str, transport: str, directory: Path) -> list[str]:
    with ExitStack() as cleanup:
        arguments = ["--collect-only", "--quiet", "-k", keyword, *suite.modules(root)]
        process = start_pytest(cleanup, root, arguments, transport, directory)
        if process.wait() != 0:
            raise ChildProcessError(f"No tests could be collected:\n{process.output}")
    return list(takewhile(bool, process.output.splitlines()))


def split(tests: list[str]) -> list[Shard]:
    """Modules are never mixed: some leave state behind that fails later ones, on any transport."""
    modules = groupby(tests, key=lambda test: test.partition("::")[0])
    return [shard for _, module in modules for shard in batched(module, SHARD_TESTS, strict=False)]


def run(root: Path, shards: list[Shard], transport: str, at_once: int, directory: Path) -> dict[str, str]:
    """Return the verdict on each test."""
    homes = {directory / str(number): shard for number, shard in enumerate(shards)}
    processes: list[Process] = []

    def wait_until_running(most: int) -> None:
        wait_for(lambda: sum(each.running for each in processes) <= most, "a shard", SHARD_TIMEOUT_SECONDS)

    with ExitStack() as cleanup:
        for home, shard in homes.items():
            wait_until_running(at_once - 1)
            processes.append(start_pytest(cleanup, root, ["--verbose", *shard], transport, home))
        wait_until_running(0)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for home in homes:
        for line in (home / "outcomes").read_text().splitlines():
            test, outcome = json.loads(line)
            outcomes[test][outcome] += 1
    return {test: verdict(outcomes[test]) for shard in shards for test in shard}


def verdict(outcomes: Counter[str]) -> str:
    if outcomes["failed"]:
        return FAILED
    if outcomes["passed"]:
        return PASSED_ON_RETRY if outcomes["rerun"] else PASSED
    # A test with no outcome at all never ended.
    return SKIPPED if outcomes["skipped"] else FAILED
