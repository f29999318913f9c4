"""Running tests of the suite side by side, each shard with its own Valkey. They mostly wait."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey
from conformance import suite

REPOSITORY = Path(__file__).parent.parent
TEST_TIMEOUT_SECONDS = 300
SHARD_TIMEOUT_SECONDS = 2 * 60 * 60

PASSED = "passed"
PASSED_ON_RETRY = "passed on a retry"
SKIPPED = "skipped or expected to fail"
FAILED = "failed"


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
    listing = takewhile(bool, process.output.splitlines())
    return [test for test in listing if suite.is_wanted(test)]


def run(root: Path, tests: list[str], transport: str, shards: int, directory: Path) -> dict[str, str]:
    """Return the verdict on each test."""
    alone = [test for test in tests if test.startswith(suite.RUNS_ALONE)]
    others = [test for test in tests if test not in alone]
    groups = [*(others[shard::shards] for shard in range(shards)), alone]
    shares = {directory / str(number): group for number, group in enumerate(groups) if group}
    with ExitStack() as cleanup:
        processes = [
            start_pytest(cleanup, root, ["--verbose", *share], transport, home)
            for home, share in shares.items()
        ]
        for process in processes:
            process.wait(SHARD_TIMEOUT_SECONDS)
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for home in shares:
        for line in (home / "outcomes").read_text().splitlines():
            test, outcome = json.loads(line)
            outcomes[test][outcome] += 1
    return {test: verdict(outcomes[test]) for test in tests}


def verdict(outcomes: Counter[str]) -> str:
    if outcomes["failed"]:
        return FAILED
    if outcomes["passed"]:
        return PASSED_ON_RETRY if outcomes["rerun"] else PASSED
    # A test with no outcome at all never ended.
    return SKIPPED if outcomes["skipped"] else FAILED
