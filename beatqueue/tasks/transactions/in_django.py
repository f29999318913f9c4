"""`delay_on_commit`."""

import re
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from typing import Any

from beatqueue.tasks.transactions.calls import Call, is_offline, send_all

_PARAMETER = re.compile(r":(\w+)")


def send_on_commit(call: Call, use_outbox: bool, alias: str | None) -> Any:
    """`alias` names one of Django's databases, and None the default one."""
    transaction = import_module("django.db.transaction")
    if use_outbox and not is_offline(call.task.app):
        # Only now, as it brings SQLAlchemy with it.
        from beatqueue.tasks.transactions import outbox

        row, connection = outbox.Row.of(call), _Connection(transaction.get_connection(alias))
        with transaction.atomic(alias, savepoint=False):
            outbox.write(connection, row)
        transaction.on_commit(partial(outbox.deliver, [row], lambda: nullcontext(connection)), alias)
    else:
        transaction.on_commit(partial(send_all, [call]), alias)
    return call.handle()


class _Connection:
    def __init__(self, connection: Any) -> None:
        from beatqueue.tasks.transactions.places import Place

        self._connection = connection
        self.dialect = connection.vendor
        self.place = Place.of(self.dialect, *map(connection.settings_dict.get, ("NAME", "HOST", "PORT")))
        self.notes = vars(connection)

    def execute(self, statement: str, **values: Any) -> int:
        with self._connection.cursor() as cursor:
            cursor.execute(_PARAMETER.sub(r"%(\1)s", statement), values or None)
            return int(cursor.rowcount)

    def has_table(self, name: str) -> bool:
        return name in self._connection.introspection.table_names()
