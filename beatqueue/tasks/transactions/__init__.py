"""Sending a task only if a database transaction commits."""
