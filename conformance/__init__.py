"""Celery's own integration suite, run on beatqueue's transport. Run `python -m conformance --help`."""
