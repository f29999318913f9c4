"""`beatqueue doctor`"""

from dataclasses import replace
from typing import Any

import click

from beatqueue.cli.app import pass_app
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import json_option, print_json, say
from beatqueue.cli.text import counted
from beatqueue.masking import masked_text

_COLORS = {"ok": "green", "note": None, "warning": "yellow", "risk": "red"}


@click.command()
@json_option
@pass_app
def command(app: Any, as_json: bool) -> None:
    """Check the server and the settings, before or after switching.

    It changes nothing, and exits with 1 if it finds a risk.
    """
    from beatqueue.cli.checks.examination import examine

    findings = [replace(finding, text=masked_text(finding.text)) for finding in examine(app)]
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.topic) for finding in findings)
        for finding in findings:
            say(f"{finding.level:8} {finding.topic:{width}}  {finding.text}", _COLORS[finding.level])
            if finding.fix:
                say(f"{'':8} {'':{width}}  Fix: {finding.fix}")
    if risks := sum(finding.level == "risk" for finding in findings):
        raise Failure(f"Found {counted(risks, 'risk')}.")
