"""Writing many rows at once.

SQLAlchemy's own way costs more per row than the databases do, and on PostgreSQL it is a statement per
row. Table and column names here come from `tables`; values are always parameters.
"""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, Table

ROWS_PER_STATEMENT = 5000

type Rows = Sequence[tuple[Any, ...]]


def insert_new(connection: Connection, table: Table, columns: Sequence[str], rows: Rows) -> int:
    """Insert the rows whose primary key is free, and return how many they were."""
    names = ", ".join(f'"{name}"' for name in columns)
    if connection.dialect.name == "sqlite":
        source = f"VALUES ({', '.join('?' * len(columns))})"
    else:
        source = f"SELECT {names} FROM {_given(table)}"
    statement = f"INSERT INTO {table.name} ({names}) {source} ON CONFLICT DO NOTHING"
    return _execute(connection, statement, columns, rows)


def update_by_key(
    connection: Connection, table: Table, columns: Sequence[str], rows: Rows, only_if_set: str | None = None
) -> None:
    """Each row holds the values of `columns`, then its primary key.

    A row whose column `only_if_set` is null is left as it is.
    """
    keys = [column.name for column in table.primary_key]
    on_sqlite = connection.dialect.name == "sqlite"
    value = "?" if on_sqlite else 'given."{}"'
    assignments = ", ".join(f'"{name}" = {value.format(name)}' for name in columns)
    conditions = [f'{table.name}."{name}" = {value.format(name)}' for name in keys]
    if only_if_set:
        # Not IS NOT NULL, which would tempt the planner away from the primary key to a partial index.
        conditions.append(f'coalesce({table.name}."{only_if_set}", -1) <> -1')
    source = "" if on_sqlite else f"FROM {_given(table)}"
    statement = f"UPDATE {table.name} SET {assignments} {source} WHERE {' AND '.join(conditions)}"
    _execute(connection, statement, [*columns, *keys], rows)


def _given(table: Table) -> str:
    return f"json_populate_recordset(NULL::{table.name}, %s::json) AS given"


def _execute(connection: Connection, statement: str, columns: Sequence[str], rows: Rows) -> int:
    written = 0
    for chunk in batched(rows, ROWS_PER_STATEMENT, strict=False):
        parameters: Any = list(chunk)
        if connection.dialect.name != "sqlite":
            parameters = (
                msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in chunk]).decode(),
            )
        written += connection.exec_driver_sql(
            statement, parameters, execution_options={"preserve_rowcount": True}
        ).rowcount
    return written
