"""A few plain arguments, for which quicker tools give the same text as Celery's own."""

from math import isfinite
from typing import Any

from celery.utils.saferepr import saferepr

MAX_ITEMS = 32
# saferepr abbreviates what lies deeper.
LEVELS = 3


def is_simple(values: Any, levels: int = LEVELS) -> bool:
    """`values` is a list, a tuple or a dict."""
    if len(values) > MAX_ITEMS or not levels:
        return False
    if type(values) is dict:
        for key in values:
            if type(key) is not str or not key.isascii():
                return False
        values = values.values()
    for value in values:
        kind = type(value)
        if kind is str:
            # A lone surrogate is not printable, and only the standard JSON encoder takes one.
            if not (value.isascii() or value.isprintable()):
                return False
        elif kind is dict or kind is list or kind is tuple:
            if not is_simple(value, levels - 1):
                return False
        elif not (kind is int or kind is bool or value is None or (kind is float and isfinite(value))):
            return False
    return True


def shown(values: Any, simple: bool, limit: int | None, levels: int | None) -> str:
    """What Celery puts in `argsrepr` or `kwargsrepr`."""
    if simple and (not levels or levels >= LEVELS):
        text = repr(values)
        # saferepr quotes and escapes in its own way, and starts to cut well before its limit.
        if "\\" not in text and '"' not in text and (limit is None or 2 * len(text) < limit):
            return text
    return str(saferepr(values, limit, maxlevels=levels))
