"""`beatqueue db`"""

from contextlib import closing
from typing import Any

import click

from beatqueue.cli.app import pass_app
from beatqueue.cli.output import say


@click.group()
def command() -> None:
    """Look after the scheduler's database."""


@command.command()
@click.option("--sql", is_flag=True, help="Print the SQL, and connect to nothing.")
@click.option("--from", "since", metavar="SCHEMA", help="With --sql: the schema that the database has now.")
@pass_app
def upgrade(app: Any, /, sql: bool, since: str | None) -> None:
    """Create or migrate the tables, for those who turn beatqueue_auto_migrate off."""
    from beatqueue.schedule.store import schema
    from beatqueue.schedule.store.database import Database
    from beatqueue.schedule.store.tables import REVISION
    from beatqueue.schedule.store.url import database_url, shown
    from beatqueue.settings import load_settings

    url = database_url(load_settings(app))
    if sql:
        click.echo(schema.upgrade_script(url, since), nl=False)
        return
    if since is not None:
        raise click.UsageError("--from goes with --sql. Otherwise the database says which schema it has.")
    with closing(Database(url)) as database:
        has_migrated = schema.migrate(database)
    say(f"{shown(url)} {'now' if has_migrated else 'already'} has schema {REVISION}.")
