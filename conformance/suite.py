"""Fetching Celery's integration suite, and choosing what to run of it."""

import subprocess
import sys
import tarfile
from collections.abc import Container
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

# The suite's worker is a thread of the test process, and these look into that process's memory. With our pool
# a task never passes through it.
_NEED_TASKS_IN_THE_PARENT = {
    "collects what a task_received receiver saw": (
        "test_canvas.py::test_stamping_mechanism::test_task_received_has_access_to_stamps",
        "test_canvas.py::test_stamping_mechanism::test_linking_stamped_sig",
        "test_canvas.py::test_stamping_mechanism::test_err_linking_stamped_sig",
        "test_tasks.py::test_task_replacement::test_replaced_task_nesting_level_0",
        "test_tasks.py::test_task_replacement::test_replaced_task_nesting_level_1",
        "test_tasks.py::test_task_replacement::test_replaced_task_nesting_chain",
        "test_tasks.py::test_signal_bound_method_receivers::test_each_instance_receives",
        "test_tasks.py::test_signal_bound_method_receivers::test_disconnect_leaves_other_instance_connected",
        "test_tasks.py::test_signal_bound_method_receivers::test_other_instance_receives_after_garbage_collection",
    ),
    "captures the parent's log records": (
        "test_tasks.py::test_trace_log_arguments::test_task_success",
        "test_tasks.py::test_trace_log_arguments::test_task_failed",
    ),
    "reads or changes the parent's worker state": (
        "test_tasks.py::test_tasks::test_send_task_without_ignore_result_uses_task_ignore_result",
        "test_tasks.py::test_tasks::test_send_task_without_ignore_result_stores_result",
        "test_tasks.py::test_tasks::test_revoked_by_headers_simple_canvas",
        "test_tasks.py::test_task_redis_result_backend::test_retry_preserves_ignore_result_false",
        "test_tasks.py::test_task_redis_result_backend::test_retry_preserves_ignore_result_true",
    ),
}
LEFT_OUT_WITH_POOL = {test: reason for reason, tests in _NEED_TASKS_IN_THE_PARENT.items() for test in tests}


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


def is_wanted(test: str, left_out: Container[str]) -> bool:
    # Not pytest's --deselect, which also drops each test whose name merely starts the same way.
    return test.removeprefix(f"{FOLDER}/").partition("[")[0] not in left_out


def left_out(root: Path, with_pool: bool) -> dict[str, str]:
    """What we do not run, with the reasons."""
    present = sorted(path.name for path in (root / FOLDER).glob("test_*.py"))
    unread = {name: "not checked for other addresses" for name in present if name not in MODULES}
    return unread | LEFT_OUT | (LEFT_OUT_WITH_POOL if with_pool else {})
