"""Every marker that a cluster still holds: in Redis, in its blobs and vectors, and in its files."""

import contextlib
import os
import zlib
from pathlib import Path

from tests.support.customers import markers_in

_READ = {
    b"string": lambda redis, key: redis.get(key),
    b"hash": lambda redis, key: redis.hgetall(key),
    b"list": lambda redis, key: redis.lrange(key, 0, -1),
    b"set": lambda redis, key: redis.smembers(key),
    b"zset": lambda redis, key: redis.zrange(key, 0, -1),
    b"stream": lambda redis, key: redis.xrange(key),
    b"none": lambda redis, key: None,
}


def _opened(value):
    """Each string of bytes in `value`, and whatever zlib makes of any part of it."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set):
        for part in value:
            yield from _opened(part)
    elif isinstance(value, bytes):
        yield value
        view = memoryview(value)
        for start in range(min(len(value), 2**18) - 1):
            if value[start] & 0x8F == 8 and (value[start] * 256 + value[start + 1]) % 31 == 0:
                with contextlib.suppress(zlib.error):
                    yield from _opened(zlib.decompressobj().decompress(view[start:]))


def _paths(home):
    """Unlike `rglob`, `os.walk` passes over a folder that is removed meanwhile."""
    for folder, folders, files in os.walk(home):
        yield from (Path(folder, name) for name in (*folders, *files))


def texts(cluster):
    """By place. Redis's own log and the processes' logs are left out, as `erase` says."""
    for key in cluster.redis.scan_iter(count=1000):
        yield (
            key.decode(errors="replace"),
            [key, *_opened(_READ[cluster.redis.type(key)](cluster.redis, key))],
        )
    for path in _paths(cluster.home):
        place = path.relative_to(cluster.home)
        with contextlib.suppress(FileNotFoundError):
            if (
                path.is_file()
                and path.suffix != ".log"
                and not place.parts[0].startswith(("redis", "appendonly"))
            ):
                data = path.read_bytes()
                is_packed = place.parts[0] == "blobs"
                yield (
                    str(place),
                    [bytes(place), *(_opened(data) if is_packed else [data.replace(bytes(256), b"")])],
                )


def places(cluster):
    """Where each marker is."""
    found = {}
    for place, parts in texts(cluster):
        for marker in markers_in(b" ".join(parts).decode("latin-1")):
            found.setdefault(marker, set()).add(place)
    return found
