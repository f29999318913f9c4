"""Schedules, runs and replicas in SQL."""
