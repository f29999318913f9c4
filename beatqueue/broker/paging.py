"""Reading a large key in pages, each small enough to hold up no other client."""

from collections.abc import Iterator
from typing import Any

from beatqueue.broker.server import Server

FIRST_PAGE = 16
MOST_MESSAGES = 2000
MOST_BYTES = 2 * 1024 * 1024


def next_page_size(size: int, messages_read: int, bytes_read: int) -> int:
    fitting = MOST_BYTES * messages_read // bytes_read if bytes_read else size
    return max(1, min(fitting, 4 * size, MOST_MESSAGES))


def run_paged(server: Server, script: str, key: str, request: dict[str, Any]) -> Iterator[Any]:
    """The script takes `cursor` and `count`, and returns {next cursor, messages read, their bytes, items}."""
    cursor, size = "0", FIRST_PAGE
    while True:
        position, read, bytes_read, items = server.run(
            script, [key], request | {"cursor": cursor, "count": size}
        )
        yield from items
        cursor, size = position.decode(), next_page_size(size, read, bytes_read)
        if cursor == "0":
            return


def read_list(server: Server, key: str) -> Iterator[tuple[int, bytes]]:
    """Each message with its index, newest first. One may come twice, but none that stays is missed."""
    start, size = 0, FIRST_PAGE
    while page := server.call("LRANGE", key, start, start + size - 1):
        yield from enumerate(page, start)
        start, size = start + len(page), next_page_size(size, len(page), sum(map(len, page)))


def read_matching(server: Server, pattern: str, *scan: str) -> Iterator[list[bytes]]:
    """The pages of a scan, such as `"SCAN"` or `"ZSCAN", key`."""
    cursor = b""
    while cursor != b"0":
        cursor, page = server.call(*scan, cursor or 0, "MATCH", pattern, "COUNT", MOST_MESSAGES)
        yield page
