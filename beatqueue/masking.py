"""Keeping secrets out of logs and listings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

MASK = "***"
MAX_DEPTH = 16
_WORDS = (
    r"pass(?:word|wd|phrase)|pwd|secret|token|credentials?|authorization|cookies?|dsn|cvv|ssn"
    r"|(?:api|access|private|secret|signing|encryption|license)[-_ ]?key|card[-_ ]?number|session[-_ ]?id"
)
_NAME = rf"(?:{_WORDS})s?(?:[-_ ]?(?:hash(?:es)?|values?|base|fallbacks|confirm\w{{0,10}}|[0-9]{{1,10}}))?"
_SECRET_KEY = re.compile(rf"{_NAME}$|^(?:pass|auth)$", re.I)
_LONGEST_LABEL = 100
_VALUE = (
    r"""b?'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|\[[^\]\n]{0,1000}\]|\([^)\n]{0,1000}\)|\{[^}\n]{0,1000}\}"""
    r"|(?:Bearer |Basic )?[^\s,;&)}\]]+"
)
_STATEMENT = re.compile(r"\s*(?:select|insert|update|delete|merge|replace|with|call)\s", re.I)
_PLACEHOLDER = re.compile(r"%s|%\(|\?|\$\d|[\s(=,]:\w")
_QUERY_KEYS = {"sql", "query", "statement"}
_PARAMETER_KEYS = {"params", "parameters", "values", "args", "bindings"}
_SECRETS_IN_TEXT = (
    re.compile(r"(://[^\s:/@]{0,200}:)(?:(?!\d{1,5}/)[^\s\"]{1,500}|[^\s/]{1,500})(?=@)"),
    # SQLAlchemy's errors, then its log lines, then Django's.
    re.compile(r"(\[parameters: ).*(?=\])"),
    re.compile(r"(\[(?:generated in|cached since|no key|raw sql|caching disabled)[^\]\n]{0,80}\] ).+"),
    re.compile(r"(; args=).+"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(rf"""({_NAME}(?:\\?['"])?[ \t]{{0,80}}[=:][ \t]{{0,80}})(?:{_VALUE})""", re.I),
    re.compile(rf"""([(\[]['"][\w-]{{0,80}}?{_NAME}['"], ?)(?:{_VALUE})(?=[)\]])""", re.I),
)


def masked_text(text: str) -> str:
    """Without the passwords of URLs, the values after names such as `password=`, and SQL parameters."""
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def without_named_secrets(values: Sequence[Any]) -> list[Any]:
    """Without the value after a name such as "password", and all those after a SQL statement."""
    kept = list(values)
    for following, value in enumerate(values[:-1], 1):
        if not isinstance(value, str):
            continue
        if _STATEMENT.match(value) and _PLACEHOLDER.search(value):
            return kept[:following] + [MASK] * (len(kept) - following)
        if _SECRET_KEY.search(value[-_LONGEST_LABEL:].rstrip(" :=")):
            kept[following] = MASK
    return kept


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
        # A pair may be a name and its value, or a statement and its parameters.
        items = without_named_secrets(list(value)) if len(value) == 2 else value
        return [masked(item, depth + 1) for item in items]
    if isinstance(value, BaseException):
        return masked_text(f"{type(value).__name__}: {value}")
    return masked_text(value.isoformat() if hasattr(value, "isoformat") else str(value))
