"""A PostgreSQL connection that gives up on a frozen server, whose kernel still answers keepalives."""

from typing import Any

import psycopg


class ImpatientConnection(psycopg.Connection[Any]):
    patience_seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.patience_seconds)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.patience_seconds} s") from None
