"""The entries that RedBeat keeps in Redis. The package itself is not needed."""

import json
from datetime import datetime, timedelta, timezone
from functools import partial
from itertools import batched
from typing import Any
from zoneinfo import ZoneInfo

from redis import Redis

from beatqueue.schedule.importing.foreign import Entry, crontab_of, interval_from

DEFAULT_PREFIX = "redbeat:"
PAGE = 1000
TIMEOUT_SECONDS = 10


def read_redbeat(app: Any, url: str | None) -> list[Entry]:
    """From the server at `url`, or else where the app's RedBeat settings say."""
    prefix = _setting(app, "redbeat_key_prefix") or DEFAULT_PREFIX
    url = url or _setting(app, "redbeat_redis_url") or app.conf.broker_url
    entries = []
    with Redis.from_url(
        url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
    ) as client:
        keys = [key for key, _ in client.zscan_iter(f"{prefix}:schedule", count=PAGE)]
        for page in batched(dict.fromkeys(keys), PAGE, strict=False):
            pipeline = client.pipeline(transaction=False)
            for key in page:
                pipeline.hmget(key, ["definition", "meta"])
            for key, (definition, meta) in zip(page, pipeline.execute(), strict=True):
                if definition is not None:
                    name = key.decode(errors="replace").removeprefix(prefix)
                    entries.append(Entry(name, _is_paused(definition), partial(_spec, definition, meta)))
    return entries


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
    match schedule := entry["schedule"]:
        case {"__type__": "crontab"}:
            return spec | {"cron": crontab_of(schedule)}
        case {"__type__": "interval"}:
            last_run = json.loads(meta or "{}", object_hook=_with_datetimes).get("last_run_at")
            return spec | interval_from(timedelta(seconds=schedule["every"]), last_run)
    raise ValueError("only intervals and crontabs can be imported. Make this one anew with `upsert`")


def _with_datetimes(fields: dict[str, Any]) -> Any:
    if fields.get("__type__") != "datetime":
        return fields
    zone = fields.get("timezone", "UTC")
    parts = {name: value for name, value in fields.items() if name not in ("__type__", "timezone")}
    return datetime(
        **parts, tzinfo=ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
    )
