"""Providers made from the `OTEL_*` variables, for a worker or scheduler whose app has set none."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from beatqueue.telemetry import environment, wiring
from beatqueue.telemetry.otel_internals import METRICS, TRACES, global_provider, lend_provider
from beatqueue.telemetry.role import Role

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

logger = logging.getLogger(__name__)

_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_INSTALL = "Install the otel extra: pip install 'beatqueue[otel]'."


class UnknownExporter(Exception):
    pass


def preload() -> None:
    """Import before the pool forks, which spares each child the time and the memory."""
    for signal in (environment.TRACES, environment.METRICS):
        try:
            _exporter_classes(signal)
        except UnknownExporter:
            # `start` says so, once the worker has its log.
            continue


def start(as_global: bool) -> None:
    makers: list[tuple[str, str, Callable[[list[Any]], Any]]] = [
        (TRACES, environment.TRACES, _tracer_provider),
        (METRICS, environment.METRICS, _meter_provider),
    ]
    for api, signal, make in makers:
        if global_provider(api) is not None or not environment.exporters(signal):
            continue
        try:
            provider = make([exporter() for exporter in _exporter_classes(signal)])
        except (UnknownExporter, ValueError, OSError) as error:
            # Each child would only say it again.
            if Role.worker_pid in (None, os.getpid()):
                logger.warning("OpenTelemetry %s are not exported. %s", signal.lower(), error)
            continue
        wiring.own_providers[os.getpid(), api] = provider
        if as_global:
            lend_provider(api, provider)
    wiring.follow_providers()


def _tracer_provider(exporters: list[Any]) -> Any:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=_resource(os.getpid()), shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _meter_provider(exporters: list[Any]) -> Any:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    # The SDK's own timer would start again in each forked child, and export the parent's metrics from there.
    pushed = [
        PeriodicExportingMetricReader(exporter, export_interval_millis=math.inf)
        for exporter in exporters
        if not isinstance(exporter, MetricReader)
    ]
    pulled = [exporter for exporter in exporters if isinstance(exporter, MetricReader)]
    provider = MeterProvider([*pushed, *pulled], _resource(os.getpid()), shutdown_on_exit=False)
    if math.isfinite(seconds := environment.metric_interval_seconds()):
        threading.Thread(
            target=_collect, args=(pushed, seconds), name="beatqueue-metrics", daemon=True
        ).start()
    return provider


def _collect(readers: list[Any], every_seconds: float) -> None:
    while True:
        time.sleep(every_seconds)
        for reader in readers:
            try:
                reader.collect()
            except Exception as error:
                logger.warning("Metrics were not collected: %r", error)


@cache
def _resource(pid: int) -> Resource:
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource, ServiceInstanceIdResourceDetector

    resource = Resource.create({"process.pid": pid})
    if Role.worker_pid not in (None, pid):
        # Children that shared an id from the environment would overwrite each other's counters.
        resource = resource.merge(ServiceInstanceIdResourceDetector().detect())
    if Role.app.main and str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: Role.app.main}))
    return resource


@cache
def _exporter_classes(signal: str) -> list[Any]:
    known, classes = entry_points(group=f"opentelemetry_{signal.lower()}_exporter"), []
    for name in environment.exporters(signal):
        if name == "otlp":
            if (protocol := environment.protocol(signal)) not in _OTLP_EXPORTERS:
                raise UnknownExporter(
                    f"The OTLP protocol is {protocol!r}. Set OTEL_EXPORTER_OTLP_PROTOCOL to "
                    f"{' or '.join(_OTLP_EXPORTERS)}."
                )
            name = _OTLP_EXPORTERS[protocol]
        if name in known.names:
            classes.append(known[name].load())
        elif name in _OTLP_EXPORTERS.values() or not known:
            raise UnknownExporter(_INSTALL)
        else:
            choices = ", ".join(sorted(known.names))
            raise UnknownExporter(f"OTEL_{signal}_EXPORTER names {name!r}. Those installed are: {choices}.")
    return classes
