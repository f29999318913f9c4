"""The command line of the soak."""

import json
import shutil
import signal
import tempfile
from pathlib import Path

import click

from beatqueue.cli.output import print_table
from soak.run import SAMPLES, Record, Soak
from soak.verdict import MIB, Finding, State, judge

SAMPLES_PER_LOG_LINE = 12


def report(record: Record) -> bool:
    """Return whether it passed."""
    findings = judge(record.samples) if len(record.samples) == SAMPLES else []
    shown = [each for each in findings if each.state != State.LEVEL or _is_headline(each)]
    print_table(["Measure", "Middle", "End", "Verdict"], map(_row, shown), empty="The run was cut short.")
    click.echo(f"{len(findings) - len(shown):>9,}  other measures are level")
    for name, count in record.counts.items():
        click.echo(f"{count:>9,}  {name}")
    for complaint in record.complaints:
        click.echo(complaint)
    return not record.complaints and all(finding.passed for finding in findings)


def _is_headline(finding: Finding) -> bool:
    return finding.measure.startswith("valkey/") or finding.measure.endswith("/memory")


def _row(finding: Finding) -> list[str]:
    in_bytes = finding.measure.endswith("/memory")
    figures = (f"{n / MIB:.1f} MiB" if in_bytes else f"{n:,.0f}" for n in (finding.middle, finding.end))
    return [finding.measure, *figures, finding.state]


@click.command(context_settings={"show_default": True})
@click.option("-m", "--minutes", type=click.FloatRange(0.1, 24 * 60), default=30.0)
@click.option("-r", "--rate", type=click.FloatRange(1, 1000), default=30.0, help="Sends a second.")
@click.option("-s", "--seed", type=int, default=1)
def main(minutes: float, rate: float, seed: int) -> None:
    """Run a mixed load on two workers and two schedulers, with a fault now and then.

    It passes only if every task ran, no process ended, and memory, files, threads, connections, keys and
    rows are no higher at the end than in the middle. A store that is still filling is listed, checked
    against its bound, and left out of Valkey's totals. Under 10 minutes, warm-up can count as growth.
    """
    directory = Path(tempfile.mkdtemp(prefix="beatqueue-soak-"))
    # So that the server and the workers are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.echo(f"Logs and samples are in {directory}, and are kept if the run fails.", err=True)

    def sampled(record: Record) -> None:
        (directory / "samples.json").write_text(json.dumps(record.samples))
        if len(record.samples) % SAMPLES_PER_LOG_LINE == 0:
            click.echo(f"{len(record.samples) / SAMPLES:.0%} done", err=True)

    passed = report(Soak(directory, 60 * minutes, rate, seed).execute(sampled))
    click.echo(f"{'Passed' if passed else 'FAILED'}, with seed {seed}.", err=True)
    if not passed:
        raise SystemExit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
