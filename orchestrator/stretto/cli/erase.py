"""`stretto erase`: removing a user's data."""

from collections.abc import Mapping

import click

from stretto.cli.arguments import json_option, local_option, open_client
from stretto.cli.output import as_json, say, table
from stretto.cli.selection import tag_option


def show_counts(counts: Mapping[str, int], json_output: bool) -> None:
    say(as_json(counts) if json_output else table([("KIND", "REMOVED"), *counts.items()]))


@click.command()
@tag_option
@click.option("--tenant", help="Only this tenant's. Without it, every tenant's.")
@local_option
@json_option
def erase(tags: dict[str, str], tenant: str | None, local: bool, json_output: bool) -> None:
    """Remove the runs that have all these tags, live ones too, and all that they left behind."""
    if not tags:
        raise click.UsageError("give --tag NAME=VALUE. For a whole tenant, use `stretto tenants delete`.")
    with open_client(local) as client:
        show_counts(client.erase(tags=tags, tenant=tenant), json_output)
