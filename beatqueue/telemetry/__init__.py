"""OpenTelemetry traces and metrics. Until a process has an SDK, only `activation` and `hooks` are in use."""
