"""Recent HTTP requests that start a run and have no key of their own, so that a retry finds the first run."""

from stretto.ledger.connection.connection import Connection
from stretto.ledger.schema import keys


class Requests:
    """Each is known by a digest, and stands for the key that its run was submitted with."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def note(self, digest: str, key: str, seconds: int) -> None:
        self._connection.confirmed(lambda redis: redis.set(keys.REQUEST + digest, key, ex=seconds))

    def join(self, digest: str, key: str, seconds: int) -> str:
        """The key that is noted. If there is none, `key` becomes it."""
        name = keys.REQUEST + digest
        self._connection.confirmed(lambda redis: redis.set(name, key, ex=seconds, nx=True))
        found = self._connection.do(lambda redis: redis.getex(name, ex=seconds))
        return found.decode() if found else key

    def shorten(self, digest: str, key: str, seconds: int) -> None:
        """Unless a later request has taken the digest over."""
        name = keys.REQUEST + digest
        self._connection.do(lambda redis: redis.get(name) == key.encode() and redis.expire(name, seconds))

    def take(self, digest: str) -> str | None:
        found = self._connection.confirmed(lambda redis: redis.getdel(keys.REQUEST + digest))
        return found.decode() if found else None
