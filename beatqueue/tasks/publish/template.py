"""All that Celery works out afresh for each message of a task, worked out once."""

from typing import Any

import msgspec
from celery import signals
from celery.app.defaults import DEFAULTS
from celery.utils.functional import maybe_list
from kombu import serialization

from beatqueue.broker.sending import Outgoing
from beatqueue.tasks.celery_internals import json_is_kombus
from beatqueue.tasks.publish.simple import LEVELS, is_simple, shown
from beatqueue.transport.batch import Batch, Capture, diverted

# Past this, a repr would be made only to be cut.
SHORT_BYTES = 1024
_encode_simple = msgspec.json.Encoder().encode
_before_publish, _after_publish = signals.before_task_publish, signals.after_task_publish
# Options of one call, and the header that each one fills.
_HEADERS = {"shadow": "shadow", "group_id": "group"} | {
    name: name for name in ("group_index", "retries", "parent_id", "replaced_task_nesting")
}
_REPRS = ("argsrepr", "kwargsrepr")
_CANVAS = ("link", "link_error", "chain", "chord")
CALL_OPTIONS = frozenset({*_HEADERS, *_REPRS, *_CANVAS, "root_id", "reply_to", "countdown", "eta", "headers"})


class Template:
    """A message that Celery and kombu built with no arguments, and that is copied for each call.

    `route` is what the router made of the task's options, and names a queue on a direct exchange.
    """

    def __init__(
        self, app: Any, name: str, options: dict[str, Any], route: dict[str, Any], producer: Any
    ) -> None:
        conf, amqp = app.conf, app.amqp
        self.app = app
        self.name = name
        self._amqp = amqp
        self.ignore_result = options["ignore_result"]
        self.publisher = producer.channel.publisher
        self._queue = queue = route["queue"]
        self._retry_policy = conf.task_publish_retry_policy
        self._repr_levels = conf.task_repr_maxlevels if "task_repr_maxlevels" in DEFAULTS else LEVELS
        self._headers, properties, (_, _, self._no_canvas), _ = amqp.create_task_message(
            "",
            name,
            time_limit=options.get("time_limit"),
            soft_time_limit=options.get("soft_time_limit"),
            ignore_result=self.ignore_result,
        )
        extras = {key: route[key] for key in ("priority", "immediate", "mandatory") if key in route}
        self._given_properties = properties | extras
        self._serializer = route.get("serializer") or conf.task_serializer
        self._publish_options = {
            "exchange": "",
            "routing_key": queue.name,
            "serializer": self._serializer,
            "delivery_mode": route.get("delivery_mode")
            or getattr(queue.exchange, "delivery_mode", None)
            or conf.task_default_delivery_mode,
        }
        with diverted(Capture(producer.channel)) as capture:
            producer.publish((), declare=[queue], **self._publish_options, **self._given_properties)
        [(self._envelope, _, _)] = capture.messages
        self._is_json = self._serializer == "json" and json_is_kombus()
        self._is_plain = is_simple(self._headers) and is_simple(self._envelope["properties"])

    def publish(
        self, task_id: str, args: Any, kwargs: Any, reply_to: str, call: dict[str, Any], batch: Batch | None
    ) -> None:
        """`call` holds those of `CALL_OPTIONS` that are not None."""
        headers = self._headers.copy()
        headers["id"] = headers["root_id"] = task_id
        simple = _are_simple(args, kwargs)
        text = _encode_simple((args, kwargs, self._no_canvas)) if simple else b""
        headers["argsrepr"], headers["kwargsrepr"] = self._show(args, kwargs, 0 < len(text) < SHORT_BYTES)
        own = {"correlation_id": task_id, "reply_to": reply_to}
        canvas, plain = self._no_canvas, self._is_plain and simple
        if call:
            canvas = self._fill_in(call, headers, own)
            simple = simple and canvas is self._no_canvas
            plain = plain and is_simple(call)
        body = (args, kwargs, canvas)

        if _before_publish.receivers:
            # Receivers may change anything, in place.
            headers["timelimit"], headers["stamps"] = headers["timelimit"].copy(), {}
            body, simple = (args, kwargs, canvas.copy()), False
            if self._announce(body, headers, own, batch):
                return
            plain = self._is_plain and is_simple(own) and is_simple(headers)

        message = self._envelope.copy()
        message["headers"] = headers
        message["properties"] = message["properties"] | own
        if simple and self._is_json:
            message["body"] = text
        else:
            message["content-type"], message["content-encoding"], message["body"] = serialization.dumps(
                body, self._serializer
            )
        if batch is not None:
            batch.publish(message, "", self._queue.name, plain)
        else:
            self.publisher.send(self.publisher.address(message, "", self._queue.name, plain))
        if _after_publish.receivers:
            self._confirm(body, headers)

    def sample(self, task_id: str, argsrepr: str, kwargsrepr: str, reply_to: str) -> Outgoing | None:
        """The message of a call with these texts and an empty body, unless it is not JSON in base64."""
        headers = {"id": task_id, "root_id": task_id, "argsrepr": argsrepr, "kwargsrepr": kwargsrepr}
        properties = self._envelope["properties"] | {"correlation_id": task_id, "reply_to": reply_to}
        message = self._envelope | {"body": "", "headers": self._headers | headers, "properties": properties}
        if not (self._is_json and self._is_plain):
            return None
        [outgoing] = self.publisher.address(message, "", self._queue.name, plain=True)
        return outgoing if properties["body_encoding"] == "base64" else None

    def write(self, args: Any, kwargs: Any) -> tuple[bytes, str, str]:
        """The JSON body of a call with no options, and how logs show its arguments."""
        simple, body = _are_simple(args, kwargs), (args, kwargs, self._no_canvas)
        text = _encode_simple(body) if simple else serialization.dumps(body, "json")[2].encode()
        return text, *self._show(args, kwargs, simple and len(text) < SHORT_BYTES)

    def _show(self, args: Any, kwargs: Any, short: bool) -> tuple[str, str]:
        amqp, levels = self._amqp, self._repr_levels
        argsrepr = shown(args, short, amqp.argsrepr_maxsize, levels)
        if not kwargs:
            return argsrepr, self._headers["kwargsrepr"]
        return argsrepr, shown(kwargs, short, amqp.kwargsrepr_maxsize, levels)

    def _fill_in(self, call: dict[str, Any], headers: dict[str, Any], own: dict[str, Any]) -> Any:
        """Put one call's options in `headers` and `own`, and return its part of a canvas."""
        canvas = self._no_canvas
        for option, value in call.items():
            if option in _HEADERS:
                headers[_HEADERS[option]] = value
            elif option in _REPRS:
                headers[option] = own[option] = value
            elif option == "root_id" and value:
                headers["root_id"] = value
            elif option == "reply_to" and value:
                own["reply_to"] = value
            elif option in _CANVAS:
                canvas = {
                    "callbacks": maybe_list(call.get("link")),
                    "errbacks": maybe_list(call.get("link_error")),
                    "chain": call.get("chain"),
                    "chord": call.get("chord"),
                }
        if "countdown" in call or "eta" in call:
            timed = self._amqp.create_task_message(
                "", "", countdown=call.get("countdown"), eta=call.get("eta"), argsrepr="", kwargsrepr=""
            )
            headers["eta"] = timed.headers["eta"]
        headers.update(call.get("headers") or ())
        return canvas

    def _announce(self, body: Any, headers: dict[str, Any], own: dict[str, Any], batch: Batch | None) -> bool:
        """Send the signal. If it changed what the template fixes, let kombu publish, and return True."""
        properties, declare = self._given_properties | own, [self._queue]
        _before_publish.send(
            sender=self.name,
            body=body,
            exchange="",
            routing_key=self._queue.name,
            declare=declare,
            headers=headers,
            properties=properties,
            retry_policy=dict(self._retry_policy),
        )
        if properties == self._given_properties | own and declare == [self._queue]:
            return False
        producer = batch and self.app.amqp.Producer(batch.channel, auto_declare=False)
        with self.app.producer_or_acquire(producer) as producer:
            producer.publish(body, declare=declare, headers=headers, **self._publish_options, **properties)
        self._confirm(body, headers)
        return True

    def _confirm(self, body: Any, headers: dict[str, Any]) -> None:
        _after_publish.send(
            sender=self.name, body=body, headers=headers, exchange="", routing_key=self._queue.name
        )


def _are_simple(args: Any, kwargs: Any) -> bool:
    return (
        type(args) in (tuple, list)
        and type(kwargs) is dict
        and is_simple(args)
        and (not kwargs or is_simple(kwargs))
    )
