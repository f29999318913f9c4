"""One connection to the server. Commands go straight through hiredis."""

import secrets
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import hiredis
import msgspec

from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError, ConfigurationError, ServerFull, Unavailable
from beatqueue.broker.script import Script
from beatqueue.broker.sockets import open_socket, tls_advice

type Word = str | bytes | int | float

READ_BYTES = 64 * 1024
# A timeout covers one whole write, so large commands go in pieces: only a stall times out.
WRITE_BYTES = 256 * 1024

# Replies that a reconnect, a failover or a little time will cure.
_PASSING_ERRORS = {
    "BUSY",
    "CLUSTERDOWN",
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


class Redirected(Unavailable):
    """Cluster's MOVED, ASK or TRYAGAIN. The command did not run."""

    def __init__(self, node: Address, reply: str) -> None:
        super().__init__(f"{node} cannot be used while a slot moves: {reply}")
        self.code, *details = reply.split()
        self.place = "" if self.code == "TRYAGAIN" else details[1]


class Hello(NamedTuple):
    mode: str = "standalone"
    is_replica: bool = False


class Finder(Protocol):
    """Knows which of several servers a link should talk to."""

    def find(self, timeout: float) -> Address:
        """The same object for as long as the answer stays the same. Raises `OSError`."""

    def doubt(self, node: Address, /) -> None: ...
    def close(self) -> None: ...


class Link:
    """Opens on first use, and closes itself whenever its replies might be out of step."""

    is_for_a_shard = False

    def __init__(
        self, address: Address, on_close: Callable[[int], None] | None = None, finder: Finder | None = None
    ) -> None:
        self.timeout = 1.0
        # These outlive a reconnect: they let the server drop a send that it already has.
        self.sender = secrets.token_hex(8)
        self.last_send = 0
        self.address = self.node = address
        # Whether this connection has written anything, as WAIT covers only its own writes.
        self.has_written = False
        self._finder = finder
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
        return self.call_script(script, keys, _encode_request(request), *messages)

    def call_script(self, script: Script, keys: Sequence[str], *arguments: Word) -> Any:
        try:
            return self.call("EVALSHA", script.sha, len(keys), *keys, *arguments)
        except _ScriptMissing:
            return self.call("EVAL", script.source, len(keys), *keys, *arguments)

    def hello(self) -> Hello:
        """HELLO needs no permission. A proxy that does not know it counts as one server."""
        try:
            fields = dict(pairs(self.call("HELLO", 2)))
        except Unavailable:
            raise
        except BrokerError:
            return Hello()
        return Hello(fields.get(b"mode", b"standalone").decode(), fields.get(b"role") == b"replica")

    def doubt(self) -> None:
        """Have the next command check first that its server is still the primary."""
        if self._finder is not None:
            self._finder.doubt(self.node)

    def rest(self) -> None:
        """Called when its borrower is done with it."""

    def send(self, *words: Word) -> None:
        """Send a command whose reply `reply` or `receive` will collect."""
        try:
            self._write(words)
        except BaseException as error:
            raise self._broken(error) from None

    def reply(self) -> Any:
        """Wait for the reply to the one command that was sent."""
        try:
            reply = self._read()
        except BaseException as error:
            raise self._broken(error) from None
        return self._checked(reply) if type(reply) is hiredis.ReplyError else reply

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
            self._reader, self.has_written = hiredis.Reader(), False
            self.node = self.address
            self.node = self._find()
            self._connect()
            assert self._socket is not None
        if self._socket.gettimeout() != timeout:
            self._socket.settimeout(timeout)
        return self._socket

    def _find(self) -> Address:
        return self.address if self._finder is None else self._finder.find(self.timeout)

    def _connect(self) -> None:
        self._socket = open_socket(self.node, self.timeout)
        self._log_in()
        if self._finder is not None:
            self._check_role()

    def _check_role(self) -> None:
        self._transmit(("HELLO", 2))
        reply = self._read()
        if type(reply) is list and b"replica" in reply and (self.is_for_a_shard or b"cluster" not in reply):
            raise ConnectionError("it is a replica")

    def _log_in(self) -> None:
        address = self.address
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
            self._transmit(command)
        for command in commands:
            if type(reply := self._read()) is hiredis.ReplyError:
                # An "unknown command" reply quotes the arguments.
                problem = f"{command[0]!s} was refused: {str(reply).partition(', with args')[0]}"
                if "cluster mode" in problem:
                    problem += ". End the URL in /0, and keep apps apart with global_keyprefix"
                raise ConnectionError(problem)

    def _write(self, words: tuple[Word, ...]) -> None:
        if self._finder is not None and self._socket is not None and self._find() is not self.node:
            self.close()
            raise Unavailable(f"{self.node} is no longer the primary.")
        self._transmit(words)

    def _transmit(self, words: tuple[Word, ...]) -> None:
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
        self.doubt()
        problem = f"Cannot reach {self.node}: {str(error).rstrip('.') or 'timed out'}."
        return Unavailable(problem + tls_advice(error, self.node))

    def _checked(self, reply: Any) -> Any:
        if type(reply) is not hiredis.ReplyError:
            return reply
        code = str(reply).partition(" ")[0]
        if code == "NOSCRIPT":
            raise _ScriptMissing
        if code == "OOM":
            raise ServerFull(
                f"{self.node} is full (it reached maxmemory), so nothing was queued. "
                "Let workers drain it, or raise maxmemory."
            )
        if code in ("MOVED", "ASK", "TRYAGAIN"):
            raise Redirected(self.node, str(reply))
        if code in _PASSING_ERRORS:
            self.close()
            self.doubt()
            raise Unavailable(f"{self.node} cannot be used: {reply}")
        if "Error compiling script" in str(reply) and "'#'" in str(reply):
            raise BrokerError(f"{self.node} is too old for beatqueue. Upgrade to Valkey 7.2+ or Redis 7.0+.")
        raise BrokerError(f"{self.node} refused a command: {reply}")


def pairs[T](flat: Sequence[T]) -> Iterator[tuple[T, T]]:
    return zip(flat[::2], flat[1::2], strict=True)
