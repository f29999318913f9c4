"""The scheduler: triggers (pure), the store (SQL) and the loop that `celery beat` runs."""
