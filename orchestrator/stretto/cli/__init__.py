"""The `stretto` command."""

import os
import sys

import click

from stretto.cli import (
    agents,
    bulk,
    decisions,
    definitions,
    demo,
    doctor,
    erase,
    experiments,
    memory,
    models,
    processes,
    runs,
    selection,
    upgrade,
    waiting,
)
from stretto.cli.output import INTERRUPTED, fail
from stretto.cli.tenants import tenants
from stretto_drivers.errors import StrettoError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stretto")
@click.option("--config", metavar="FILE", help="The configuration, instead of stretto.toml.")
def stretto(config: str | None) -> None:
    """Durable LLM workflows on Celery worker pools."""
    if config:
        os.environ["STRETTO_CONFIG"] = config


for module in (
    agents,
    bulk,
    decisions,
    definitions,
    demo,
    doctor,
    erase,
    experiments,
    models,
    processes,
    runs,
    selection,
    upgrade,
    waiting,
):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            stretto.add_command(command)
stretto.add_command(tenants)
stretto.add_command(memory.memory)


def main() -> None:
    try:
        sys.exit(stretto.main(standalone_mode=False))
    except StrettoError as error:
        fail(error)
    except UnicodeError as error:
        fail(
            StrettoError(f"an argument or the terminal's text is not readable: {error}. Use a UTF-8 locale.")
        )
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED)
