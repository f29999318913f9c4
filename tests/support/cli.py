"""The `beatqueue` command, run on a `Project`."""

import json
import os
import subprocess
import sys

from click.testing import CliRunner

from beatqueue.cli.main import main


def run(*arguments, answer=None, exits=0):
    """In this process, on the app that `Project.define` imported. That saves starting an interpreter."""
    result = CliRunner().invoke(main, ["-A", "shop", *arguments], input=answer, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def spawn(directory, *arguments, env=None, exits=0):
    result = subprocess.run(
        [sys.executable, "-m", "beatqueue", *arguments],
        cwd=directory,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == exits, result.stdout + result.stderr
    return result
