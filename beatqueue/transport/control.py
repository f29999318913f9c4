"""Remote control commands that must outlast their broadcast."""

from typing import Any

from kombu.serialization import loads
from kombu.utils.functional import maybe_list

from beatqueue.broker import revokes
from beatqueue.broker.envelope import mapping
from beatqueue.broker.server import Server

MAILBOX_SUFFIX = ".pidbox"


def store_if_revoke(server: Server, message: dict[str, Any]) -> None:
    """`message` was serialized by this very process, so it is safe to load whatever its kind."""
    kind = message["content-type"]
    store_revoke(server, mapping(loads(message["body"], kind, message["content-encoding"], accept=[kind])))


def store_revoke(server: Server, command: dict[str, Any]) -> None:
    arguments = mapping(command.get("arguments"))
    if command.get("method") in ("revoke", "terminate"):
        revokes.revoke_tasks(server, [str(task_id) for task_id in maybe_list(arguments.get("task_id")) or ()])
    elif command.get("method") == "revoke_by_stamped_headers":
        stamps = stamps_of(arguments.get("headers")).items()
        subjects = (
            revokes.stamp_subject(name, value) for name, values in stamps for value in maybe_list(values)
        )
        revokes.remember(server, subjects)


def stamps_of(headers: Any) -> dict[str, Any]:
    """The command line sends a list of "header=value"."""
    return headers if isinstance(headers, dict) else dict(text.split("=", 1) for text in headers or ())
