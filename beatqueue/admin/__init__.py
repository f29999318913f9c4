"""The REST API and the dashboard, as one ASGI app."""

from beatqueue.extras import needing_admin_extra

with needing_admin_extra():
    from beatqueue.admin.access import Caller
    from beatqueue.admin.app import create_app

__all__ = ["Caller", "create_app"]
