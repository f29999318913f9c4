"""Changing a message's headers. All that is not changed keeps its bytes, and nothing is unpickled."""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any, Self

import msgspec

from beatqueue.broker.envelope import STAMP_KEY, Stamp, new_delivery_tag, stamp_of

# Every worker, also a stock one, ends a task as revoked if it has expired.
LONG_AGO = "2000-01-01T00:00:00+00:00"
REPLAYED_HEADER = "beatqueue_replayed"

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


class Draft:
    """Raises `ValueError` if `message` is not an envelope."""

    def __init__(self, message: bytes) -> None:
        self._envelope: dict[str, Any] = _decode_object(message)
        self._properties: dict[str, Any] = _decode_object(self._envelope.get("properties", b""))
        self._fields: dict[str, Any] = {}
        with suppress(ValueError):
            self._fields = _decode_object(self._envelope.get("headers", b""))
        # Protocol 1 has its fields in the body, where only JSON can be changed.
        self._in_body = False
        if "task" not in self._fields and self._envelope.get("content-type") == msgspec.Raw(
            b'"application/json"'
        ):
            with suppress(ValueError, TypeError):
                body = msgspec.json.decode(self._envelope.get("body", b""))
                self._fields, self._in_body = _decode_object(b64decode(body, validate=True)), True

    @classmethod
    def of(cls, message: bytes) -> Self | None:
        try:
            return cls(message)
        except ValueError, RecursionError:
            return None

    @property
    def fields(self) -> dict[str, Any]:
        return _plain(self._fields)

    @property
    def properties(self) -> dict[str, Any]:
        return _plain(self._properties)

    @property
    def stamp(self) -> Stamp:
        return stamp_of(_plain({STAMP_KEY: self._envelope.get(STAMP_KEY, {})}))

    def set(self, **fields: object) -> Self:
        self._fields |= fields
        return self

    def as_if_sent_now(self) -> Self:
        self._properties["delivery_tag"] = new_delivery_tag()
        return self

    def __bytes__(self) -> bytes:
        changed: dict[str, Any] = {"properties": self._properties}
        if self._in_body:
            changed["body"] = b64encode(_encode(self._fields)).decode()
        else:
            changed["headers"] = self._fields
        return _encode(self._envelope | changed)


def with_fields(message: bytes, **fields: object) -> bytes:
    """What cannot be read is returned as it is."""
    draft = Draft.of(message)
    return bytes(draft.set(**fields)) if draft else message


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(msgspec.json.decode(_encode(values)))
    except ValueError:
        return {}
