"""Taking over from other schedulers."""
