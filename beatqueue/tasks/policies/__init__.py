"""What holds across all workers: uniqueness, debouncing, limits, and what is kept afterwards."""
