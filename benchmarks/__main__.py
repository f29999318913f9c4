"""The command line of the benchmarks."""

import shlex
from dataclasses import replace
from fnmatch import fnmatch

import click

from benchmarks.job import Job
from benchmarks.jobs import JOBS
from benchmarks.report import Report
from benchmarks.rounds import run_rounds

JOB_NAMES = ", ".join(job.name for job in JOBS)
CONTENDERS = tuple(dict.fromkeys(name for job in JOBS for name in job.contenders))


def find_jobs(pattern: str) -> list[Job]:
    jobs = [job for job in JOBS if fnmatch(job.name, pattern) or job.name.startswith(f"{pattern}-")]
    if not jobs:
        raise click.UsageError(f"No job matches {pattern!r}. The jobs are: {JOB_NAMES}.")
    return jobs


@click.command(epilog=f"Jobs: {JOB_NAMES}.")
@click.argument("patterns", metavar="[JOB]...", nargs=-1)
@click.option(
    "-c", "--contender", "contenders", type=click.Choice(CONTENDERS), multiple=True, help="Repeat for more."
)
@click.option("-r", "--rounds", type=click.IntRange(min=1), help="Trials of each contender.")
@click.option("-n", "--size", type=click.IntRange(min=10), help="Tasks in a trial.")
@click.option("-w", "--worker-options", default="", help="More options for `celery worker`, as one string.")
@click.option("--markdown", is_flag=True, help="Print a Markdown table.")
def main(
    patterns: tuple[str, ...],
    contenders: tuple[str, ...],
    rounds: int | None,
    size: int | None,
    worker_options: str,
    markdown: bool,
) -> None:
    """Measure beatqueue beside its peers. A task that is lost or repeated ends the run with an error.

    A JOB is a name, its first words (drain, drain-solo) or a pattern ('drain-*-late'). The default is all.
    """
    jobs = [job for pattern in patterns or ["*"] for job in find_jobs(pattern)]
    taking_part = {name for job in jobs for name in job.choose(contenders)}
    report = Report([name for name in CONTENDERS if name in taking_part], markdown)
    for line in report.head():
        click.echo(line)
    for job in jobs:
        if not (names := job.choose(contenders)):
            continue
        chosen = replace(job, contenders=names, rounds=rounds or job.rounds, size=size or job.size)
        for line in report.rows(job.name, run_rounds(chosen, shlex.split(worker_options))):
            click.echo(line)


if __name__ == "__main__":
    main()
