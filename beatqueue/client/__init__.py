"""A typed client of the admin API: `Client`, and `AsyncClient` with the same methods."""

from beatqueue.extras import needing_admin_extra

with needing_admin_extra():
    from beatqueue.client.clients import AsyncClient, Client
    from beatqueue.client.errors import ApiError, Conflict, Denied, Invalid, NotFound, Unavailable

__all__ = ["ApiError", "AsyncClient", "Client", "Conflict", "Denied", "Invalid", "NotFound", "Unavailable"]
