"""Errors as one line."""

import click

from beatqueue.cli.text import printable
from beatqueue.masking import masked_text


class Failure(click.ClickException):
    """Prints `Error: message` on standard error, and exits with 1."""

    def format_message(self) -> str:
        return printable(masked_text(self.message))


def describe(error: BaseException) -> str:
    """Our own errors are written to be read alone. Any other needs its type."""
    text = " ".join(line.strip() for line in str(error).splitlines())
    ours = type(error).__module__.startswith(("beatqueue.", "kombu.exceptions")) or type(error) is ValueError
    if ours and text:
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
