"""A TCP proxy on loopback that loses what a network can lose."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._sockets = []
        self._silenced = set()
        self._lose_reply_to = None
        self.replies_lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """The connections that exist now stay open, and carry nothing more."""
        self._silenced.update(self._sockets)

    def lose_reply_to(self, text):
        """The next request that holds `text` arrives, and its connection drops before the reply."""
        self._lose_reply_to = text

    def close(self):
        for connection in [self._listener, *self._sockets]:
            _end(connection)
            connection.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets.append(client)
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    _end(client)
                    continue
                self._sockets.append(server)
                doomed = threading.Event()
                threading.Thread(target=self._pump, args=(client, server, doomed, True), daemon=True).start()
                threading.Thread(target=self._pump, args=(server, client, doomed, False), daemon=True).start()

    def _pump(self, source, sink, doomed, is_request):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_request and self._lose_reply_to and self._lose_reply_to in data:
                    self._lose_reply_to = None
                    doomed.set()
                elif not is_request and doomed.is_set():
                    self.replies_lost += 1
                    break
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            _end(sink)


def _end(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
