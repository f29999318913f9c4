"""An OTLP receiver on loopback, over HTTP or gRPC."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import Span as Wire
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from beatqueue.testing.waiting import wait_for

REQUESTS = {
    "/v1/traces": trace_service_pb2.ExportTraceServiceRequest,
    "/v1/metrics": metrics_service_pb2.ExportMetricsServiceRequest,
}
SERVICES = {
    "/v1/traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "/v1/metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


def plain(attributes):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}


@dataclass
class Span:
    wire: Wire
    scope: str
    resource: dict

    def __getattr__(self, name):
        return getattr(self.wire, name)

    def __getitem__(self, name):
        return plain(self.wire.attributes).get(name)

    @property
    def task(self):
        return self["celery.task_name"]

    @property
    def failed(self):
        return self.wire.status.code == Status.STATUS_CODE_ERROR


class Collector:
    def __init__(self, protocol="http/protobuf"):
        self.spans = []
        # By process: its resource, and its latest metrics by name.
        self.latest = {}
        self.headers = []
        self.raw = b""
        self._lock = threading.Lock()
        self.port, self.close = self._serve_grpc() if protocol == "grpc" else self._serve_http()
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "300",
        }
        # With these, only the flush at exit exports anything.
        self.patient_env = self.env | dict.fromkeys(
            ("OTEL_BSP_SCHEDULE_DELAY", "OTEL_METRIC_EXPORT_INTERVAL"), "600000"
        )

    def find(self, name, task=None):
        return [span for span in self.spans if span.name == name and task in (None, span.task)]

    def wait_for_spans(self, name, task=None, at_least=1):
        wait_for(lambda: len(self.find(name, task)) >= at_least, f"{at_least} spans {name!r} of {task}")
        return sorted(self.find(name, task), key=lambda span: span.start_time_unix_nano)

    def points(self, name, **wanted):
        """The latest of each process, as (resource, attributes, point). Keys are matched by their ends."""
        found = []
        for resource, metrics in list(self.latest.values()):
            metric = metrics.get(name)
            for point in getattr(metric, metric.WhichOneof("data")).data_points if metric else ():
                labels = plain(point.attributes)
                short = {
                    key.replace("destination.name", "queue").split(".")[-1]: labels[key] for key in labels
                }
                if wanted.items() <= short.items():
                    found.append((resource, labels, point))
        return found

    def total(self, name, **wanted):
        """Summed over processes. For a histogram, the number of measurements."""
        points = [point for *_, point in self.points(name, **wanted)]
        return sum(
            point.count if hasattr(point, "count") else getattr(point, point.WhichOneof("value"))
            for point in points
        )

    def wait_for_total(self, name, number, **wanted):
        wait_for(lambda: self.total(name, **wanted) >= number, f"{name} {wanted} to be {number}")
        assert self.total(name, **wanted) == number

    def forget(self, pid):
        """As a backend does, once a process's series are stale."""
        with self._lock:
            self.latest = {key: held for key, held in self.latest.items() if held[0]["process.pid"] != pid}

    def _take(self, path, body):
        request = REQUESTS[path].FromString(body)
        with self._lock:
            self.raw += body
            for batch in getattr(request, "resource_spans", ()):
                resource = plain(batch.resource.attributes)
                for scope in batch.scope_spans:
                    self.spans += [Span(span, scope.scope.name, resource) for span in scope.spans]
            for batch in getattr(request, "resource_metrics", ()):
                resource = plain(batch.resource.attributes)
                metrics = {metric.name: metric for scope in batch.scope_metrics for metric in scope.metrics}
                self.latest[resource["service.instance.id"]] = resource, metrics
        return b""

    def _serve_http(self):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.headers.append(self.headers)
                collector._take(
                    self.path, gzip.decompress(body) if self.headers["Content-Encoding"] else body
                )
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server.server_port, lambda: (server.shutdown(), server.server_close())

    def _serve_grpc(self):
        import grpc

        handlers = [
            grpc.method_handlers_generic_handler(
                service,
                {
                    "Export": grpc.unary_unary_rpc_method_handler(
                        lambda body, _, path=path: self._take(path, body)
                    )
                },
            )
            for path, service in SERVICES.items()
        ]
        threads = ThreadPoolExecutor(4)
        server = grpc.server(threads, handlers)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return port, lambda: (server.stop(0).wait(), threads.shutdown())
