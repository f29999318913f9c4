"""What users install works with no checkout in reach."""

import subprocess
import sys
from pathlib import Path

import pytest

from beatqueue.testing.process import Process

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).parent.parent

SHOP = """
@app.task
def tick():
    import beatqueue
    record("ticks", beatqueue.__file__)
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def build_wheel(directory):
    """uv builds the wheel from the source distribution, so this tries both."""
    run("uv", "build", "--python", sys.executable, "--out-dir", directory, REPOSITORY, cwd=directory)
    [wheel] = directory.glob("*.whl")
    return wheel


def commit_to_a_new_repository(directory):
    """The files as they are now, committed or not."""
    git = ["git", "--git-dir", directory / "beatqueue.git", "--work-tree", REPOSITORY]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", "init", "--bare", "beatqueue.git", cwd=directory)
    run(*git, "add", "--all", cwd=REPOSITORY)
    run(*git, *author, "commit", "--no-verify", "--message", "Snapshot", cwd=REPOSITORY)
    return f"git+{(directory / 'beatqueue.git').as_uri()}"


def files_under(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(directory) for path in files if not path.name.startswith(".")}


@pytest.mark.parametrize("package", [build_wheel, commit_to_a_new_repository], ids=["wheel", "git URL"])
def test_an_installed_copy_is_whole_and_runs_a_worker_and_a_scheduler(package, project, tmp_path):
    environment = tmp_path / "environment"
    run("uv", "venv", "--python", sys.executable, environment, cwd=tmp_path)
    run("uv", "pip", "install", "--python", environment, package(tmp_path), cwd=tmp_path)

    [installed] = environment.glob("lib/*/site-packages/beatqueue")
    migrations = {"schedule/alembic" / path for path in files_under(REPOSITORY / "alembic")}
    assert files_under(installed) == files_under(REPOSITORY / "beatqueue") | migrations
    assert (installed / "py.typed").exists()

    schedule = {"tick": {"task": "shop.tick", "schedule": 0.2}}
    project.write(SHOP, beat_scheduler="beatqueue:Scheduler", beat_schedule=schedule)
    for arguments in (["worker", "--pool", "solo", "--without-mingle"], ["beat"]):
        command = [environment / "bin/celery", "-A", "shop", *arguments, "-l", "INFO"]
        log = tmp_path / f"{arguments[0]}.log"
        project.processes.append(Process(command, log, project.directory, {"PYTHONPATH": ""}))

    assert project.wait_for_records("ticks", 2)[0] == str(installed / "__init__.py")
    assert [process.stop() for process in project.processes] == [0, 0]
