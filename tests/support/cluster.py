"""A real cluster for tests: a Redis server and worker processes, each of which a test may kill."""

import os
import signal
import time
from pathlib import Path

import msgspec

from stretto import Client
from stretto.cluster.children import Children
from stretto.cluster.pools import worker_command
from stretto.cluster.redis_server import RedisServer, free_port
from stretto.config import Config
from stretto.definitions import imports
from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys
from stretto.services import Services
from tests.support import functions

ROOT = Path(__file__).parents[2]
MODEL_ALIASES = ("default", "embedding", "image", "speech", "transcription")


def until(condition, seconds=60, pause=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition.__qualname__} stayed false for {seconds} s"
        time.sleep(pause)
    return value


def aliases(provider, *more, **settings):
    """The default aliases and `more`, each on the loopback provider with its own name as the model's."""
    return {name: {"model": name, "base_url": provider.url, **settings} for name in (*MODEL_ALIASES, *more)}


class Cluster:
    """`settings` are the keys of stretto.toml. `modules` are those whose functions the workers load."""

    def __init__(self, home, modules=(), env=None, **settings):
        self.home = Path(home)
        self.children = Children()
        self.server = RedisServer(self.children, self.home, free_port(), "redis-password-of-the-test")
        self.server.start()
        entries = [f"{module.__name__}={module.__file__}" for module in (functions, *modules)]
        defaults = {"redis_url": self.server.url, "home": str(home), "imports": entries, "retry_delay": 0.05}
        self.config = msgspec.convert(defaults | settings, Config)
        self.env = {imports.PATH_VARIABLE: str(ROOT), **(env or {})}
        self.services = Services(self.config, 60)
        self.connection = Connection(self.config.redis, 60)
        self.redis = self.connection.redis
        self.client = Client(self.config)
        self.workers = []
        self._started = 0

    def environment(self, **settings):
        """What a process needs in order to join this cluster."""
        config = msgspec.convert(msgspec.to_builtins(self.config) | settings, Config)
        return config.environment() | self.env

    def worker(self, *pools, concurrency=None, wait=True, **settings):
        self._started += 1
        log = self.home / f"worker-{self._started}.log"
        env = self.environment(**settings)
        process = self.children.start(worker_command(pools, concurrency), env, log)
        process.log = log
        self.workers.append(process)
        if wait:
            self.await_workers(process)
        return process

    def pools(self, *pools):
        """One worker process for each."""
        self.await_workers(*[self.worker(pool, wait=False) for pool in pools])
        return self

    def await_workers(self, *processes):
        def listed():
            for process in processes:
                assert process.poll() is None, process.log.read_text()
            names = " ".join(info.name for info in self.services.ledger.roster.catalogue().workers)
            return all(f".{process.pid}@" in names for process in processes)

        until(listed, 120)

    def kill(self, *processes):
        for process in processes:
            if process.poll() is None:
                os.kill(process.pid, signal.SIGKILL)
            self.children.stop([process], 5)
            if process in self.workers:
                self.workers.remove(process)

    def restart_redis(self, down_for=0.0):
        self.kill(self.server.process)
        time.sleep(down_for)
        self.server.start()

    def empty(self):
        """Removes all from Redis but its identity, without which the stores would be shut."""
        if names := [name for name in self.redis.keys("*") if name != keys.IDENTITY.encode()]:
            self.redis.unlink(*names)

    def logs(self):
        return "".join(log.read_text(errors="replace") for log in sorted(self.home.glob("worker-*.log")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.services.close()
        self.connection.close()
        self.kill(*self.workers)
        self.children.close()
        self.server.release()
