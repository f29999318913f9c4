"""Reading and writing many rows at once.

SQLAlchemy's own way costs more per row than the databases do, and on a server it is a statement per
row. Table and column names here come from `tables`; values are always parameters.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, CursorResult, String, Table

ROWS_PER_STATEMENT = 5000
# MariaDB takes statements of 16 MiB by default.
BYTES_PER_STATEMENT = 4 * 1024 * 1024

type Rows = Sequence[tuple[Any, ...]]


def insert_new(connection: Connection, table: Table, columns: Sequence[str], rows: Rows) -> int:
    """Insert the rows whose primary key is free, and return how many they were."""
    given = _Given(connection, table, columns)
    names = ", ".join(map(given.quote, columns))
    source = (
        f"VALUES ({', '.join('?' * len(columns))})" if given.row_by_row else f"SELECT {names} FROM {given}"
    )
    if connection.dialect.name == "mysql":
        statement = f"INSERT IGNORE INTO {table.name} ({names}) {source}"
    else:
        statement = f"INSERT INTO {table.name} ({names}) {source} ON CONFLICT DO NOTHING"
    return sum(result.rowcount for result in given.execute(statement, rows))


def update_by_key(
    connection: Connection, table: Table, columns: Sequence[str], rows: Rows, only_if_set: str | None = None
) -> None:
    """Each row holds the values of `columns`, then its primary key.

    A row whose column `only_if_set` is null is left as it is.
    """
    given = _Given(connection, table, [*columns, *table.primary_key.columns.keys()])
    condition = given.same_key
    if only_if_set:
        # Not IS NOT NULL, which would tempt the planner away from the primary key to a partial index.
        condition += f" AND coalesce({given.stored(only_if_set)}, -1) <> -1"
    target = given.stored if connection.dialect.name == "mysql" else given.quote
    assignments = ", ".join(f"{target(name)} = {given.value(name)}" for name in columns)
    statement = {
        "sqlite": f"UPDATE {table.name} SET {assignments}",
        "postgresql": f"UPDATE {table.name} SET {assignments} FROM {given}",
        "mysql": f"UPDATE {given} STRAIGHT_JOIN {table.name} SET {assignments}",
    }[connection.dialect.name]
    given.execute(f"{statement} WHERE {condition}", rows)


def update_each(connection: Connection, table: Table, changes: Mapping[Any, Mapping[str, Any]]) -> None:
    """For each primary key, the columns to set."""
    alike = defaultdict[tuple[str, ...], list[tuple[Any, ...]]](list)
    for key, values in changes.items():
        if values:
            alike[tuple(values)].append((*values.values(), *key))
    for columns, rows in alike.items():
        update_by_key(connection, table, columns, rows)


def delete_by_key(connection: Connection, table: Table, keys: Rows) -> None:
    given = _Given(connection, table, table.primary_key.columns.keys())
    statement = {
        "sqlite": f"DELETE FROM {table.name}",
        "postgresql": f"DELETE FROM {table.name} USING {given}",
        "mysql": f"DELETE {table.name} FROM {given} STRAIGHT_JOIN {table.name}",
    }[connection.dialect.name]
    given.execute(f"{statement} WHERE {given.same_key}", keys)


def lock_by_key(connection: Connection, table: Table, columns: Sequence[str], keys: Rows) -> list[Any]:
    """The rows that exist, as tuples of `columns`. They are locked in order, so that none deadlock."""
    key_names = table.primary_key.columns.keys()
    given = _Given(connection, table, key_names, row_by_row=False)
    selected = ", ".join(map(given.stored, columns))
    join, lock = {
        "sqlite": ("CROSS JOIN", ""),
        "postgresql": (
            "JOIN",
            f"ORDER BY {', '.join(map(given.stored, key_names))} FOR UPDATE OF {table.name}",
        ),
        "mysql": ("STRAIGHT_JOIN", "FOR UPDATE"),
    }[connection.dialect.name]
    statement = f"SELECT {selected} FROM {given} {join} {table.name} ON {given.same_key} {lock}"
    return [row for result in given.execute(statement, sorted(keys)) for row in result]


class _Given:
    """The rows of a statement. SQLite takes them one by one, and a server as one JSON array."""

    def __init__(
        self, connection: Connection, table: Table, columns: Sequence[str], row_by_row: bool = True
    ) -> None:
        self._connection = connection
        self._table = table
        self._columns = columns
        self._kind = connection.dialect.name
        self.row_by_row = row_by_row and self._kind == "sqlite"
        self.quote = connection.dialect.identifier_preparer.quote_identifier

    def __str__(self) -> str:
        if self._kind == "sqlite":
            return "json_each(?) AS given"
        if self._kind == "postgresql":
            typed = ", ".join(f"{self.quote(name)} {self._type(name)}" for name in self._columns)
            return f"json_to_recordset(%s::json) AS given({typed})"
        paths = (f"{self.quote(n)} {self._type(n)} PATH '$[{at}]'" for at, n in enumerate(self._columns))
        return f"JSON_TABLE(%s, '$[*]' COLUMNS({', '.join(paths)})) AS given"

    @property
    def same_key(self) -> str:
        names = self._table.primary_key.columns.keys()
        return " AND ".join(f"{self.stored(name)} = {self.value(name)}" for name in names)

    def stored(self, name: str) -> str:
        return f"{self._table.name}.{self.quote(name)}"

    def value(self, name: str) -> str:
        if self._kind != "sqlite":
            return f"given.{self.quote(name)}"
        return "?" if self.row_by_row else f"json_extract(given.value, '$[{self._columns.index(name)}]')"

    def execute(self, statement: str, rows: Rows) -> list[CursorResult[Any]]:
        options = {"preserve_rowcount": True}
        return [
            self._connection.exec_driver_sql(statement, parameters, execution_options=options)
            for chunk in batched(rows, ROWS_PER_STATEMENT, strict=False)
            for parameters in ([list(chunk)] if self.row_by_row else self._as_json(chunk))
        ]

    def _as_json(self, rows: Rows) -> Iterator[Any]:
        named = self._kind == "postgresql"
        text = msgspec.json.encode(
            [dict(zip(self._columns, r, strict=True)) for r in rows] if named else rows
        )
        if len(text) <= BYTES_PER_STATEMENT or len(rows) == 1:
            yield (text.decode(),)
        else:
            yield from self._as_json(rows[: len(rows) // 2])
            yield from self._as_json(rows[len(rows) // 2 :])

    def _type(self, name: str) -> str:
        kind = self._table.c[name].type
        if isinstance(kind, String):
            return "text" if self._kind == "postgresql" else "LONGTEXT CHARACTER SET utf8mb4"
        return kind.compile(self._connection.dialect)
