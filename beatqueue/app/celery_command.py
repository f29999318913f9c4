"""Loaded by every `celery` command, through an entry point, so it imports almost nothing.

When a URL overrides `broker_transport`, no other part of beatqueue is ever imported.
"""

from typing import Any

import click
from celery import signals

from beatqueue.app.urls import TRANSPORT, overrides_transport


def refuse_a_silent_fallback(app: Any) -> None:
    conf = app.conf
    if conf.broker_transport != TRANSPORT or getattr(app, "beatqueue_adopted", False):
        return
    if overrides_transport(conf.broker_read_url) or overrides_transport(conf.broker_write_url):
        # Not an Exception, which a signal would log and forget.
        raise SystemExit(
            f"broker_transport is {TRANSPORT!r}, but kombu ignores it for a broker URL with a plus sign in "
            "its scheme, so beatqueue is not in use. Write redis+socket:///path as unix:///path."
        )


def _on_start(sender: Any, **_: Any) -> None:
    refuse_a_silent_fallback(sender.app)


signals.worker_init.connect(_on_start)
signals.beat_init.connect(_on_start)


@click.command("beatqueue-check", hidden=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Fail if the broker URL turns beatqueue off."""
    refuse_a_silent_fallback(context.obj.app)
