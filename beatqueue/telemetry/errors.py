"""An exception as a span shows it: without secrets, and without what it quotes of a task's arguments."""

import re
from collections.abc import Mapping
from traceback import walk_tb
from typing import Any

from opentelemetry.trace import Span, StatusCode

from beatqueue.masking import MASK, masked_text
from beatqueue.telemetry import names

MAX_MESSAGE_CHARACTERS = 500
MAX_FRAMES = 50
MAX_VALUES = 10_000
MAX_ARGUMENT_CHARACTERS = 100_000
# A shorter run of characters counts only as a whole word.
MIN_PART = 4
_WORD = re.compile(r"[^\W_]+")


def error_type(error: BaseException) -> str:
    kind = type(error)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def record_error(span: Span, error: BaseException, arguments: Any) -> None:
    if not span.is_recording():
        return
    kind, message = error_type(error), safe_message(error, arguments)
    summary = f"{kind}: {message}" if message else kind
    # No source lines, which may hold a literal secret.
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in walk_tb(error.__traceback__)
    ]
    stack = "\n".join(["Traceback (most recent call last):", *frames[-MAX_FRAMES:], summary])
    span.set_attribute(names.ERROR_TYPE, kind)
    span.set_status(StatusCode.ERROR, summary)
    span.add_event(
        "exception", {"exception.type": kind, "exception.message": message, "exception.stacktrace": stack}
    )


def safe_message(error: BaseException, arguments: Any) -> str:
    """Each word that has part of an argument in it is masked. So is all, if they cannot be searched."""
    try:
        # Cut before masking too, which bounds its time, but not so near the end as to split a secret.
        message = masked_text(str(error)[: 10 * MAX_MESSAGE_CHARACTERS])[:MAX_MESSAGE_CHARACTERS]
        text = _text_of(arguments)
    except Exception:
        return MASK
    words, text = set(map(str.casefold, _WORD.findall(text))), text.casefold()
    long_words = [word for word in words if len(word) >= MIN_PART]

    def unless_quoted(match: re.Match[str]) -> str:
        word = match[0].casefold()
        is_part = len(word) >= MIN_PART and (word in text or any(other in word for other in long_words))
        return MASK if is_part or word in words else match[0]

    return _WORD.sub(unless_quoted, message).encode(errors="backslashreplace").decode()


def _text_of(arguments: Any) -> str:
    """`arguments` is (args, kwargs). The names of keyword arguments are code, but other keys are data."""
    args, kwargs = arguments
    pending, texts = [*(args or ()), *(kwargs or {}).values()], list[str]()
    for _ in range(MAX_VALUES):
        if not pending:
            break
        value = pending.pop()
        if isinstance(value, Mapping):
            pending += (*value, *value.values())
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        else:
            # An escape such as \n changes the word that follows it.
            texts += (str(value), repr(value))
    if pending or sum(map(len, texts)) > MAX_ARGUMENT_CHARACTERS:
        raise OverflowError
    return " ".join(texts)
