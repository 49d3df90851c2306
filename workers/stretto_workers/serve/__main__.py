"""`python -m stretto_workers.serve`: the process behind `stretto serve`."""

import argparse
import contextlib
import resource
import socket
import sys

import structlog
import uvicorn

from stretto.cluster import log
from stretto.config import load_config, redact
from stretto.errors import ClusterError
from stretto_drivers.errors import ConfigError, StrettoError
from stretto_workers.serve.access import is_loopback
from stretto_workers.serve.app import create_app

CONNECT_TIMEOUT = 5
DRAIN = 3  # seconds that open requests get. Streams never end by themselves, and their readers reconnect.
OPEN_FILES = 65536


def serve(address: str, port: int) -> None:
    config = load_config()
    log.configure(config)
    if not config.serve.structures:
        raise ConfigError(
            'nothing is served. List registered names in [serve], as in structures = ["support"].'
        )
    app = create_app(config)
    ledger = app.state.backend.services.ledger
    app.state.backend.services.join(CONNECT_TIMEOUT)
    if not is_loopback(address) and not ledger.tenants.has_keys():
        raise ConfigError(
            f'no key has been made, so nobody could be let in on the address "{address}". '
            "Run `stretto tenants create-key TENANT`, or listen on 127.0.0.1."
        )
    _allow_many_connections()
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise ClusterError(
            f"cannot listen on {address}, port {port}: {error}. Choose another --port or --address."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    structlog.get_logger().info("server ready", address=address, port=port)
    settings = uvicorn.Config(
        app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=DRAIN
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(settings).run([listener])


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    with contextlib.suppress(ValueError, OSError):  # macOS allows fewer than it says
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="stretto serve")
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    try:
        serve(**vars(parser.parse_args()))
    except StrettoError as error:
        sys.exit(f"error: {redact(str(error))}")
