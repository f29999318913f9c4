"""The private part of SQLAlchemy that `using` cannot avoid."""

from sqlalchemy import Connection
from sqlalchemy.orm import Session


def commits_for_good(session: Session) -> bool:
    """False if it has joined, or will join, a transaction that was begun on its connection."""
    transaction = session.get_transaction()
    joined = transaction._connections if transaction else {}
    for bind in {session.bind, *getattr(session, "binds", {}).values(), *joined}:
        if not (isinstance(bind, Connection) and bind.in_transaction()):
            continue
        if bind in joined:
            _, its_own, commits_it, _ = joined[bind]
            if not commits_it or its_own is not bind.get_transaction():
                return False
        elif session.join_transaction_mode != "control_fully" or bind.in_nested_transaction():
            return False
    return True
