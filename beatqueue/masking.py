"""Keeping secrets out of logs and listings."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

MASK = "***"
MAX_DEPTH = 16
_WORDS = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookies?|dsn|cvv|ssn"
    r"|(?:api|access|private|secret|signing|encryption|license)[-_ ]?key|card[-_ ]?number|session[-_ ]?id"
)
_SECRET_KEY = re.compile(rf"(?:{_WORDS})(?:[-_ ]?(?:hash|value|confirm\w*|[0-9]+))?$|^(?:pass|auth)$", re.I)
_QUERY_KEYS = {"sql", "query", "statement"}
_PARAMETER_KEYS = {"params", "parameters", "values", "args", "bindings"}
_SECRETS_IN_TEXT = (
    re.compile(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)"),
    # SQLAlchemy's errors, then its log lines, then Django's.
    re.compile(r"(\[parameters: ).*(?=\])"),
    re.compile(r"(\[(?:generated in|cached since|no key|raw sql|caching disabled)[^\]\n]{0,80}\] ).+"),
    re.compile(r"(; args=).+"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(
        rf"""((?:{_WORDS})['"]? ?[=:] ?)"""
        r"""(?:b?'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|(?:Bearer |Basic )?[^\s,;&)}\]]+)""",
        re.I,
    ),
)


def masked_text(text: str) -> str:
    """Without the passwords of URLs, the values after names such as `password=`, and SQL parameters."""
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def masked(value: Any, depth: int = 0) -> Any:
    """A copy as JSON data, without the values of keys such as `password` and `apiKey`.

    An object that JSON has no form for becomes its text.
    """
    if value is None or type(value) in (bool, int):
        return value
    if type(value) is float:
        return value if value - value == 0 else str(value)
    if depth >= MAX_DEPTH:
        return "..."
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    elif hasattr(type(value), "model_dump"):
        value = value.model_dump()
    if isinstance(value, Mapping):
        hidden = _PARAMETER_KEYS if _QUERY_KEYS.intersection(map(str, value)) else ()
        return {
            str(key): MASK if key in hidden or _SECRET_KEY.search(str(key)) else masked(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        return [masked(item, depth + 1) for item in value]
    if isinstance(value, BaseException):
        return masked_text(f"{type(value).__name__}: {value}")
    return masked_text(value.isoformat() if hasattr(value, "isoformat") else str(value))
