"""beatqueue beside its peers, on real workers and a real Valkey. Run `python -m benchmarks --help`."""
