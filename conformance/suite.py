"""Fetching Celery's integration suite, and choosing what to run of it."""

import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

FOLDER = "t/integration"

# Unless told otherwise, many of Celery's tests connect to fixed addresses. So a module runs only once it has
# been read and found to use no server but those that we name.
MODULES = (
    "test_beat.py",
    "test_cache_backend.py",
    "test_canvas.py",
    "test_connection_recovery.py",
    "test_database_backend.py",
    "test_events_state_memory_leak.py",
    "test_group_chains.py",
    "test_inspect.py",
    "test_loader.py",
    "test_logfile_format.py",
    "test_mem_leak_in_exception_handling.py",
    "test_redis_backend.py",
    "test_security.py",
    "test_serialization.py",
    "test_tasks.py",
    "test_upgrade.py",
    "test_worker.py",
)

LEFT_OUT = {
    "test_backend.py": "needs Azure",
    "test_backend_leak_in_fixture_teardown.py": "takes two minutes, on the in-memory broker",
    "test_request_backend_down.py": "connects to a fixed port",
    "test_canvas.py::test_chord::test_error_propagates_from_chord": "waits a minute for an expected failure",
    "test_inspect.py::test_Inspect::test_report_with_multiserver_result_backend": "names other hosts",
    "test_worker.py::test_run_worker": "connects to another host",
}


def download(directory: Path) -> Path:
    """Unpack the tests of the installed Celery, without its code, and return their root."""
    release = version("celery")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "celery"]
    subprocess.run([*pip, "--dest", directory, f"celery=={release}"], check=True)
    name = f"celery-{release}"
    with tarfile.open(directory / f"{name}.tar.gz") as archive:
        wanted = (f"{name}/t/", f"{name}/pyproject.toml")
        archive.extractall(directory, [member for member in archive if member.name.startswith(wanted)])
    return directory / name


def modules(root: Path) -> list[str]:
    return [f"{FOLDER}/{name}" for name in MODULES if (root / FOLDER / name).exists()]


def is_wanted(test: str) -> bool:
    # Not pytest's --deselect, which also drops each test whose name merely starts the same way.
    return test.removeprefix(f"{FOLDER}/").partition("[")[0] not in LEFT_OUT


def left_out(root: Path) -> dict[str, str]:
    """What we do not run, with the reasons."""
    present = sorted(path.name for path in (root / FOLDER).glob("test_*.py"))
    return {name: "not checked for other addresses" for name in present if name not in MODULES} | LEFT_OUT
