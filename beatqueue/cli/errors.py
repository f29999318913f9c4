"""Errors as one line."""

import re

import click

from beatqueue.cli.text import printable

_PASSWORD_IN_URL = re.compile(r"(://[^\s:/@]*:)\S+@|([?&]password=)[^\s&]+")


class Failure(click.ClickException):
    """Prints `Error: message` on standard error, and exits with 1."""

    def format_message(self) -> str:
        return printable(without_passwords(self.message))


def without_passwords(text: str) -> str:
    return _PASSWORD_IN_URL.sub(lambda found: f"{found[1]}**@" if found[1] else f"{found[2]}**", text)


def describe(error: BaseException) -> str:
    """Our own errors are written to be read alone. Any other needs its type."""
    text = " ".join(line.strip() for line in str(error).splitlines())
    ours = type(error).__module__.startswith(("beatqueue.", "kombu.exceptions")) or type(error) is ValueError
    if ours and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
