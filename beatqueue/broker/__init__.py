"""Everything that lives in Valkey. Nothing here knows of Celery or SQL."""
