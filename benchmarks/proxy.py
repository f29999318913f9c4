"""A loopback proxy that puts a local server as far away as one across a network."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

CHUNK_BYTES = 1 << 20
STOP_CHECK_SECONDS = 0.05


@contextmanager
def slow_proxy(port: int, round_trip_seconds: float) -> Iterator[int]:
    """Yield a port that leads to `port`, with half of the delay in each direction."""

    def relay(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                time.sleep(round_trip_seconds / 2)
                target.sendall(chunk)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                Thread(target=relay, args=(server, self.request), daemon=True).start()
                relay(self.request, server)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        Thread(target=proxy.serve_forever, args=(STOP_CHECK_SECONDS,), daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
