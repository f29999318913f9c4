"""`beatqueue schema`"""

import sys
from contextlib import redirect_stdout
from difflib import get_close_matches
from typing import Any

import click

from beatqueue.cli.app import pass_app
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import note, print_json


@click.command()
@click.argument("names", metavar="[TASK]...", nargs=-1)
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
@pass_app
def command(app: Any, names: tuple[str, ...]) -> None:
    """Print the JSON Schema of each @task's arguments and result, by the task's name."""
    from beatqueue.schedule.crons.declared import TASK_PREFIX
    from beatqueue.tasks.payload.json_schema import json_schema

    with redirect_stdout(sys.stderr):
        app.loader.import_default_modules()
    checked = {
        name: task.beatqueue_schema
        for name, task in sorted(app.tasks.items())
        if hasattr(task, "beatqueue_schema") and not name.startswith(TASK_PREFIX)
    }
    for name in names:
        if name in app.tasks and name not in checked:
            raise Failure(f"{name!r} is not declared with @task, so it has no schema.")
        if name not in checked:
            guesses = [each for each in checked if each.endswith(f".{name}")] or get_close_matches(
                name, checked
            )
            raise Failure(
                f"There is no task {name!r}." + (f" Did you mean {guesses[0]!r}?" if guesses else "")
            )
    if not checked:
        note("The app has no task that is declared with @task.")
    print_json({name: json_schema(name, checked[name]) for name in names or checked})
