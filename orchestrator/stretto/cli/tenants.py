"""`stretto tenants`: their settings, spending and API keys."""

from typing import Any

import click
import msgspec

from stretto import Budget, Tenant, Usage
from stretto.cli.arguments import json_option, local_option, open_client
from stretto.cli.erase import show_counts
from stretto.cli.output import as_json, note, say, table
from stretto.cli.progress import read_line


class _OrNone(click.ParamType[Any]):
    """A value of another type, or the word "none", which lifts a limit."""

    def __init__(self, kind: click.ParamType[Any]) -> None:
        self.kind, self.name = kind, f"{kind.name}|none"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "none" else self.kind.convert(value, param, ctx)


@click.group(invoke_without_command=True)
@local_option
@json_option
@click.pass_context
def tenants(context: click.Context, local: bool, json_output: bool) -> None:
    """List tenants, with their limits and this period's usage."""
    if context.invoked_subcommand:
        return
    with open_client(local) as client:
        found = [(tenant, client.tenants.usage(tenant.name)) for tenant in client.tenants.list()]
    if json_output:
        say(as_json([msgspec.structs.asdict(tenant) | {"usage": usage} for tenant, usage in found]))
    else:
        heads = "TENANT", "PERIOD", "TOKENS", "DOLLARS", "WORKING", "QUEUED", "WEIGHT"
        say(table([heads, *(_row(*each) for each in found)]))


def _row(tenant: Tenant, usage: Usage) -> list[object]:
    def against(used: str, cap: float | None) -> str:
        return used if cap is None else f"{used} of {cap:,}"

    budget = tenant.budget or Budget()
    return [
        tenant.name,
        tenant.period or "all",
        against(f"{usage.input_tokens + usage.output_tokens:,}", budget.tokens),
        against(f"{usage.dollars:.4f}", budget.dollars),
        against(str(tenant.working_runs), tenant.max_runs),
        tenant.queued_runs,
        f"{tenant.weight:g}",
    ]


@tenants.command("set")
@click.argument("tenant")
@click.option("--budget-dollars", "dollars", type=_OrNone(click.FLOAT), help="Cap its cost in each period.")
@click.option("--budget-tokens", "tokens", type=_OrNone(click.INT), help="Cap its tokens in each period.")
@click.option("--period", type=click.Choice(["day", "month", "none"]), help="In UTC. With none, all time.")
@click.option("--max-runs", type=_OrNone(click.INT), help="Cap its runs that work at once.")
@click.option("--max-queued", type=_OrNone(click.INT), help="Cap its runs that wait to start.")
@click.option("--max-slots", type=_OrNone(click.INT), help="Cap its steps that execute at once.")
@click.option("--weight", type=float, help="Its share of a pool that others want too.")
@local_option
def change(tenant: str, local: bool, **options: Any) -> None:
    """Change the settings that are given, and keep the others."""
    given: dict[str, Any] = {
        name: None if value == "none" else value for name, value in options.items() if value is not None
    }
    caps = {name: given.pop(name) for name in ("tokens", "dollars") if name in given}
    with open_client(local) as client:
        if caps:
            earlier = client.tenants.get(tenant).budget or Budget()
            given["budget"] = Budget(**msgspec.structs.asdict(earlier) | caps)
        client.tenants.set(tenant, **given)


@tenants.command("usage")
@click.argument("tenant")
@local_option
@json_option
def show_usage(tenant: str, local: bool, json_output: bool) -> None:
    """Show a tenant's spending by day and model."""
    with open_client(local) as client:
        found = client.tenants.spending(tenant)
    rows = [
        (day, model, usage.calls, usage.input_tokens, usage.output_tokens, f"{usage.dollars:.4f}")
        for day, model, usage in map(msgspec.structs.astuple, found)
    ]
    say(as_json(found) if json_output else table([("DAY", "MODEL", "CALLS", "IN", "OUT", "DOLLARS"), *rows]))


@tenants.command("delete")
@click.argument("tenant")
@local_option
@json_option
def delete(tenant: str, local: bool, json_output: bool) -> None:
    """Erase all of a tenant's data, with its keys, settings and spending."""
    with open_client(local) as client:
        show_counts(client.tenants.delete(tenant), json_output)


@tenants.command("create-key")
@click.argument("tenant")
@local_option
def create_key(tenant: str, local: bool) -> None:
    """Print a new API key for a tenant. It cannot be shown again."""
    with open_client(local) as client:
        say(client.tenants.create_key(tenant))


@tenants.command("revoke-key")
@click.argument("key", required=False)
@click.option("--all-of", "tenant", metavar="TENANT", help="Revoke every key of this tenant.")
@local_option
def revoke_key(key: str | None, tenant: str | None, local: bool) -> None:
    """Revoke an API key. Without KEY it is read from standard input, and stays out of the shell's history."""
    if key and tenant:
        raise click.UsageError("give KEY or --all-of, not both.")
    with open_client(local) as client:
        if tenant is None:
            client.tenants.revoke_key((key or read_line(secret=True) or "").strip())
        else:
            note(f"keys revoked: {client.tenants.revoke_keys(tenant)}")
