"""Real servers and processes for tests, benchmarks and local runs."""
