"""The entries that RedBeat keeps in Redis. The package itself is not needed."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from functools import partial
from itertools import batched
from typing import Any
from zoneinfo import ZoneInfo

from redis import Redis

from beatqueue.schedule.importing.foreign import Entry, crontab_of, interval_from
from beatqueue.schedule.importing.handover import Handover

DEFAULT_PREFIX = "redbeat:"
PAGE = 1000
TIMEOUT_SECONDS = 10
_DATETIME_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def read_redbeat(app: Any, url: str | None) -> list[Entry]:
    """From the server at `url`, or else where the app's RedBeat settings say."""
    with _connect(app, url) as client:
        return [
            Entry(name, _is_paused(definition), partial(_spec, definition, meta))
            for name, _, definition, meta in _stored(app, client)
        ]


def hand_back_to_redbeat(app: Any, url: str | None, handover: Handover) -> None:
    with _connect(app, url) as client, client.pipeline(transaction=False) as pipeline:
        for name, key, definition, meta in _stored(app, client):
            fields = json.loads(meta or "{}")
            if (update := handover.take(name, _last_run(meta), not _is_paused(definition))) is None:
                continue
            if moment := update.last_run_at:
                parts = {part: getattr(moment, part) for part in _DATETIME_PARTS}
                zone = getattr(moment.tzinfo, "key", "UTC")
                fields["last_run_at"] = {"__type__": "datetime", **parts, "timezone": zone}
                pipeline.hset(key, "meta", json.dumps(fields))
            pipeline.hset(key, "definition", json.dumps(json.loads(definition) | {"enabled": update.enabled}))
        pipeline.execute()


def _connect(app: Any, url: str | None) -> Redis:
    url = url or _setting(app, "redbeat_redis_url") or app.conf.broker_url
    return Redis.from_url(url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS)


def _stored(app: Any, client: Redis) -> Iterator[tuple[str, bytes, bytes, bytes | None]]:
    """Each entry's name, key, definition and meta."""
    prefix = _setting(app, "redbeat_key_prefix") or DEFAULT_PREFIX
    keys = [key for key, _ in client.zscan_iter(f"{prefix}:schedule", count=PAGE)]
    for page in batched(dict.fromkeys(keys), PAGE, strict=False):
        pipeline = client.pipeline(transaction=False)
        for key in page:
            pipeline.hmget(key, ["definition", "meta"])
        for key, (definition, meta) in zip(page, pipeline.execute(), strict=True):
            if definition is not None:
                yield key.decode(errors="replace").removeprefix(prefix), key, definition, meta


def _setting(app: Any, name: str) -> Any:
    return app.conf.get(name) or app.conf.get(name.upper())


def _is_paused(definition: bytes) -> bool:
    try:
        return not json.loads(definition).get("enabled", True)
    except ValueError, AttributeError:
        return False


def _spec(definition: bytes, meta: bytes | None) -> dict[str, Any]:
    entry = json.loads(definition, object_hook=_with_datetimes)
    spec = {name: entry.get(name) for name in ("task", "args", "kwargs", "options")}
    spec["last_run_at"] = _last_run(meta)
    match schedule := entry["schedule"]:
        case {"__type__": "crontab"}:
            return spec | {"cron": crontab_of(schedule)}
        case {"__type__": "interval"}:
            return spec | interval_from(timedelta(seconds=schedule["every"]), spec["last_run_at"])
    raise ValueError("only intervals and crontabs can be imported. Make this one anew with `upsert`")


def _last_run(meta: bytes | None) -> Any:
    return json.loads(meta or "{}", object_hook=_with_datetimes).get("last_run_at")


def _with_datetimes(fields: dict[str, Any]) -> Any:
    if fields.get("__type__") != "datetime":
        return fields
    zone = fields.get("timezone", "UTC")
    parts = {name: value for name, value in fields.items() if name not in ("__type__", "timezone")}
    return datetime(
        **parts, tzinfo=ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    )
