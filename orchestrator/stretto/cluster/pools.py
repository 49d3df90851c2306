"""The built-in pools, and the commands that start a cluster's processes."""

import os
import sys
from collections.abc import Sequence

from stretto.graph.validate import POOL_NAME
from stretto_drivers.errors import ConfigError

# Threads that wait on a provider are cheap. Audio may run a model, and code runs in processes.
DEFAULT_CONCURRENCY = {"prompt": 200, "image": 16, "audio": 4, "code": max(4, os.cpu_count() or 1)}
OTHER_CONCURRENCY = 8


def worker_command(pools: Sequence[str], concurrency: int | None = None) -> list[str]:
    for pool in pools:
        if not POOL_NAME.fullmatch(pool):
            raise ConfigError(
                f'"{pool}" cannot name a pool. Use letters, digits, - and _, and one name for each.'
            )
    slots = concurrency or max(DEFAULT_CONCURRENCY.get(pool, OTHER_CONCURRENCY) for pool in pools)
    return module_command("stretto_workers", str(slots), *dict.fromkeys(pools))


def module_command(module: str, *arguments: str) -> list[str]:
    # -P: a file of the user's, such as queue.py, must not stand in for a library's module.
    return [sys.executable, "-P", "-m", module, *arguments]
