"""The top of the command line: global options, and finding the command to run."""

import os
import pkgutil
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from beatqueue.cli import commands
from beatqueue.cli.errors import Failure, describe


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(commands.__path__))
        return sorted(name.replace("_", "-") for name in modules if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name, known = cmd_name.lower(), self.list_commands(ctx)
        if name in known:
            command: click.Command = import_module(f"{commands.__name__}.{name.replace('-', '_')}").command
            return command
        if not ctx.resilient_parsing and (close := get_close_matches(name, known, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        _, command, rest = super().resolve_command(ctx, args)
        return args[0].lower(), command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if any(error.option_name in option.opts for option in self.params):
                ctx.fail(f"{error.option_name} goes before the command, as in `beatqueue -A shop doctor`.")
            raise
        except click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError:
            raise
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            raise Failure(describe(error)) from None


@click.group("beatqueue", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("-A", "--app", envvar="CELERY_APP", metavar="APP", help="The Celery app, as for `celery -A`.")
@click.option("-b", "--broker", metavar="URL", help="Use this broker in place of the app's.")
@click.option("--result-backend", metavar="URL", help="Use this result backend in place of the app's.")
@click.option("--config", metavar="MODULE", help="The configuration module, as for `celery --config`.")
@click.option("--loader", metavar="NAME", help="The loader, as for `celery --loader`.")
@click.option(
    "--workdir",
    envvar="CELERY_WORKDIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Change to this directory first.",
)
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
@click.version_option(package_name="beatqueue", message="%(version)s")
def main(
    app: str | None,
    broker: str | None,
    result_backend: str | None,
    config: str | None,
    loader: str | None,
    workdir: Path | None,
    traceback: bool,
) -> None:
    """Look after the queues and schedules of a Celery app."""
    if workdir:
        os.chdir(workdir)
    # The same route as `celery` takes, so that they outrank the app's settings in the same way.
    overrides = {
        "CELERY_BROKER_URL": broker,
        "CELERY_RESULT_BACKEND": result_backend,
        "CELERY_CONFIG_MODULE": config,
        "CELERY_LOADER": loader,
    }
    os.environ.update({name: value for name, value in overrides.items() if value})
