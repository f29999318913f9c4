"""`beatqueue admin`"""

import logging
import os
import secrets
import socket
from typing import Any

import click

from beatqueue.cli.app import pass_app
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import note, say

DEFAULT_PORT = 8765
TOKEN_BYTES = 24
# How `dev` hands over the token that it made.
MADE_TOKEN_VARIABLE = "BEATQUEUE_DEV_TOKEN"


@click.command("admin")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "-p", "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 for any."
)
@click.option(
    "--prefix", default="", metavar="PATH", help="The path at which a proxy shows it, such as /jobs."
)
@click.option(
    "--allow-host", "hosts", multiple=True, metavar="NAME", help="A name by which a proxy reaches it."
)
@pass_app
def command(app: Any, host: str, port: int, prefix: str, hosts: tuple[str, ...]) -> None:
    """Serve the dashboard and the REST API.

    It takes the token in beatqueue_admin_token. If there is none, it makes one and prints a login link.
    """
    from beatqueue.admin import create_app, serving
    from beatqueue.schedule.declarations import import_tasks

    from_dev = os.environ.get(MADE_TOKEN_VARIABLE)
    made_token = None if has_token(app) else from_dev or new_token()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    import_tasks(app)
    with listen(host, port) as listener:
        is_local = serving.is_loopback(listener)
        names = [*serving.LOOPBACK_NAMES, listener.getsockname()[0], *hosts] if is_local or hosts else ["*"]
        admin = create_app(app, token=made_token, allowed_hosts=names)
        admin.root_path = f"/{path}" if (path := prefix.strip().strip("/")) else ""

        def announce() -> None:
            say(_invitation(serving.url_of(listener) + admin.root_path, made_token))
            if made_token and not from_dev:
                note(
                    "That token lasts until this process ends. For one that stays, set BEATQUEUE_ADMIN_TOKEN."
                )
            if not is_local:
                note("Other machines can reach it, and it has no TLS. Put a proxy with TLS in front of it.")

        serving.serve(admin, listener, announce)


def listen(host: str, port: int) -> socket.socket:
    from beatqueue.admin import serving

    if not (host := host.strip().strip("[]")):
        raise Failure("--host is empty. For every address of this machine, give 0.0.0.0.")
    try:
        return serving.listen(host, port)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (while")[0]
        raise Failure(
            f"Cannot listen on {host}, port {port}: {why}. Give another --port or --host."
        ) from None


def has_token(app: Any) -> bool:
    from beatqueue.settings import load_settings

    token = load_settings(app).admin_token
    return bool(token and token.get_secret_value().strip())


def new_token() -> str:
    return secrets.token_hex(TOKEN_BYTES)


def _invitation(url: str, made_token: str | None) -> str:
    """A token from the settings is never printed."""
    if made_token:
        return f"The dashboard is at {url}/#token={made_token}"
    return f"The dashboard is at {url}/ (sign in with beatqueue_admin_token)"
