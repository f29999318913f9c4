"""From annotated Python values to plain JSON and back. Knows nothing of Celery."""
