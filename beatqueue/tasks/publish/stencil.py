"""A template's message as bytes with gaps, for the commonest call: arguments, and no options."""

import re
import time
from binascii import b2a_base64
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from beatqueue.broker.keys import Lane
from beatqueue.broker.sending import MAX_MESSAGE_BYTES, Outgoing
from beatqueue.tasks.publish.template import Template

_GAPS = re.compile(r'(?<=^{"body":")|(?<="delivery_tag":")[^"]+|<id>|"<(?:args|kwargs|reply)>"')
_ORDER = ["", "<id>", "<id>", '"<args>"', '"<kwargs>"', "<id>", '"<reply>"']


@lru_cache(maxsize=1)
def _tag_prefix(milliseconds: int) -> str:
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}-7"


class Stencil:
    def __init__(self, template: Template, outgoing: Outgoing, pieces: list[str]) -> None:
        self.template = template
        assert isinstance(outgoing.destination, Lane)
        self.lane = outgoing.destination
        self._pieces = pieces

    @classmethod
    def cut(cls, template: Template) -> Stencil | None:
        """None unless the message has just the expected gaps."""
        outgoing = template.sample("<id>", "<args>", "<kwargs>", "<reply>")
        if outgoing is None:
            return None
        text = outgoing.message.decode()
        return cls(template, outgoing, _GAPS.split(text)) if _GAPS.findall(text)[:-1] == _ORDER else None

    def fill(self, task_id: str, args: Any, kwargs: Any, reply_to: str) -> bytes | None:
        """`task_id` is one of our own. None for a message that must be refused."""
        body, argsrepr, kwargsrepr = self.template.write(args, kwargs)
        a, b, c, d, e, f, g, h, i = self._pieces
        # A version 7 UUID, whose random part is the task id's.
        tag = _tag_prefix(time.time_ns() // 1_000_000) + task_id[15:]
        message = (
            f"{a}{b2a_base64(body, newline=False).decode()}{b}{task_id}{c}{task_id}{d}{quoted(argsrepr)}"
            f'{e}{quoted(kwargsrepr)}{f}{task_id}{g}"{reply_to}"{h}{tag}{i}'
        ).encode()
        return message if len(message) <= MAX_MESSAGE_BYTES else None
