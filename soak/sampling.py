"""One look at the processes, Valkey and the database."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psutil

from beatqueue.broker import keeper
from beatqueue.broker.keys import FORMAT_VERSION

# By "<subject>/<measure>".
type Sample = dict[str, float]

_SIZE_COMMANDS = {b"hash": "HLEN", b"list": "LLEN", b"set": "SCARD", b"zset": "ZCARD", b"stream": "XLEN"}
_FAMILY = re.compile(
    rf"(?<=^beatqueue:{FORMAT_VERSION}:)[^:]+:?|^celery-task(set)?-meta|^_kombu\.\w+|reply\.celery\.pidbox"
)


def family_of(key: str) -> str:
    found = _FAMILY.search(key)
    return found[0] if found else key.partition("\x06")[0]


def children_of(main: psutil.Process) -> tuple[list[psutil.Process], list[psutil.Process]]:
    """Its keepers and its pool's children, oldest first."""
    keepers: list[psutil.Process] = []
    children: list[psutil.Process] = []
    for child in sorted(main.children(), key=lambda child: (child.create_time(), child.pid)):
        with suppress(psutil.Error):
            if words := child.cmdline():
                (keepers if keeper.__name__ in words else children).append(child)
    return keepers, children


def sample_processes(mains: Mapping[str, psutil.Process]) -> Sample:
    sample: Sample = {}
    for name, process in _named(mains):
        with suppress(psutil.Error):
            sample[f"{name}/memory"] = process.memory_info().rss
            sample[f"{name}/files"] = process.num_fds()
            sample[f"{name}/threads"] = process.num_threads()
    trees = [each for main in mains.values() for each in (main, *main.children(recursive=True))]
    return sample | {"all/processes": len(trees), "all/cpu": sum(map(_cpu_seconds, trees))}


def sample_valkey(client: Any) -> Sample:
    keys = list(set(client.scan_iter(count=5000)))
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.type(key)
    for key, kind in zip(keys, pipeline.execute(), strict=True):
        pipeline.execute_command(_SIZE_COMMANDS.get(kind, "EXISTS"), key).memory_usage(key, samples=0)
    replies = pipeline.execute()
    sample: Counter[str] = Counter()
    for key, entries, size in zip(keys, replies[::2], replies[1::2], strict=True):
        family = family_of(key.decode())
        sample.update({f"key {family}/keys": 1, f"key {family}/entries": entries})
        sample[f"key {family}/bytes"] += size or 0
    info = client.info()
    return {
        **sample,
        "valkey/keys": len(keys),
        "valkey/memory": info["used_memory"],
        "valkey/connections": info["connected_clients"],
        "valkey/channels": info["pubsub_channels"] + info["pubsub_patterns"],
        "valkey/scripts": info["number_of_cached_scripts"],
        "valkey/cpu": info["used_cpu_sys"] + info["used_cpu_user"],
    }


def sample_database(path: Path) -> Sample:
    with closing(sqlite3.connect(path, timeout=30)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            f"table {table}/rows": database.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
            for (table,) in tables
        }


def _named(mains: Mapping[str, psutil.Process]) -> Iterator[tuple[str, psutil.Process]]:
    for name, main in mains.items():
        yield name, main
        # Faults spare the oldest child, so it has the whole run in which to grow.
        for role, found in zip(("keeper", "child"), children_of(main), strict=True):
            if found:
                yield f"{name} {role}", found[0]


def _cpu_seconds(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return float(sum(process.cpu_times()[:4]))
    return 0
