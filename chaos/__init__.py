"""Sends tasks through real workers while breaking things, then accounts for every task id."""
