"""kombu's JSON envelope, to and from bytes."""

from binascii import a2b_base64, b2a_base64
from typing import Any

import msgspec
from kombu.message import Message as KombuMessage
from kombu.utils import json

from beatqueue.broker.envelope import Stamp, mapping, stamp_of

_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = msgspec.json.Decoder().decode


def encode_message(message: dict[str, Any], base64: bool = True) -> bytes:
    """`message` is as `Channel.prepare_message` made it."""
    message["properties"]["body_encoding"] = "base64" if base64 else "utf-8"
    if not base64:
        return str(_encode(message)).encode()
    # The body is spliced in, which spares the encoder a pass over the bulk of the message.
    rest = message.copy()
    body = rest.pop("body")
    encoded = b2a_base64(body.encode() if isinstance(body, str) else body, newline=False)
    return b'{"body":"%b",%b' % (encoded, _encode(rest)[1:].encode())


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
