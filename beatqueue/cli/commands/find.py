"""`beatqueue find`"""

from typing import TYPE_CHECKING

import click

from beatqueue.cli.commands._choosing import pass_queues
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import json_option, print_fields, print_json, say

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues


@click.command()
@click.argument("task_id")
@json_option
@pass_queues
def command(queues: Queues, task_id: str, as_json: bool) -> None:
    """Tell where a task is. Exits with 1 if nothing is known of it."""
    found = queues.find(task_id)
    if as_json:
        print_json(found)
    if not found:
        raise Failure(f"The broker holds no task {task_id!r}. It has ended, was purged, or was never sent.")
    if as_json:
        return
    print_fields({"Task id": found.task_id, "Result": found.result, "Revoked": found.revoked_at})
    for sighting in found.sightings:
        fields: dict[str, object] = {
            "State": sighting.state,
            "Task": sighting.task,
            "Args": sighting.args,
            "Kwargs": sighting.kwargs,
            "Queue": sighting.queue,
            "Sent": sighting.sent_at,
            "Due": sighting.due_at,
            "Worker": sighting.worker,
        }
        if letter := sighting.letter:
            fields |= {"Reason": letter.reason, "Died": letter.died_at, "Error": letter.error}
        say()
        print_fields(fields)
