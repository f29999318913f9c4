"""What the standard `OTEL_*` variables ask for."""

import os

TRACES, METRICS = "TRACES", "METRICS"
GRPC_PORT = 4317


def asks_for_export() -> bool:
    return bool(exporters(TRACES) or exporters(METRICS))


def exporters(signal: str) -> list[str]:
    """An endpoint is enough to ask for OTLP."""
    if _read("OTEL_SDK_DISABLED").lower() == "true":
        return []
    names = _read(f"OTEL_{signal}_EXPORTER").lower() or ("otlp" if otlp(signal, "ENDPOINT") else "")
    return [name for name in dict.fromkeys(map(str.strip, names.split(","))) if name not in ("", "none")]


def protocol(signal: str) -> str:
    """The specification's default, unless the endpoint has gRPC's own port."""
    is_grpc = otlp(signal, "ENDPOINT").rstrip("/").endswith(f":{GRPC_PORT}")
    return otlp(signal, "PROTOCOL").lower() or ("grpc" if is_grpc else "http/protobuf")


def otlp(signal: str, setting: str) -> str:
    return _read(f"OTEL_EXPORTER_OTLP_{signal}_{setting}") or _read(f"OTEL_EXPORTER_OTLP_{setting}")


def metric_interval_seconds() -> float:
    try:
        milliseconds = float(_read("OTEL_METRIC_EXPORT_INTERVAL"))
    except ValueError:
        milliseconds = 0
    return milliseconds / 1000 if milliseconds > 0 else 60


def _read(name: str) -> str:
    return os.environ.get(name, "").strip()
