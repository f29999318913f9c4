"""Seeing and changing what the broker holds. `Queues` is the way in."""
