"""kombu's JSON envelope, as a consumer reads it."""

from binascii import a2b_base64
from typing import Any

import msgspec
from kombu.message import Message as KombuMessage
from kombu.utils import json

from beatqueue.broker.envelope import Stamp, mapping, stamp_of

_decode = msgspec.json.Decoder().decode


def load_json(raw: bytes) -> Any:
    """What kombu's `json.loads` gives, several times sooner."""
    try:
        return json.loads(raw) if b"__type__" in raw else _decode(raw)
    except ValueError:
        # Python's own JSON allows more, such as NaN.
        return json.loads(raw)


class Message(KombuMessage):  # type: ignore[misc]
    """Raises any kind of exception if `raw` is not an envelope."""

    stamp: Stamp

    def __init__(self, raw: bytes, channel: Any, token: str | None = None) -> None:
        envelope = load_json(raw)
        if not isinstance(envelope, dict) or not isinstance(envelope.get("properties"), dict):
            raise ValueError("it is not a JSON object with 'body', 'headers' and 'properties'")
        properties, body = envelope["properties"], envelope.get("body")
        if body and properties.get("body_encoding") == "base64":
            body = a2b_base64(body)
        headers = mapping(envelope.get("headers"))
        delivery_info = mapping(properties.get("delivery_info"))
        self.stamp = stamp_of(envelope)
        if self.stamp.redelivered:
            delivery_info["redelivered"] = True
        super().__init__(
            body,
            token or properties.get("delivery_tag"),
            envelope.get("content-type"),
            envelope.get("content-encoding"),
            delivery_info,
            properties,
            headers,
            "utf-8",
            None,
            channel,
        )
