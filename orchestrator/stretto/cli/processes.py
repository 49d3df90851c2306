"""Commands that run a cluster's processes."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import click

from stretto.cli.output import note
from stretto.cluster.pools import DEFAULT_CONCURRENCY, module_command, worker_command
from stretto.config import load_config, redact
from stretto.errors import ClusterError

_port = click.IntRange(1, 65535)


def _become(command: Sequence[str]) -> NoReturn:
    load_config()  # for its errors, which are clearer from here
    sys.stdout.flush()
    os.execv(command[0], list(command))


def _flower(address: str, port: int) -> list[str]:
    return module_command("stretto_workers.flower", "--address", address, "--port", str(port))


def _server(address: str, port: int) -> list[str]:
    return module_command("stretto_workers.serve", "--address", address, "--port", str(port))


@click.command()
@click.option("--pool", "pools", multiple=True, required=True, help="prompt, image, audio, code or your own.")
@click.option("--concurrency", type=click.IntRange(min=1), help="Steps at once. The default suits the pool.")
def worker(pools: tuple[str, ...], concurrency: int | None) -> None:
    """Run one worker. --pool may be repeated."""
    _become(worker_command(pools, concurrency))


@click.command()
@click.option("--port", type=_port, default=5555, show_default=True)
@click.option("--address", default="127.0.0.1", show_default=True, help="Any other needs a login.")
def flower(port: int, address: str) -> None:
    """Run Flower, with the run pages at /runs."""
    _become(_flower(address, port))


@click.command()
@click.option("--port", type=_port, default=8000, show_default=True)
@click.option("--address", default="127.0.0.1", show_default=True, help="Any other needs a tenant's key.")
def serve(port: int, address: str) -> None:
    """Serve the structures that [serve] lists, over HTTP."""
    _become(_server(address, port))


@click.command()
def beat() -> None:
    """Start the runs that [schedules] declares, on Celery beat."""
    _become(module_command("stretto_workers.beat"))


@click.command()
@click.option("--port", type=_port, default=5555, show_default=True, help="Flower's.")
@click.option(
    "--redis-port", type=_port, help="Unless redis_url is set. By default 6379, or else a free one."
)
@click.option("--serve-port", type=_port, default=8000, show_default=True, help="If [serve] lists any.")
def up(port: int, redis_port: int | None, serve_port: int) -> None:
    """Run Redis (unless one is configured), all pools and Flower, in the foreground."""
    from stretto.cluster.local import LocalCluster
    from stretto.cluster.redis_server import free_port

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(LocalCluster(load_config(), redis_port or free_port(6379))) as cluster,
    ):
        commands = {"Flower": _flower("127.0.0.1", port)}
        if cluster.config.schedules:
            commands["beat"] = module_command("stretto_workers.beat")
        if cluster.config.serve.structures:
            commands["the server"] = _server("127.0.0.1", serve_port)
        environment = cluster.config.environment()
        started = {
            name: cluster.children.start(command, environment, None) for name, command in commands.items()
        }
        cluster.ensure(DEFAULT_CONCURRENCY)
        note(f"Stretto is up. Redis: {redact(cluster.config.redis)}  Runs: http://127.0.0.1:{port}/runs")
        if cluster.config.serve.structures:
            note(f"The HTTP API is at http://127.0.0.1:{serve_port}")
        while not (ended := [name for name, process in started.items() if process.poll() is not None]):
            time.sleep(0.5)
        raise ClusterError(f"{ended[0]} has ended, so the cluster is stopped. See its output above.")
