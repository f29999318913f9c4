"""One connection to the server. Commands go straight through hiredis."""

import secrets
import socket
import ssl
from collections.abc import Callable, Sequence
from typing import Any

import hiredis
import msgspec

from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError, ConfigurationError, ServerFull, Unavailable
from beatqueue.broker.script import Script
from beatqueue.broker.sockets import open_socket

type Word = str | bytes | int | float

READ_BYTES = 64 * 1024
# A timeout covers one whole write, so large commands go in pieces: only a stall times out.
WRITE_BYTES = 256 * 1024

# Replies that a reconnect, a failover or a little time will cure.
_PASSING_ERRORS = {
    "BUSY",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOAUTH",
    "NOREPLICAS",
    "READONLY",
    "UNBLOCKED",
}
_encode_request = msgspec.json.Encoder().encode


class _ScriptMissing(BrokerError):
    pass


class Link:
    """Opens on first use, and closes itself whenever its replies might be out of step."""

    def __init__(self, address: Address, on_close: Callable[[int], None] | None = None) -> None:
        self.timeout = 1.0
        # These outlive a reconnect: they let the server drop a send that it already has.
        self.sender = secrets.token_hex(8)
        self.last_send = 0
        self._address = address
        self._on_close = on_close
        self._socket: socket.socket | None = None

    @property
    def is_open(self) -> bool:
        return self._socket is not None

    def fileno(self) -> int:
        assert self._socket is not None
        return self._socket.fileno()

    def call(self, *words: Word) -> Any:
        try:
            self._write(words)
            reply = self._read()
        except BaseException as error:
            raise self._broken(error) from None
        return self._checked(reply) if type(reply) is hiredis.ReplyError else reply

    def evaluate(self, script: Script, keys: Sequence[str], request: object, *messages: bytes) -> Any:
        """Run a script, with `request` as JSON in its first argument."""
        arguments: tuple[Word, ...] = (len(keys), *keys, _encode_request(request), *messages)
        try:
            return self.call("EVALSHA", script.sha, *arguments)
        except _ScriptMissing:
            return self.call("EVAL", script.source, *arguments)

    def send(self, *words: Word) -> None:
        """Send a command whose reply `receive` will collect."""
        try:
            self._write(words)
        except BaseException as error:
            raise self._broken(error) from None

    def receive(self, wait: bool = False) -> list[Any]:
        """Every reply that has arrived, which with `wait` is at least one."""
        try:
            replies = [self._read()] if wait else []
            connection = self._open(0)
            try:
                while True:
                    self._fill(connection)
            except BlockingIOError, ssl.SSLWantReadError:
                pass
            while (reply := self._reader.gets()) is not False:
                replies.append(reply)
        except BaseException as error:
            raise self._broken(error) from None
        return [self._checked(reply) for reply in replies]

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            if self._on_close is not None:
                self._on_close(connection.fileno())
            connection.close()

    def _open(self, timeout: float) -> socket.socket:
        if self._socket is None:
            self._reader = hiredis.Reader()
            self._socket = open_socket(self._address, self.timeout)
            self._log_in()
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        return self._socket

    def _log_in(self) -> None:
        address = self._address
        try:
            credentials = address.credentials()
        except ConfigurationError:
            raise
        except Exception as error:
            raise ConnectionError(f"its credential_provider raised {type(error).__name__}") from None
        commands: list[tuple[Word, ...]] = [("AUTH", *credentials)] if credentials else []
        if address.db:
            commands.append(("SELECT", address.db))
        if name := address.tuning.get("client_name"):
            commands.append(("CLIENT", "SETNAME", name))
        for command in commands:
            self._write(command)
        for command in commands:
            if type(reply := self._read()) is hiredis.ReplyError:
                # An "unknown command" reply quotes the arguments.
                raise ConnectionError(f"{command[0]!s} was refused: {str(reply).partition(', with args')[0]}")

    def _write(self, words: tuple[Word, ...]) -> None:
        connection = self._open(self.timeout)
        command = hiredis.pack_command(words)  # type: ignore[arg-type]
        if len(command) <= WRITE_BYTES:
            connection.sendall(command)
            return
        pieces = memoryview(command)
        for start in range(0, len(command), WRITE_BYTES):
            connection.sendall(pieces[start : start + WRITE_BYTES])

    def _read(self) -> Any:
        connection = self._open(self.timeout)
        while (reply := self._reader.gets()) is False:
            self._fill(connection)
        return reply

    def _fill(self, connection: socket.socket) -> None:
        if not (data := connection.recv(READ_BYTES)):
            raise ConnectionResetError("the server closed the connection")
        self._reader.feed(data)

    def _broken(self, error: BaseException) -> BaseException:
        self.close()
        if not isinstance(error, OSError | hiredis.ProtocolError):
            return error
        problem = f"Cannot reach {self._address}: {str(error).rstrip('.') or 'timed out'}."
        if "CERTIFICATE_VERIFY_FAILED" in problem:
            problem += " To trust a private CA, add ?ssl_ca_certs=/path/to/ca.pem to the broker URL."
        return Unavailable(problem)

    def _checked(self, reply: Any) -> Any:
        if type(reply) is not hiredis.ReplyError:
            return reply
        code = str(reply).partition(" ")[0]
        if code == "NOSCRIPT":
            raise _ScriptMissing
        if code == "OOM":
            raise ServerFull(
                f"{self._address} is full (it reached maxmemory), so nothing was queued. "
                "Let workers drain it, or raise maxmemory."
            )
        if code in _PASSING_ERRORS:
            self.close()
            raise Unavailable(f"{self._address} cannot be used: {reply}")
        raise BrokerError(f"{self._address} refused a command: {reply}")
